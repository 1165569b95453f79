"""`fauve simulate`."""

from pathlib import Path
from typing import Any

import click

from fauve.cli.console import announcing_compilation, long_progress, say
from fauve.cli.fitting import fitting_option
from fauve.cli.options import (
    POSITIVE,
    output_option,
    overwrite_option,
    population_options,
)
from fauve.wording import count

_COUNT = click.IntRange(1)


@click.command()
@output_option("As .fits, .h5, .parquet, .npz, or .csv.gz for Gaia's bulk layout.", required=True)
@click.option("-n", "--count", "n", type=_COUNT, default=1000, help="Of stars. [default: 1000]")
@fitting_option("grid")
@population_options(snr="50")
@click.option("--pixels", type=int, help="In each spectrum. Gaia DR3 has 2401. [default: 961]")
@click.option("--resolution", type=POSITIVE, metavar="R", help="[default: Gaia's 11500]")
@click.option("--like", type=click.Path(), help="A spectrum whose instrument to copy instead.")
@click.option("--per-file", type=_COUNT, metavar="N", help="Write numbered files of N stars each.")
@click.option("--seed", type=int, default=0, help="[default: 0]")
@fitting_option("threads")
@overwrite_option
def simulate(
    output: Path,
    n: int,
    grid: str | None,
    pixels: int | None,
    resolution: float | None,
    like: str | None,
    per_file: int | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Write a simulated survey, like Gaia's by default.

    The true parameters are in columns such as true_teff, which `fauve fit --carry` can copy.
    """
    if like and (pixels or resolution):
        raise click.UsageError("--like sets the pixels and the resolution; leave those out")
    from fauve.assess.simulate import Simulation, instrument
    from fauve.formats import iter_spectra, read_grid

    models = read_grid(grid or "rvs")
    template = next(iter_spectra(like, stop=1)) if like else instrument(models, pixels, resolution)
    with announcing_compilation(), long_progress("Simulating") as progress:
        given = {name: value for name, value in settings.items() if value is not None}
        simulation = Simulation(models, like=template, **given)
        paths = simulation.write(output, n, per_file, overwrite=overwrite, progress=progress)
    where = paths[0] if len(paths) == 1 else f"{len(paths):,} files, {paths[0]} to {paths[-1].name}"
    say(f"Wrote {count(n, 'spectrum', 'spectra')} to {where}")
