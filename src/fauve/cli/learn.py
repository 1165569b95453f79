"""`fauve calibrate` and `fauve train`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fauve.cli.console import announcing_compilation, long_progress, say
from fauve.cli.fitting import fitting_option, fitting_options
from fauve.cli.options import output_option, overwrite_option
from fauve.cli.reading import reading_options
from fauve.cli.report import check_report, finish_report, report_option
from fauve.wording import aligned, count

_UNUSED = (
    *("grid", "method", "start", "vsini", "broadening", "fixed", "bounds", "priors", "per_star"),
    *("profile", "keep_model", "errors", "optimiser", "starts", "steps", "seed", "keep_path"),
    *("emission", "binary", "elements"),
)


def _learning(learn: Callable[..., Any]) -> Callable[..., None]:
    """Make a command of a function from spectra and labels to a grid."""

    @click.argument("inputs", nargs=-1, required=True, type=click.Path(), metavar="INPUT...")
    @click.option(
        "--labels",
        required=True,
        type=click.Path(),
        metavar="TABLE",
        help="The known parameters, such as teff and teff_error, with a column id or file.",
    )
    @click.option(
        "--also",
        nargs=2,
        multiple=True,
        type=click.Path(),
        metavar="INPUT TABLE",
        help="Another instrument's spectra and their labels, which may be on another scale. "
        "Repeatable.",
    )
    @click.option(
        "--highest-resolution",
        type=float,
        metavar="R",
        help="Smooth sharper spectra to this resolving power. [default: that of INPUT]",
    )
    @output_option("The new grid, as NAME.h5.", required=True)
    @report_option
    @overwrite_option
    @fitting_options(without=_UNUSED)
    @reading_options
    @functools.wraps(learn)
    def command(
        inputs: tuple[str, ...],
        labels: str,
        also: tuple[tuple[str, str], ...],
        output: Path,
        page: Path | None,
        overwrite: bool,
        fitting: dict[str, Any],
        reading: dict[str, Any],
        **options: Any,
    ) -> None:
        from fauve.catalog import check_output
        from fauve.errors import FileError
        from fauve.formats import read_spectra
        from fauve.learning.record import accuracy_table, remarks

        if output.suffix.lower() not in (".h5", ".hdf5"):
            raise FileError(output, "only fauve's own format holds a calibration; name it NAME.h5")
        check_output(output, overwrite=overwrite)
        check_report(page, overwrite)
        sources, tables = zip((inputs, labels), *also, strict=True)
        with announcing_compilation(), long_progress("Steps of learning") as progress:
            sets = [read_spectra(source, **reading) for source in sources]
            grid = learn(sets, tables, progress=progress, **options, **fitting)
        grid.write(output, overwrite=overwrite)
        record = grid.calibration.record
        stars = count(record["n_stars"], "star", "stars")
        click.echo(f"Learnt {', '.join(grid.names)} from {stars}.")
        click.echo("\n".join([*remarks(record), "", aligned(accuracy_table(record, grid.units))]))
        say(f"Wrote {output}")
        finish_report(grid, page, overwrite, title=f"Calibration of {output.name}")

    return command


@click.command()
@fitting_option("grid")
@_learning
def calibrate(spectra: Any, labels: Any, grid: str | None, **settings: Any) -> Any:
    """Calibrate a grid on reference stars whose parameters are known.

    Prints the cross-validated accuracy before and after.
    """
    from fauve import learning

    return learning.calibrate(grid or "auto", spectra, labels, **settings)


@click.command()
@click.option(
    "--names",
    metavar="NAME,...",
    help="The labels to learn. [default: the columns of numbers, except errors, rv, snr, ra...]",
)
@_learning
def train(spectra: Any, labels: Any, names: str | None, **settings: Any) -> Any:
    """Learn a grid from labelled spectra alone, with no synthetic models.

    Prints the cross-validated accuracy.
    """
    from fauve import learning

    chosen = [name.strip() for name in names.split(",")] if names else None
    return learning.train(spectra, labels, names=chosen, **settings)
