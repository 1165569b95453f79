"""The picture that `fauve fit --plot` draws."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fauve.cli.console import say
from fauve.errors import FauveError

if TYPE_CHECKING:
    from fauve.catalog.heading import Rows
    from fauve.fitting.spectra.fitter import Fitter
    from fauve.result import Result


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
    help="Draw a spectrum with its model, as .png, .pdf or .svg. [default: NAME.png]",
)
star_option = click.option(
    "--star", metavar="ID", help="Which to draw, by its id or its file. [default: the first]"
)


class Drawing:
    """What `fauve fit --plot` draws. It is checked before the fit, when a mistake is cheap."""

    def __init__(
        self, inputs: Sequence[str], star: str | None, picture: str | None, overwrite: bool
    ) -> None:
        from fauve.catalog import check_output
        from fauve.formats import list_files

        self.files, self.star, self.overwrite = list_files(inputs), star, overwrite
        if star is None or Path(star).is_file() or star in (file.name for file in self.files):
            name = Path(Path(star or self.files[0]).name.removesuffix(".gz")).stem
        else:
            name = re.sub(r"[^\w.+-]", "_", star)
        self.path = Path(picture or f"{name}.png")
        check_output(self.path, overwrite=overwrite)

    def draw(
        self, fitter: Fitter, catalog: Result | Path, left_out: set[str], join: bool, **reading: Any
    ) -> None:
        """Find the star in the catalogue of the run, and fit it again to keep its model."""
        from fauve.catalog import open_catalog
        from fauve.catalog.heading import as_rows
        from fauve.formats import ReadOptions, iter_spectra, read_spectra
        from fauve.report import plot
        from fauve.report.pictures import drawn, write_picture

        chunks = (
            open_catalog(catalog)[1] if isinstance(catalog, Path) else [as_rows(catalog.source)]
        )
        row = self._find(chunks)
        if join:
            files = [file for file in self.files if str(file) not in left_out]
            stars = read_spectra(files, join=True, **reading)
            star = stars[stars.ids == row["id"]][0]
        else:
            rows = {"start": row["index"], "stop": row["index"] + 1}
            star = next(iter_spectra(row["file"], ReadOptions(**reading), **rows))
        result = fitter.replace(keep_model=True).fit(star, unmatched="ignore")
        with drawn(plot.spectrum, star, result, strips=None) as figure:
            write_picture(figure, self.path, overwrite=self.overwrite)
        say(f"Drew {row['id']} in {self.path}")

    def _find(self, chunks: Iterable[Rows]) -> dict[str, Any]:
        for rows in chunks:
            ids, files = rows["id"].to_pylist(), rows["file"].to_pylist() if len(rows) else []
            for i, (name, file) in enumerate(zip(ids, files, strict=True)):
                if self.star in (None, name, file) or file.endswith(f"{os.sep}{self.star}"):
                    return rows.slice(i, 1).to_pylist()[0]
        raise FauveError(
            f"no spectrum has the id or file {self.star!r}, so none was drawn; check --star"
        )
