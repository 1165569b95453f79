"""`fauve forecast`."""

from __future__ import annotations

from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fauve.cli.console import announcing_compilation
from fauve.cli.fitting import fitting_options
from fauve.cli.options import POSITIVE, instrument_options, named, overwrite_option
from fauve.cli.reading import reading_options
from fauve.cli.report import check_report, finish_report, report_option
from fauve.wording import number

if TYPE_CHECKING:
    from fauve.assess.forecast import Forecast

_UNUSED = (
    *("method", "start", "rv_per_arm", "robust", "bounds", "per_star", "profile", "keep_model"),
    *("errors", "optimiser", "starts", "steps", "seed", "keep_path", "emission", "binary"),
)


@click.command()
@click.option(
    "--star",
    callback=named(float),
    multiple=True,
    metavar="NAME=VALUE",
    help="For a parameter of the grid, rv, vsini or broadening. Repeatable. [default: the Sun]",
)
@click.option(
    "--snr", type=POSITIVE, default=50.0, metavar="S/N", help="In each pixel. [default: 50]"
)
@click.option(
    "--precision",
    callback=named(float),
    multiple=True,
    metavar="NAME=ERROR",
    help="Find the S/N that gives this error. Repeatable.",
)
@instrument_options
@report_option
@overwrite_option
@fitting_options(without=_UNUSED)
@reading_options
def forecast(
    precision: dict[str, float],
    page: Path | None,
    overwrite: bool,
    fitting: dict[str, Any],
    reading: dict[str, Any],
    **settings: Any,
) -> None:
    """Forecast a star's errors, the S/N for a wanted error, and the wavelengths that matter.

    The instrument is Gaia's RVS or, for a grid in another band, like its models.
    """
    from fauve.assess.forecast import forecast

    check_report(page, overwrite)
    with announcing_compilation():
        found = forecast(**settings, **fitting, **reading)
    needs = [_need(found, name, error) for name, error in precision.items()]
    click.echo("\n\n".join(filter(None, [repr(found), "\n".join(needs)])))
    finish_report(found, page, overwrite)


def _need(found: Forecast, name: str, error: float) -> str:
    snr, lowest, highest = found.snr_for(name, error), *found.snrs[[0, -1]]
    if snr == inf:
        least = number(found.ladder[f"{name}_error"][-1])
        still = "it is still not measured" if least == "-" else f"the error is still {least}"
        answer = f"is out of reach: at S/N {highest:g} {still}."
    else:
        answer = f"needs S/N {number(snr)}{' or less' if snr <= lowest else ''}."
    if found.has_floor and (from_noise := found.snr_for(name, error, noise_only=True)) < snr:
        answer += f" For the noise's part alone, S/N {number(from_noise)} will do."
    return f"{name} ± {error:g} {answer}"
