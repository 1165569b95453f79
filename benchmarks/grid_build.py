"""The time and the memory that `fauve grid build` takes for 100,000 models of 8,000 pixels."""

import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from astropy.io import fits

from benchmarks.harness import show
from fauve import read_grid

N_PIXELS = 8000


def write_models(folder, shape):
    """Write a FITS file for each node: the bundled models, with their wavelengths in the header."""
    source = read_grid("rvs-raw")
    axes = [np.linspace(*ends, size) for ends, size in zip(source.bounds.T, shape, strict=True)]
    wavelength = np.linspace(*source.wavelength[[0, -1]], N_PIXELS)
    hdu = fits.PrimaryHDU(np.zeros(N_PIXELS, ">f4"))
    hdu.header.update(CTYPE1="AWAV", CRVAL1=wavelength[0], CDELT1=wavelength[1] - wavelength[0])
    header = hdu.header.tostring().encode()
    for teff, logg in product(*axes[:2]):
        points = np.array([(teff, logg, *rest) for rest in product(*axes[2:])])
        for point, flux in zip(points, source.interpolate(points), strict=True):
            data = np.interp(wavelength, source.wavelength, flux).astype(">f4").tobytes()
            name = "t{:.1f}g{:.3f}m{:.3f}a{:.3f}.fits".format(*point)
            (folder / name).write_bytes(header + data + bytes(-len(data) % 2880))


def build(folder, output, *options):
    """Return the CPU seconds and the peak memory in GB of the command."""
    command = [sys.executable, "-m", "fauve", "grid", "build", folder, "-o", output, "--overwrite"]
    command += ["--pattern", "t{teff}g{logg}m{mh}a{alpha}.fits", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("the build failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def main(shape=(25, 20, 20, 10)):
    with tempfile.TemporaryDirectory() as name:
        (models := Path(name) / "models").mkdir()
        write_models(models, shape)
        cpu, memory = build(models, output := Path(name) / "grid.h5")
        grid = read_grid(output)
        size = f"{len(grid):,} models of {grid.n_pixels:,} pixels"
        show(f"grid build, {size}: peak memory", f"{memory:.2f} GB", "< 4 GB")
        show("  models per CPU-second", f"{len(grid) / cpu:,.0f}")
        show("  size of the grid's file", f"{output.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
