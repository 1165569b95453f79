"""A report on a million rows, a validation and a forecast, each as the whole command."""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import fauve
from benchmarks.harness import show
from fauve.assess.population import Population

N_ROWS = 1_000_000


def command(line, folder):
    """Return the seconds on the clock that a command takes."""
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "fauve", *line.split()]
    subprocess.run(arguments, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def large_catalog(folder):
    """Return a real run's catalogue, with its rows drawn again within their errors."""
    Population("rvs", snr=(20, 200)).write(folder / "spectra.fits", 13_000)
    small = fauve.fit_survey("rvs", folder / "spectra.fits").result
    rows = np.arange(N_ROWS)
    large = small.select(rows % len(small))
    noise = np.random.default_rng(0).standard_normal(large.values.shape)
    source = {**large.source, "id": (5_000_000_000_000_000_000 + rows).astype(str)}
    values = large.values + np.nan_to_num(large.errors, posinf=0) * noise
    meta = {**small.meta, "n_rows": N_ROWS}
    return replace(large, values=values, source=source, meta=meta, attachments=small.attachments)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        catalog = large_catalog(folder)
        for kind in ("csv", "parquet", "fits"):
            catalog.write(folder / f"million.{kind}")
            seconds = command(f"report million.{kind} --overwrite", folder)
            show(f"fauve report, a million rows of {kind}", f"{seconds:.1f} s", "under 20 s")
        size = (folder / "million.html").stat().st_size
        show("  its page", f"{size / 1e6:.1f} MB", "under 5 MB")
        seconds = command("validate --report validation.html", folder)
        show("fauve validate --report, 10,000 stars", f"{seconds:.1f} s", "under 60 s")
        show("fauve forecast", f"{command('forecast', folder):.1f} s")
        show("fauve demo, with its report", f"{command('demo', folder):.1f} s")


if __name__ == "__main__":
    main()
