"""Whole surveys through the command: speed against memory, peak memory, small files, and Dask.

    python -m benchmarks.survey [large] [small] [lamost] [dask] [--rows N]

`large` needs 8 GB of temporary space for a million rows, and takes a few minutes. Its files are
read from the page cache. Each run is a process of its own, and its start-up is counted.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

import fauve
from benchmarks.harness import DATA, seconds, show
from fauve.formats import write_spectra
from fauve.kernels.parallel import count_threads

PLAIN = {"continuum": None, "rv": False, "robust": False}
OPTIONS = {"plain": ["--continuum=none", "--no-rv", "--no-robust"], "default": []}
BLOCK = 10_000

# A child's own record of its peak would include that of this process, which it starts as.
MEASURED = """
import atexit, runpy
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
runpy.run_module("fauve", run_name="__main__")
"""


def command(*arguments):
    """Run fauve, and return its seconds on the clock, its CPU seconds and its peak megabytes."""
    before, started = os.times(), time.perf_counter()
    words = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    peak = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return time.perf_counter() - started, cpu, int(peak.split()[-1]) / 1024


def fit(source, *options):
    output = Path(source).parent / "catalog.fits"
    try:
        return command("fit", source, "-o", output, *options)
    finally:
        output.unlink(missing_ok=True)


def cached(path):
    """Read a file through, since a virtual machine may drop idle pages within seconds."""
    os.sync()
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass
    return path


def stars(grid, n=BLOCK):
    """Simulate stars with an error for each pixel, as files have."""
    spectra = fauve.simulate(grid, n, snr=(20, 200))
    error = np.broadcast_to(spectra.error, spectra.flux.shape).copy()
    return replace(spectra, error=error, columns={})


def write_repeated(path, block, n):
    rows = (np.arange(row, min(row + len(block), n)) for row in range(0, n, len(block)))
    write_spectra(path, (replace(block[: len(r)], ids=r + 4 * 10**18) for r in rows), n)
    return path


def in_memory(grid, block, settings):
    """Return the seconds on the clock and of CPU for one spectrum, with all threads."""
    fitter, spectra = fauve.Fitter(grid, **settings), block[np.arange(50_000) % len(block)]
    clocks = time.perf_counter, time.process_time
    return [seconds(lambda: fitter.fit(spectra), 3, clock) / len(spectra) for clock in clocks]


def large(folder, n, grid):
    block = stars(grid)
    costs = {"plain": in_memory(grid, block, PLAIN), "default": in_memory(grid, block, {})}
    for name, (wall, cpu) in costs.items():
        show(f"{name} fit in memory", f"{1 / wall:,.0f} /s", f"({cpu * 1e6:.1f} us of CPU each)")
    for suffix in ("fits", "h5", "parquet"):
        tenth = write_repeated(folder / f"tenth.{suffix}", block, n // 10)
        whole = write_repeated(folder / f"whole.{suffix}", block, n)
        for name, target in (("plain", 50), ("default", 85)):
            options = ["--grid", grid, *OPTIONS[name]]
            least = fit(cached(tenth), *options)[2]
            wall, cpu, peak = fit(cached(whole), *options)
            shares = f"{costs[name][0] * n / wall:.0%} (CPU {costs[name][1] * n / cpu:.0%})"
            show(f"{n:,} from {suffix}, {name} fit: {n / wall:,.0f} /s", shares, f">= {target}%")
            show("    peak memory", f"{peak:.0f} MB", "< 1500")
            show(f"    over that for {n // 10:,}", f"{peak / least:.2f}", "<= 1.2")
        tenth.unlink(), whole.unlink()


def one_star_files(folder, block):
    """Write each star to a FITS image and to a CSV file, as archives serve them."""
    from astropy.io import fits

    start, step = block.wavelength[0], block.wavelength[1] - block.wavelength[0]
    header = fits.Header({"CRVAL1": start, "CDELT1": step, "CRPIX1": 1, "CTYPE1": "WAVE"})
    for kind in ("fits", "csv"):
        (folder / kind).mkdir()
        for i, (flux, error) in enumerate(zip(block.flux[:100], block.error, strict=False)):
            path = folder / kind / f"{i:05d}.{kind}"
            if kind == "fits":
                hdus = [fits.PrimaryHDU(flux, header), fits.ImageHDU(error, name="ERROR")]
                fits.HDUList(hdus).writeto(path)
            else:
                table = np.column_stack([block.wavelength, flux, error])
                np.savetxt(path, table, "%.7g", ",", header="wavelength,flux,error", comments="")
            for copy in range(i + 100, BLOCK, 100):
                path.with_stem(f"{copy:05d}").write_bytes(path.read_bytes())
        yield folder / kind


def small(folder, n, grid):
    plain = ["--grid", grid, *OPTIONS["plain"]]
    for files in one_star_files(folder, stars(grid, 100)):
        for threads in sorted({1, count_threads(None)}):
            stated = ["--medium=vacuum", "--resolution=11500", f"--threads={threads}"]
            wall, cpu, _ = fit(files, *plain, *stated)
            what = f"{BLOCK:,} one-star {files.name} files, plain fit, threads={threads}"
            show(what, f"{BLOCK / wall:,.0f} /s on {cpu / wall:.1f} cores", ">= 1,000")
    (bulk := folder / "bulk").mkdir()
    command("simulate", "-n300", "--pixels=2401", "-o", first := bulk / "0.csv.gz")
    for copy in range(1, 100):
        first.with_name(f"{copy}.csv.gz").write_bytes(first.read_bytes())
    started = time.perf_counter()
    subprocess.run(["gzip", "-dc", *bulk.iterdir()], stdout=subprocess.DEVNULL, check=True)
    show("gzip -dc on Gaia's bulk layout", f"{30_000 / (time.perf_counter() - started):,.0f} /s")
    for threads in sorted({1, count_threads(None)}):
        wall, cpu, _ = fit(bulk, *plain, f"--threads={threads}")
        what = f"the same files read and fitted, plain fit, threads={threads}"
        show(what, f"{30_000 / wall:,.0f} /s on {cpu / wall:.1f} cores")


def lamost(folder, n, grid):
    """Time the default fit of the archive's gzipped files, and what it spends outside the fit."""
    sources = [shutil.copy(path, folder) for path in (DATA / "spectra/lamost_dr10_files").iterdir()]
    (files := folder / "files").mkdir()
    for i in range(BLOCK):
        os.link(sources[i % len(sources)], files / f"{i:05d}.fits.gz")
    wall, cpu, _ = fit(files)
    what = f"{BLOCK:,} gzipped LAMOST files, default fit"
    show(what, f"{BLOCK / wall:,.0f} /s on {cpu / wall:.1f} cores", ">= 1,000 on 2")
    fitter, some = fauve.Fitter(threads=1), sorted(files.iterdir())[:1000]
    spectra, output = fauve.read_spectra(some), folder / "some.fits"
    whole = seconds(lambda: fauve.fit_survey(fitter, some, output, overwrite=True))
    alone = seconds(lambda: fitter.fit(spectra))
    show("    CPU ms a file in the fit, and outside it", f"{alone:.2f}, {whole - alone:.2f}")


@contextmanager
def loopback_cluster(folder, n_workers):
    """Start Dask's own commands on 127.0.0.1. Yield a client, and the workers' processes."""
    from distributed import Client

    address = ["--scheduler-file", folder / "scheduler.json", "--host=127.0.0.1"]
    address += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = ["worker", "--nthreads=1", "--no-nanny", "--local-directory", folder]
    (folder / "scheduler.json").unlink(missing_ok=True)
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *words, *address], cwd=folder, stderr=subprocess.DEVNULL
        )
        for words in [["scheduler", "--port=0"], *[worker] * n_workers]
    ]
    try:
        with Client(scheduler_file=str(address[1]), timeout=60, set_as_default=False) as client:
            client.wait_for_workers(n_workers, timeout=60)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def dask(folder, n, grid):
    block = stars(grid)
    source = write_repeated(folder / "survey.fits", block, n := n // 5)
    first = write_repeated(folder / "first.fits", block, BLOCK)
    rates = []
    for n_workers in (1, 2):
        with loopback_cluster(folder, n_workers) as (client, _):
            fauve.fit_survey(grid, first, client=client)
            summary = fauve.fit_survey(grid, source, folder / f"{n_workers}.fits", client=client)
        rates.append(n / summary.seconds)
        show(f"default fit of {n:,} on {n_workers} one-thread Dask workers", f"{rates[-1]:,.0f} /s")
    show("two workers over one", f"{rates[1] / rates[0]:.2f}", ">= 1.6")


def main():
    sections = {"large": large, "small": small, "lamost": lamost, "dask": dask}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}")
    parser.add_argument("--rows", type=int, default=1_000_000)
    # The smallest grid has the fastest fit, which is the hardest to keep up with.
    smallest = DATA / "grids" / "rvs_3d.npz"
    parser.add_argument("--grid", default=str(smallest) if smallest.exists() else "rvs-raw")
    given = parser.parse_args()
    for name in given.sections or sections:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](Path(folder), given.rows, given.grid)


if __name__ == "__main__":
    main()
