"""How fast spectra are read: Gaia's bulk files, files of one star, and files of many."""

import argparse
import gzip
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, noisy_truth, seconds, show
from fauve import Spectra, read_spectra, write_spectra
from fauve.formats import iter_spectra, list_files
from fauve.formats.layouts import gaia

CHUNK = 2000


def survey(n, n_pixels):
    """Yield n spectra in chunks. Only their size and their number of digits matter here."""
    truth, _, flux, error = noisy_truth("3d", 50, CHUNK)
    wavelength = gaia.sampling(n_pixels)
    flux = flux[:, np.linspace(0, len(truth["wavelength"]) - 1, n_pixels).astype(int)]
    noise = np.random.default_rng(0).standard_normal((2, *flux.shape), np.float32)
    flux, error = flux + 0.01 * noise[0], error[:, :1] * (1 + 0.1 * noise[1])
    for start in range(0, n, CHUNK):
        ids = 4 * 10**18 + np.arange(start, start + CHUNK)
        yield Spectra(flux, error, wavelength=wavelength, medium="vacuum", ids=ids)


def count(paths):
    return sum(len(chunk) for path in paths for chunk in iter_spectra(path))


def children_time():
    return sum(os.times()[2:4])


def bulk(folder):
    write_spectra(quick := folder / "quick.csv.gz", survey(CHUNK, 2401), CHUNK)
    path = folder / "RvsMeanSpectrum_000000-003111.csv.gz"
    with gzip.open(quick) as source, gzip.open(path, "wb", compresslevel=6) as target:
        shutil.copyfileobj(source, target)
    command = ["gzip", "-dc", path]
    peer = seconds(lambda: subprocess.run(command, stdout=subprocess.DEVNULL), clock=children_time)
    ours = seconds(lambda: count([path]))
    show("Gaia bulk ECSV, 2401 pixels, spectra per CPU-second", f"{CHUNK / ours:,.0f}")
    show("  speed relative to gzip -dc", f"{peer / ours:.2f}", ">= 0.5")


def samples(folder):
    """Return some different files of each kind, so that nothing is gained by meeting one again."""
    from astropy.table import Table

    kinds = {"Gaia CSV": list_files(DATA / "spectra" / "gaia_rvs")}
    for i, star in enumerate(kinds["Gaia CSV"]):
        table = Table.read(star)["wavelength", "flux", "flux_error"].filled(1)
        table.meta["SOURCEID"] = read_spectra(star).ids[0]
        table.write(path := folder / f"{i}.fits")
        kinds.setdefault("Gaia FITS table", []).append(path)
        for kind, form in (
            ("text parted by a blank", "%.7g"),
            ("text in aligned columns", "%12.5f"),
        ):
            np.savetxt(path := folder / f"{i} {kind}", table, form, header="wavelength flux error")
            kinds.setdefault(kind, []).append(path)
    kinds["LAMOST FITS image"] = list_files(DATA / "spectra" / "lamost")
    kinds["LAMOST gzipped FITS table"] = list_files(DATA / "spectra" / "lamost_dr10_files")
    return kinds


def one_star_files(folder, n_files=10_000):
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for kind, sources in samples(folder).items():
            (stars := folder / kind).mkdir()
            for number in range(n_files):
                if number < len(sources):
                    shutil.copy(sources[number], stars / str(number))
                else:
                    os.link(stars / str(number % len(sources)), stars / str(number))
            some = [stars / str(number) for number in range(300)]
            alone = seconds(lambda some=some: count(some)) / len(some)
            list(pool.map(count, [some] * 2))
            start = time.perf_counter()
            files = list_files(stars)
            total = sum(pool.map(count, [files[i : i + 250] for i in range(0, n_files, 250)]))
            rate = total / (time.perf_counter() - start)
            show(f"{kind}, CPU ms a file", f"{1e3 * alone:.2f}")
            show(f"  {n_files:,} files, a second on two processes", f"{rate:,.0f}", ">= 1,000")


def stream(path):
    """Return the spectra per CPU-second, and this process's peak memory in MB."""
    count([path])  # So that the file is in the page cache, and the libraries are loaded.
    start = time.process_time()
    rate = count([path]) / (time.process_time() - start)
    status = Path("/proc/self/status").read_text()
    return rate, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def big_files(folder, n):
    for suffix in ("fits", "h5", "parquet", "npz"):
        write_spectra(path := folder / f"survey.{suffix}", survey(n, 961), n)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rate, memory = pool.submit(stream, path).result()
        what = f"{n:,} x 961 with errors from .{suffix}, per CPU-second"
        show(what, f"{rate:,.0f} in {memory:.0f} MB", ">= 150,000")
        path.unlink()


def main(n=100_000):
    with tempfile.TemporaryDirectory() as name:
        bulk(Path(name))
        one_star_files(Path(name))
        big_files(Path(name), n)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spectra", type=int, default=100_000, help="in the files of many")
    main(parser.parse_args().spectra)
