"""`fauve validate`."""

from pathlib import Path
from typing import Any

import click

from fauve.cli.console import announcing_compilation, long_progress, say
from fauve.cli.fitting import fitting_options
from fauve.cli.options import (
    instrument_options,
    output_option,
    overwrite_option,
    population_options,
)
from fauve.cli.reading import reading_options
from fauve.cli.report import check_report, finish_report, report_option


@click.command()
@click.argument("inputs", nargs=-1, type=click.Path(), metavar="[INPUT...]")
@click.option(
    "--labels",
    type=click.Path(),
    metavar="TABLE",
    help="The known parameters of INPUT, with a column id or file. [default: its own true_teff...]",
)
@click.option(
    "-n", "--count", "n", type=click.IntRange(1), help="Of stars to simulate. [default: 10000]"
)
@population_options(snr="10,200")
@instrument_options
@output_option("The figures as a table: .fits, .vot, .parquet, .ecsv or .csv.")
@report_option
@overwrite_option
@fitting_options(without=("profile", "keep_model", "keep_path"))
@reading_options
def validate(
    inputs: tuple[str, ...],
    output: Path | None,
    page: Path | None,
    overwrite: bool,
    fitting: dict[str, Any],
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """Measure bias, scatter, coverage and efficiency, by S/N and by region of the grid.

    The stars are simulated, like Gaia's by default, unless INPUT gives spectra whose parameters
    are known.
    """
    if inputs and (options["n"] or options["snr"]):
        raise click.UsageError("-n and --snr are for simulated stars; leave them out, or INPUT")
    from fauve.assess.validate import validate
    from fauve.catalog import check_catalog, write_catalog

    check_report(page, overwrite)
    if output:
        check_catalog(output, overwrite=overwrite)
    given = {name: value for name, value in options.items() if value not in (None, {})}
    with announcing_compilation(), long_progress("Validating") as progress:
        found = validate(spectra=inputs or None, progress=progress, **given, **fitting, **reading)
    click.echo(repr(found))
    if output:
        meta = {**found.result.meta, "stars": found.title}
        write_catalog(output, found.to_dict(), {}, meta, overwrite=overwrite)
        say(f"Wrote {output}")
    finish_report(found, page, overwrite)
