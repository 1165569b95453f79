"""`fauve report`, and the pages and pictures that other commands write."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fauve.cli.console import say
from fauve.cli.options import output_option, overwrite_option

if TYPE_CHECKING:
    from fauve.fitting.fitter import Fitter

report_option = click.option(
    "--report",
    "page",
    type=click.Path(path_type=Path),
    metavar="PAGE.html",
    help="Write a page with figures.",
)


def check_report(page: Path | None, overwrite: bool) -> None:
    """Refuse a page that was asked for and could not be written."""
    if page is not None:
        from fauve.report import check_page

        check_page(page, overwrite=overwrite)


def finish_report(subject: Any, page: Path | None, overwrite: bool, **settings: Any) -> None:
    """Write a page if one was asked for, and say so."""
    if page is not None:
        from fauve.report import write_report

        write_report(subject, page, overwrite=overwrite, **settings)
        say(f"Wrote {page}")


@click.command()
@click.argument("catalog", type=click.Path(dir_okay=False, path_type=Path))
@output_option("The page. [default: the catalogue's name, ending in .html]")
@click.option("--title", help="[default: the catalogue's name]")
@overwrite_option
def report(catalog: Path, output: Path | None, title: str | None, overwrite: bool) -> None:
    """Show a catalogue on one web page, which needs no network and no other file."""
    page = output or catalog.parent / f"{catalog.stem}.html"
    finish_report(catalog, page, overwrite, title=title)


def _picture(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text and not text.lower().endswith((".png", ".pdf", ".svg")):
        raise click.BadParameter("name a .png, .pdf or .svg, or put --plot after the inputs")
    return text


plot_option = click.option(
    "--plot",
    "picture",
    is_flag=False,
    flag_value="",
    callback=_picture,
    metavar="[PICTURE]",
    help="Draw the first spectrum with its model, as .png, .pdf or .svg. [default: NAME.png]",
)


class FirstStar:
    """What `fauve fit --plot` draws. It is checked before the fit, when a mistake is cheap."""

    def __init__(self, inputs: Sequence[str], picture: str, overwrite: bool) -> None:
        from fauve.catalog import check_output
        from fauve.formats import list_files

        self.files, self.overwrite = list_files(inputs), overwrite
        self.path = Path(picture or f"{Path(self.files[0].name.removesuffix('.gz')).stem}.png")
        check_output(self.path, overwrite=overwrite)

    def draw(self, fitter: Fitter, unreadable: set[str], join: bool, **reading: Any) -> None:
        from fauve.formats import ReadOptions, iter_spectra, read_spectra
        from fauve.report import plot
        from fauve.report.pictures import drawn, write_picture

        files = [file for file in self.files if str(file) not in unreadable]
        if join:
            star = read_spectra(files, join=True, **reading)[0]
        else:
            star = next(iter_spectra(files[0], ReadOptions(**reading), stop=1))
        with drawn(plot.spectrum, star, fitter.replace(keep_model=True).fit(star)) as figure:
            write_picture(figure, self.path, overwrite=self.overwrite)
        say(f"Drew {star.ids[0]} in {self.path}")
