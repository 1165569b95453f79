"""`fauve demo`."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fauve.cli.console import announcing_compilation, long_progress
from fauve.cli.fitting import fitting_option
from fauve.cli.options import overwrite_option
from fauve.cli.report import check_report, report_option
from fauve.wording import aligned, count, with_unit

if TYPE_CHECKING:
    from fauve.result import Result

# Stars keep clear of the grid's edges, where errors are cut short and so cover too often.
_STARS = {"teff": (3900, 7000), "logg": (1.0, 4.8), "mh": (-1.8, 0.4), "alpha": (-0.1, 0.45)}
_SPEEDS = (-200, 200)
_SNR = (50, 300)


@click.command()
@click.option(
    "-n",
    "--count",
    "n",
    type=click.IntRange(100),
    default=20_000,
    help="Of stars. [default: 20000]",
)
@click.option("--seed", type=int, default=0, help="[default: 0]")
@fitting_option("threads")
@report_option
@overwrite_option
def demo(n: int, seed: int, threads: int | None, page: Path | None, overwrite: bool) -> None:
    """Simulate a survey, fit it, compare with the truth, and write a report.

    The report is fauve-demo.html, with a number added if that name is taken.
    """
    import numpy as np

    from fauve.assess.population import Population
    from fauve.fitting.spectra.fitter import Fitter
    from fauve.report import write_report
    from fauve.result import Result
    from fauve.survey.attachments import attachments
    from fauve.survey.sample import Sample

    page = page or next(name for name in _pages() if overwrite or not name.exists())
    check_report(page, overwrite)
    # The calibrated grid allows for the faults of real stars' models, which these stars lack.
    fitter = Fitter("rvs-raw", threads=threads)
    stars = _STARS | {"rv": _SPEEDS}
    simulation = Population(fitter.grid, snr=_SNR, stars=stars, seed=seed, threads=threads)
    click.echo(
        f"{n:,} simulated Gaia RVS spectra: {simulation.like.n_pixels} pixels, "
        f"S/N {_SNR[0]} to {_SNR[1]}, correlated noise."
    )
    results: list[Result] = []
    seconds, sample = 0.0, Sample()
    with announcing_compilation(), long_progress("Fitting") as progress:
        fitter.fit(simulation.spectra(100))
        for spectra in simulation.chunks(n, size=8192):
            progress(sum(map(len, results)), n)
            started = time.perf_counter()
            results.append(fitter.fit(spectra))
            seconds += time.perf_counter() - started
            rows = spectra.ids.astype(np.int64)
            indexed = replace(spectra, columns={"index": rows})
            sample += Sample.of(indexed, results[-1], 0, rows, sample.cutoff)
    result = Result.concatenate(results)
    result = replace(result, attachments=attachments(fitter, sample, {0: 0}, n))
    click.echo(
        f"Fitted, with velocity, line width, continuum and outliers, in {seconds:.2f} s: "
        f"{n / seconds:,.0f} a second on {count(fitter.threads, 'thread', 'threads')}.\n"
    )
    click.echo(_comparison(result))
    click.echo(
        f"\nHonest errors hold 68.3% of the truths within 1 sigma, and 95.4% within 2. "
        f"All stars count, and {(result.flags != 0).mean():.1%} are flagged.\n"
        "Now try your own: fauve fit SPECTRA -o stars.fits"
    )
    write_report(result, page, title="A simulated Gaia survey", overwrite=overwrite)
    click.echo(f"\nOpen the report in a browser: {page}")


def _pages() -> Iterator[Path]:
    yield Path("fauve-demo.html")
    yield from (Path(f"fauve-demo-{number}.html") for number in itertools.count(2))


def _comparison(result: Result) -> str:
    import numpy as np

    rows = [["", "bias", "rms miss", "rms error", "in 1 sigma", "in 2 sigma"]]
    for name, values, errors in zip(result.names, result.values.T, result.errors.T, strict=True):
        if f"true_{name}" not in result.source:
            continue
        miss = values - result.source[f"true_{name}"]
        sizes = np.nanmean(miss), np.nanmean(miss**2) ** 0.5, np.nanmean(errors**2) ** 0.5
        decimals = 1 if sizes[1] > 10 else 3
        cells = [f"{size:.{decimals}f}" for size in sizes]
        cells += [f"{np.mean(np.abs(miss) < k * errors):.1%}" for k in (1, 2)]
        rows.append([with_unit(name, result.units), *cells])
    return aligned(rows)
