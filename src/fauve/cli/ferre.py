"""`fauve ferre`."""

import time
from pathlib import Path

import click

from fauve.cli.console import announcing_compilation, long_progress, say
from fauve.cli.options import output_option, overwrite_option
from fauve.wording import count


@click.command()
@click.argument("control_file", default="input.nml", type=click.Path(path_type=Path))
@output_option("Also write a catalogue, which has the flags that FERRE's files lack.")
@click.option("--threads", type=click.IntRange(1), help="[default: NTHREADS, or else all CPUs]")
@overwrite_option
def ferre(control_file: Path, output: Path | None, threads: int | None, overwrite: bool) -> None:
    """Run a FERRE control file, and write the files that FERRE would.

    Keys that are not honoured are named. A job whose result would depend on one is refused.
    """
    from fauve.catalog import check_catalog
    from fauve.result import Flag
    from fauve.survey.ferre import run_ferre

    start = time.perf_counter()
    if output:
        check_catalog(output, overwrite=overwrite)
    with announcing_compilation(), long_progress("Fitting") as progress:
        run = run_ferre(control_file, threads=threads, overwrite=overwrite, progress=progress)
    for note in run.notes:
        say(note)
    written = list(run.outputs)
    if output and run.result is not None:
        run.result.write(output, overwrite=overwrite)
        written.append(output)
    elif output:
        say(f"{output} was not written, since NOV = 0 fits nothing")
    done = "Interpolated" if run.result is None else "Fitted"
    spectra = count(run.n_objects, "spectrum", "spectra")
    click.echo(f"{done} {spectra} in {time.perf_counter() - start:.1f} s")
    for flag in Flag:
        if run.result is not None and (n := run.result.flagged(flag).sum()):
            click.echo(f"  {n:,} flagged: {flag.words}")
    say(f"Wrote {', '.join(map(str, written))}")
