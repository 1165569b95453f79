"""How long the command takes to start: `--help`, one star, and the very first run."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import DATA, show


def run(arguments, cache):
    """Return the seconds on the clock and of CPU that a command takes, and what it says."""
    before, started = os.times(), time.perf_counter()
    words = [sys.executable, "-m", "fauve", *map(str, arguments)]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    said = subprocess.run(words, env=environment, capture_output=True, text=True, check=True).stderr
    return time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4]), said


def report(what, timings, target):
    wall, cpu, _ = min(timings)
    show(what, f"{wall:.2f} s ({cpu:.2f} of CPU)", f"< {target}")


def main():
    with tempfile.TemporaryDirectory() as name:
        cache, star = Path(name, "kernels"), DATA / "spectra" / "gaia_rvs" / "Kepler-93.csv"
        if not star.exists():
            star = Path(name, "star.csv.gz")
            run(["simulate", "-n1", "--pixels=2401", "-o", star], Path(name, "other"))
        report("fauve --help", [run(["--help"], cache) for _ in range(5)], 0.3)
        first = run(["fit", star, "-o", Path(name, "first.fits")], cache)
        report("one star, with no kernels cached", [first], 40)
        show("    says that it is compiling", str("Compiling" in first[2]), "True")
        report("one star, printed", [run(["fit", star], cache) for _ in range(3)], 2)
        for suffix in ("fits", "parquet", "ecsv", "csv"):
            words = ["fit", star, "--overwrite", "-o", Path(name, f"catalog.{suffix}")]
            report(f"one star, to {suffix}", [run(words, cache) for _ in range(3)], 2)


if __name__ == "__main__":
    main()
