"""The picture that `fauve fit --plot` draws."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fauve.cli.console import say

if TYPE_CHECKING:
    from fauve.fitting.spectra.fitter import Fitter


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
        result = fitter.replace(keep_model=True).fit(star, unmatched="ignore")
        with drawn(plot.spectrum, star, result) as figure:
            write_picture(figure, self.path, overwrite=self.overwrite)
        say(f"Drew {star.ids[0]} in {self.path}")
