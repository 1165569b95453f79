"""`fauve grid`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fauve.cli.console import long_progress, say
from fauve.cli.options import POSITIVE, output_option, overwrite_option, pair, parser
from fauve.cli.reading import pairs, reading_option

if TYPE_CHECKING:
    from fauve.grid import Grid

_LISTED_HOLES = 3

_output = output_option(
    "The grid to write: NAME.h5, or for FERRE NAME.dat (text) or NAME.hdr (binary).", required=True
)


@click.group()
def grid() -> None:
    """Build, describe and check grids of models."""


@grid.command()
@click.argument("source", metavar="[GRID]", default="rvs")
def info(source: str) -> None:
    """Describe a grid: its parameters, holes, wavelengths and compression."""
    from fauve.formats import read_grid

    _describe(read_grid(source))


@grid.command()
@click.argument("models", nargs=-1, required=True)
@_output
@click.option("--pattern", help="Of the file names, such as 'da{teff}_{logg/100}*'.")
@click.option(
    "--header",
    multiple=True,
    callback=pairs,
    metavar="NAME=KEY",
    help="A parameter and its key in the headers. Repeatable.",
)
@click.option("--table", metavar="FILE", help="Has a column 'file', and one for each parameter.")
@click.option("--wavelengths", metavar="FILE", help="For models that hold only flux.")
@click.option("--range", callback=parser(pair), metavar="LOW,HIGH", help="The Angstrom to keep.")
@click.option("--resolution", type=POSITIVE, metavar="R", help="Smooth to this resolving power.")
@click.option("--fwhm", type=POSITIVE, metavar="ANGSTROM", help="Or to this width.")
@click.option("--step", type=POSITIVE, metavar="ANGSTROM", help="[default: a third of the width]")
@click.option(
    "--model-resolution", type=POSITIVE, metavar="R", help="What the models have already."
)
@click.option(
    "--model-fwhm", type=POSITIVE, metavar="ANGSTROM", help="Or the width that they have."
)
@reading_option("medium")
@reading_option("unit")
@reading_option("columns")
@click.option("--tolerance", type=float, help="The relative rms error that compression may add.")
@click.option("--description", help="What the models are, and whom to credit.")
@overwrite_option
def build(models: tuple[str, ...], output: Path, overwrite: bool, **options: Any) -> None:
    """Make a grid from a folder of model files, cutting and smoothing them as they are read.

    Parameters come from --pattern, --header and --table, or else from the usual header keys.

    \b
    fauve grid build models/ -o dwarfs.h5 --medium air --range 3700,7000 --fwhm 2.5
    """
    from fauve.catalog import check_output
    from fauve.formats import build_grid

    check_output(output, overwrite=overwrite)
    given = {name: value for name, value in options.items() if value not in (None, ())}
    with long_progress("Reading models") as progress:
        built = build_grid(models, progress=progress, **given)
    _write(built, output, overwrite)


@grid.command()
@click.argument("source", metavar="GRID")
@_output
@overwrite_option
def convert(source: str, output: Path, overwrite: bool) -> None:
    """Write a grid in another form: from FERRE's or .npz to fauve's, or to FERRE's."""
    from fauve.catalog import check_output
    from fauve.formats import read_grid

    check_output(output, overwrite=overwrite)
    _write(read_grid(source), output, overwrite)


@grid.command()
@click.argument("source", metavar="GRID")
@click.argument("responses")
@_output
@overwrite_option
def responses(source: str, responses: str, output: Path, overwrite: bool) -> None:
    """Give a grid the responses to single elements that `fauve fit --elements` needs.

    RESPONSES is a grid that has some, such as optical; an .npz file of differences; or a grid from
    `fauve grid build` with parameters such as mg_fe, which move one at a time.
    """
    from fauve.catalog import check_output
    from fauve.formats.responses import add_responses

    if output.suffix.lower() not in (".h5", ".hdf5"):
        raise click.UsageError("only fauve's own file holds responses; name the output NAME.h5")
    check_output(output, overwrite=overwrite)
    _write(add_responses(source, responses), output, overwrite)


def _write(models: Grid, output: Path, overwrite: bool) -> None:
    from fauve.formats import write_grid

    notes = write_grid(models, output, overwrite=overwrite)
    _describe(models)
    say(f"Wrote {output}")
    for note in notes:
        say(f"Note: {note}")


def _describe(models: Grid) -> None:
    facts = list(_facts(models))
    width = max(len(label) for label, _ in facts)
    for label, text in facts:
        click.echo(f"{label:<{width}}  {text}")


def _facts(models: Grid) -> Iterator[tuple[str, str]]:
    from fauve.grid.lattice import Lattice

    if models.description:
        yield "Description", models.description
    on_lattice = Lattice.suits(models.parameters)
    yield "Models", f"{len(models):,}, {'on a lattice' if on_lattice else 'scattered'}"
    for name, values in zip(models.names, models.parameters.T, strict=True):
        yield f"  {name}", _axis(values, models.units.get(name, ""), on_lattice)
    if on_lattice:
        holes = models.holes
        listed = "; ".join(map(models.describe_point, holes[:_LISTED_HOLES]))
        more = "; ..." if len(holes) > _LISTED_HOLES else ""
        yield "Holes", f"{len(holes):,} ({listed}{more})" if len(holes) else "none"
    yield from _pixels(models)
    factors = models.factors
    yield "Compression", f"{len(factors.components)} components, rms error {factors.error:.1e}"
    yield "Calibration", "to reference stars" if models.calibration else "none"
    if models.responses:
        yield "Responses", ", ".join(models.responses.elements)
    yield "Digest", models.digest


def _axis(column: Any, unit: str, on_lattice: bool) -> str:
    import numpy as np

    values = np.unique(column)
    span = f"{values[0]:g} to {values[-1]:g} {unit}".strip()
    if len(values) == 1:
        return f"{values[0]:g} {unit}".strip()
    steps = _span(np.diff(values))
    return f"{span}, {len(values)} values in steps of {steps}" if on_lattice else span


def _pixels(models: Grid) -> Iterator[tuple[str, str]]:
    if models.wavelength is None:
        yield "Pixels", f"{models.n_pixels:,} plain values, with no wavelengths"
        return
    medium = f"in {models.medium}" if models.medium else "(air or vacuum is not stated)"
    yield "Pixels", f"{models.n_pixels:,}, from {_span(models.wavelength)} Angstrom {medium}"
    if models.resolution is not None:
        yield "Resolution", f"R = {_span(models.resolution)}"
    else:
        smoothed = models.fwhm is not None
        yield "Resolution", f"FWHM = {_span(models.fwhm)} Angstrom" if smoothed else "not smoothed"
    yield "Flux", "absolute" if models.is_absolute else "normalised, or of like brightness"


def _span(values: Any) -> str:
    import numpy as np

    return " to ".join(dict.fromkeys(f"{end:.6g}" for end in (np.min(values), np.max(values))))
