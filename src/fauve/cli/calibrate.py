"""`fauve calibrate`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from fauve.cli.console import announcing_compilation, say
from fauve.cli.fitting import fitting_options
from fauve.cli.options import output_option, overwrite_option
from fauve.cli.reading import reading_options
from fauve.cli.report import check_report, finish_report, report_option
from fauve.wording import aligned, count, first_few

_UNUSED = (
    *(
        "method",
        "start",
        "emission",
        "elements",
        "binary",
        "vsini",
        "broadening",
        "fixed",
        "bounds",
        "priors",
        "per_star",
    ),
    *("profile", "keep_model", "errors", "optimiser", "starts", "steps", "seed", "keep_path"),
)
_LISTED = 10


@click.command()
@click.argument("inputs", nargs=-1, required=True, type=click.Path(), metavar="INPUT...")
@click.option(
    "--labels",
    required=True,
    type=click.Path(),
    metavar="TABLE",
    help="The known parameters, such as teff and teff_error, with a column id or file.",
)
@output_option("The calibrated grid, as NAME.h5.", required=True)
@report_option
@overwrite_option
@fitting_options(without=_UNUSED)
@reading_options
def calibrate(
    inputs: tuple[str, ...],
    labels: str,
    output: Path,
    page: Path | None,
    overwrite: bool,
    fitting: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Calibrate a grid on reference stars whose parameters are known.

    Prints the cross-validated accuracy before and after.
    """
    from fauve.assess import calibration
    from fauve.catalog import check_output
    from fauve.errors import FileError
    from fauve.formats import read_spectra

    if output.suffix.lower() not in (".h5", ".hdf5"):
        raise FileError(output, "only fauve's own format holds a calibration; name it NAME.h5")
    check_output(output, overwrite=overwrite)
    check_report(page, overwrite)
    with announcing_compilation():
        spectra = read_spectra(inputs, **reading)
        grid = calibration.calibrate(fitting.pop("grid", "rvs"), spectra, labels, **fitting)
    grid.write(output, overwrite=overwrite)
    assert grid.calibration is not None
    for line in _summary(grid.calibration.record):
        click.echo(line)
    say(f"Wrote {output}")
    finish_report(grid, page, overwrite, title=f"Calibration of {output.name}")


def _summary(record: Mapping[str, Any]) -> Iterator[str]:
    yield f"Calibrated on {count(record['n_stars'], 'star', 'stars')}."
    if record["unmatched"]:
        yield f"Not matched: {record['unmatched']}."
    if record["n_left_out"]:
        causes = "no labels, labels outside the grid, or too few pixels"
        yield f"Left out {record['n_left_out']:,} with {causes}."
    if wrong := record["wrong_labels"]:
        listed = first_few(wrong, _LISTED)
        yield f"Left out {len(wrong):,} whose spectra contradict their labels: {listed}."
    for name in record["unlabelled"]:
        yield f"{name} has no useful labels, so it gets a weak prior and no calibrated zero point."
    rows = [["Cross-validated", "scatter", "rms", "coverage"]]
    for name, stages in record["accuracy"].items():
        before, after = stages["before"], stages["after"]
        cells = [f"{before[key]:.3g} -> {after[key]:.3g}" for key in ("scatter", "rms")]
        cells.append(f"{before['coverage']:.0%} -> {after['coverage']:.0%}")
        rows.append([name, *cells])
    yield f"\n{aligned(rows)}"
