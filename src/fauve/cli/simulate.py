"""`fauve simulate`."""

from pathlib import Path
from typing import Any

import click

from fauve.cli.console import announcing_compilation, long_progress, say
from fauve.cli.fitting import fitting_option
from fauve.cli.options import (
    instrument_options,
    output_option,
    overwrite_option,
    population_options,
)
from fauve.cli.reading import reading_options
from fauve.wording import count

_COUNT = click.IntRange(1)


@click.command()
@output_option("As .fits, .h5, .parquet, .npz, or .csv.gz for Gaia's bulk layout.", required=True)
@click.option("-n", "--count", "n", type=_COUNT, default=1000, help="Of stars. [default: 1000]")
@fitting_option("grid")
@population_options(snr="50")
@instrument_options
@click.option("--per-file", type=_COUNT, metavar="N", help="Write numbered files of N stars each.")
@click.option("--seed", type=int, default=0, help="[default: 0]")
@fitting_option("threads")
@overwrite_option
@reading_options
def simulate(
    output: Path,
    n: int,
    grid: str | None,
    pixels: int | None,
    window: Any,
    like: str | None,
    per_file: int | None,
    overwrite: bool,
    reading: dict[str, Any],
    **settings: Any,
) -> None:
    """Write a simulated survey, like Gaia's by default.

    The true parameters are in columns such as true_teff, which `fauve fit --carry` can copy.
    """
    from fauve.assess.observing import choose_instrument
    from fauve.assess.simulate import Simulation

    models, template = choose_instrument(grid or "auto", like, pixels, window, reading)
    with announcing_compilation(), long_progress("Simulating") as progress:
        given = {name: value for name, value in settings.items() if value is not None}
        simulation = Simulation(models, like=template, **given)
        paths = simulation.write(output, n, per_file, overwrite=overwrite, progress=progress)
    where = paths[0] if len(paths) == 1 else f"{len(paths):,} files, {paths[0]} to {paths[-1].name}"
    say(f"Wrote {count(n, 'spectrum', 'spectra')} to {where}")
