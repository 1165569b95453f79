"""Figures and HTML reports."""

from os import PathLike
from pathlib import Path
from typing import Any

from fauve.assess.forecast import Forecast
from fauve.assess.grid_check import GridCheck
from fauve.assess.validate import Validation
from fauve.catalog import atomic_output
from fauve.errors import FauveError
from fauve.grid import Grid
from fauve.report import plot, studies
from fauve.report.catalog import catalog_page
from fauve.report.page import Page, check_page
from fauve.result import Result, read_catalog

__all__ = ["check_page", "plot", "write_report"]


def write_report(
    subject: Any, path: str | PathLike[str], *, title: str | None = None, overwrite: bool = False
) -> None:
    """Write one HTML page that needs no network and no other file.

    Args:
        subject: a catalogue's path or a `Result`; what `validate`, `forecast` or `check_grid`
            returned; or a calibrated `Grid`.
        title: by default the catalogue's name, or the kind of page.
    """
    check_page(path, overwrite=overwrite)
    if isinstance(subject, str | PathLike):
        title, subject = title or Path(subject).name, read_catalog(subject)
    text = _page(subject).render(title)
    with atomic_output(path, overwrite=overwrite) as temporary:
        temporary.write_text(text, "utf-8", "backslashreplace")


def _page(subject: Any) -> Page:
    match subject:
        case Result():
            return catalog_page(subject)
        case Validation():
            return studies.validation_page(subject)
        case Forecast():
            return studies.forecast_page(subject)
        case GridCheck():
            return studies.grid_check_page(subject)
        case Grid():
            return studies.calibration_page(subject)
    raise FauveError(
        f"there is no report on a {type(subject).__name__}; give a catalogue, a calibrated grid, "
        "or the result of validate, forecast or check_grid"
    )
