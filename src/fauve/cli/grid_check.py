"""`fauve grid check`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fauve.cli.console import say
from fauve.cli.options import output_option, overwrite_option
from fauve.cli.report import check_report, finish_report, report_option

if TYPE_CHECKING:
    from fauve.assess.grid_check import GridCheck
    from fauve.grid import Grid

_LISTED = 5


@click.command()
@click.argument("source", metavar="[GRID]", default="rvs")
@click.option(
    "--threshold",
    default=0.995,
    show_default=True,
    help="The correlation above which a model is in another's environment.",
)
@output_option("A table with a row for each model.")
@report_option
@overwrite_option
def check(
    source: str, threshold: float, output: Path | None, page: Path | None, overwrite: bool
) -> None:
    """Check a grid's sampling and interpolation, and find its holes and bad models."""
    from fauve.assess.grid_check import check_grid
    from fauve.catalog import check_catalog, write_catalog
    from fauve.formats import read_grid

    check_report(page, overwrite)
    if output:
        check_catalog(output, overwrite=overwrite)
    grid = read_grid(source)
    found = check_grid(grid, threshold=threshold)
    for section in (_environments, _interpolation, _holes, _outliers):
        click.echo("\n".join(section(grid, found)))
    if output:
        meta = {"grid": grid.digest, "settings": {"threshold": threshold}}
        write_catalog(output, found.columns(), grid.units, meta, overwrite=overwrite)
        say(f"Wrote {output}")
    finish_report(found, page, overwrite, title=f"Check of {Path(source).name}")


def _environments(grid: Grid, found: GridCheck) -> Iterator[str]:
    import numpy as np

    least, median, most = np.quantile(found.environment_sizes, [0, 0.5, 1])
    yield (
        f"Environments: {least:,.0f} to {most:,.0f} models correlate above {found.threshold:g} "
        f"with each model (median {median:,.0f})."
    )
    if len(sparse := found.sparse):
        yield f"  Too few for kernel regression at {len(sparse):,} of the {len(grid):,} models:"
        yield from _listed([grid.describe_point(point) for point in found.parameters[sparse]])


def _interpolation(grid: Grid, found: GridCheck) -> Iterator[str]:
    import numpy as np

    yield "Interpolation: the rms error in a model that is left out, relative to its flux."
    for place, chosen in (("inside", ~found.on_edge), ("on the edges", found.on_edge)):
        rows = np.setdiff1d(np.flatnonzero(chosen), found.outliers)
        if len(rows):
            errors = found.interpolation_errors[rows]
            worst = grid.describe_point(found.parameters[rows[errors.argmax()]])
            yield f"  {place}: median {np.median(errors):.1e}, worst {errors.max():.1e} at {worst}"


def _holes(grid: Grid, found: GridCheck) -> Iterator[str]:
    n = len(found.holes)
    yield f"Holes: {n:,}. Fits in the cells around them are flagged." if n else "Holes: none."
    yield from _listed([grid.describe_point(point) for point in found.holes])


def _outliers(grid: Grid, found: GridCheck) -> Iterator[str]:
    n = len(found.outliers)
    verdict = f"{n:,}. Compute them again, or leave them out." if n else "none."
    yield f"Models that stand out from their neighbours: {verdict}"
    # Every bad model needs mending, so all of them are named.
    for row in found.outliers:
        where = grid.describe_point(found.parameters[row])
        yield f"    {where} is off by {found.interpolation_errors[row]:.1%}"


def _listed(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"    {line}" for line in lines[:_LISTED])
    if len(lines) > _LISTED:
        yield f"    and {len(lines) - _LISTED:,} more"
