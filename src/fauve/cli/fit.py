"""`fauve fit` and `fauve merge`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fauve.cli.console import announcing_compilation, long_progress, say
from fauve.cli.drawing import Drawing, plot_option, star_option
from fauve.cli.fitting import fitting_options
from fauve.cli.options import output_option, overwrite_option
from fauve.cli.reading import reading_options
from fauve.wording import count

if TYPE_CHECKING:
    from fauve.survey.run import Summary

SOME_UNREADABLE, INTERRUPTED = 3, 130
"""Exit statuses, beside click's 1 for an error and 2 for a mistake in the command."""

_SPECTRA_FOR_A_RATE = 1000
_INPUTS_RECORDED = 20


def _shard(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        number, total = map(int, text.split("/"))
    except ValueError:
        raise click.BadParameter("give it as I/N, such as 3/10") from None
    return number, total


@click.command()
@click.argument("inputs", nargs=-1, required=True, type=click.Path(), metavar="INPUT...")
@output_option(
    "The catalogue, as .fits, .vot, .parquet, .ecsv or .csv. Without it, the table is printed."
)
@plot_option
@star_option
@overwrite_option
@fitting_options()
@reading_options
@click.option("--join", is_flag=True, help="Fit spectra that share an id together, as arms.")
@click.option("--shard", callback=_shard, metavar="I/N", help="Fit one share, from 1/N to N/N.")
@click.option("--scheduler", "client", metavar="ADDRESS", help="Run on this Dask cluster.")
def fit(
    inputs: tuple[str, ...],
    output: Path | None,
    picture: str | None,
    star: str | None,
    fitting: dict[str, Any],
    reading: dict[str, Any],
    **running: Any,
) -> None:
    """Fit spectra with a grid of models.

    Each INPUT is a file, a folder or a pattern. If a long run is stopped, the same command resumes
    it. Models and paths that are kept go beside the catalogue, in NAME.models.h5.

    The exit status is 3 if the catalogue was written but some files could not be used.
    """
    keeps = fitting.get("keep_model") or fitting.get("keep_path")
    if output is None and (keeps or running["shard"]):
        raise click.UsageError("--keep-model, --keep-path and --shard need a catalogue; give -o")
    from fauve.fitting.spectra.fitter import Fitter
    from fauve.survey.journal import folder_of
    from fauve.survey.run import fit_survey
    from fauve.survey.side_file import side_file

    running["command"] = _as_typed(inputs)
    draws = picture is not None or star is not None
    drawing = Drawing(inputs, star, picture, running["overwrite"]) if draws else None
    try:
        with announcing_compilation(), long_progress("Fitting") as progress:
            fitter = Fitter(**fitting)
            summary = fit_survey(fitter, inputs, output, progress=progress, **running, **reading)
    except KeyboardInterrupt:
        saved = output is not None and folder_of(output).exists()
        say("Stopped. Run the same command again to resume." if saved else "Stopped.")
        raise click.exceptions.Exit(INTERRUPTED) from None
    if summary.result is not None:
        click.echo(summary.result.to_text())
    for line in summary_lines(summary):
        say(line)
    if output is not None:
        has_side = keeps and side_file(output).exists()
        say(f"Wrote {output}" + (f" and {side_file(output)}" if has_side else ""))
    if drawing and (catalog := output or summary.result):
        drawing.draw(
            fitter, catalog, {f.path for f in summary.failures}, running["join"], **reading
        )
    if summary.failures:
        raise click.exceptions.Exit(SOME_UNREADABLE)


def _as_typed(inputs: tuple[str, ...]) -> str:
    """Return the command, without most of the files that a shell may have made of a pattern."""
    more = set(inputs[_INPUTS_RECORDED:])
    words = [word for word in click.get_current_context().meta["arguments"] if word not in more]
    remark = f"  # and {count(len(more), 'more input', 'more inputs')}" if more else ""
    return shlex.join(["fauve", *words]) + remark


def summary_lines(summary: Summary) -> list[str]:
    """Say in words what was fitted, how fast, and what to beware of."""
    from fauve.fitting.spectra.credit import in_words

    n_fitted = summary.n_spectra - summary.n_resumed
    speed = f"Fitted {count(n_fitted, 'spectrum', 'spectra')} in {summary.seconds:,.1f} s"
    if n_fitted >= _SPECTRA_FOR_A_RATE:
        speed += f", {n_fitted / summary.seconds:,.0f} a second"
    if summary.n_resumed:
        speed += f", and resumed {summary.n_resumed:,} from an unfinished run"
    lines = [f"Left out {failure}" for failure in summary.failures]
    n_flagged = summary.n_spectra - summary.n_clean
    lines.append(f"{speed}: {summary.n_clean:,} clean, {n_flagged:,} flagged.")
    width = len(f"{max(summary.flags.values(), default=0):,}")
    lines += [f"  {n:>{width},} {flag.words}: {flag.advice}" for flag, n in summary.flags.items()]
    lines += in_words(summary.grids)
    if summary.n_outside:
        outside = count(summary.n_outside, "spectrum lies", "spectra lie")
        lines.append(f"{outside} outside the grid's wavelengths, as in {summary.outside}.")
    lines += [f"{count(n, 'spectrum', 'spectra')} {note}." for note, n in summary.notes.items()]
    if summary.n_unlisted:
        lines.append(
            f"{summary.n_unlisted:,} had no row in the per-star table; their per_star is 0."
        )
    if summary.n_unused:
        unused = count(summary.n_unused, "row", "rows")
        lines.append(f"{unused} of the per-star table matched no spectrum.")
    if summary.failures:
        lines.append(f"{count(len(summary.failures), 'file', 'files')} could not be used.")
    return lines


@click.command()
@click.argument("shards", nargs=-1, required=True, type=click.Path(), metavar="SHARD...")
@output_option("The whole catalogue.", required=True)
@overwrite_option
def merge(shards: tuple[str, ...], output: Path, overwrite: bool) -> None:
    """Join the catalogues that `fauve fit --shard` wrote.

    They may be given in any order, but every shard of the run must be there.
    """
    from fauve.survey.shards import merge_shards

    meta = merge_shards(shards, output, overwrite=overwrite).meta
    for path, cause in meta["unreadable"]:
        say(f"Left out {path}: {cause}")
    say(f"Wrote {count(meta['n_rows'], 'row', 'rows')} to {output}")
    if meta["n_unreadable"]:
        say(f"{count(meta['n_unreadable'], 'file', 'files')} could not be used.")
        raise click.exceptions.Exit(SOME_UNREADABLE)
