"""`fauve report`, and the pages that other commands write."""

from pathlib import Path
from typing import Any

import click

from fauve.cli.console import say
from fauve.cli.options import output_option, overwrite_option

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
