"""Each feature on a small input and a large one, through Python and through the command.

    python -m benchmarks.features [NAME ...]

Times are CPU seconds on one thread, from file to file, and the command's has its start-up.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.table import Table

import fauve
from benchmarks.harness import DATA, seconds, show
from benchmarks.optical import stars
from benchmarks.projection import drawn_from
from benchmarks.survey import command
from benchmarks.sweep import make_grid

COOL = {"teff": (4300, 6500), "logg": (2, 4.7), "mh": (-1, 0.3), "alpha": (0, 0.2), "rv": (-90, 90)}
PAIRS = COOL | {"teff_b": (4300, 5500), "logg_b": 4.5, "rv_b": (-90, 90), "light_ratio": (0.2, 1)}


def lamost(n):
    spectra, table = stars("lamost_dr10")
    rows = np.flatnonzero(table["teff"] < 8500)[:n]
    labels = {name: table[name][rows] for name in ("teff", "logg", "mh")}
    return spectra[rows], {"id": spectra.ids[rows], **labels}


def like_gaia(n, kinds=COOL):
    return fauve.simulate("rvs", n, stars=kinds, snr=(20, 200))


def scattered(n):
    lattice = fauve.read_grid(DATA / "grids" / "rvs_4d.npz")
    grid = drawn_from(lattice, np.random.default_rng(0).uniform(*lattice.bounds, (5000, 4)))
    return grid, fauve.simulate(lattice, n, stars={"rv": (-90, 90)})


def trained(n):
    return fauve.train(*lamost(300)), lamost(n)[0]


def echelle(n):
    """Return spectra of 200,000 pixels at R = 100,000, which `optical` meets by smoothing them."""
    wavelength = np.geomspace(3900, 6900, 200_000)
    like = fauve.Spectra(np.ones(200_000), wavelength=wavelength, medium="air", resolution=2500)
    spectra = fauve.simulate("optical", n, stars=COOL, like=like, snr=30)
    return "auto", replace(spectra, resolution=100_000)


def wide_grid(n):
    """Return a grid that itself has 200,000 pixels, and its spectra."""
    arguments, settings = make_grid(200_000, 2)
    settings["wavelength"], settings["resolution"] = np.geomspace(3900, 6900, 200_000), 100_000
    grid = fauve.Grid(*arguments, **settings)
    return grid, fauve.simulate(grid, n, stars={"rv": (-90, 90)})


FITS = {
    "gaia": ((10, 20_000), lambda n: ("auto", like_gaia(n)), {}),
    "lamost": ((10, 1300), lambda n: ("auto", lamost(n)[0]), {}),
    "scattered": ((10, 10_000), scattered, {}),
    "trained": ((10, 1300), trained, {}),
    "elements": ((10, 5000), lambda n: ("auto", like_gaia(n)), {"elements": True}),
    "binaries": ((10, 2000), lambda n: ("auto", like_gaia(n, PAIRS)), {"binary": True}),
    "echelle": ((1, 100), echelle, {}),
    "wide-grid": ((1, 100), wide_grid, {}),
}
LESSONS = {"train": ((40, 1000), []), "calibrate": ((40, 300), ["optical-raw"])}


def report(what, n, work, words):
    ours, (_, whole, peak) = seconds(work, 1), command(*words, "--threads=1", "--overwrite")
    show(
        f"{what}, {n:,} spectra: Python, command", f"{ours:.2f} s, {whole:.2f} s", f"{peak:.0f} MB"
    )


def fit(name, n, folder):
    _, prepare, settings = FITS[name]
    (grid, spectra), path, output = prepare(n), folder / "spectra.h5", folder / "stars.fits"
    fauve.write_spectra(path, replace(spectra, columns={}), overwrite=True)
    if not isinstance(grid, str):
        grid.write(folder / "grid.h5", overwrite=True)
        grid = folder / "grid.h5"

    def work():
        fauve.fit(grid, path, threads=1, **settings).write(output, overwrite=True)

    options = [f"--{key}" + "=all" * (key == "elements") for key in settings]
    report(name, n, work, ["fit", path, "--grid", grid, "-o", output, *options])


def learn(name, n, folder):
    (spectra, labels), models, output = lamost(n), LESSONS[name][1], folder / "learnt.h5"
    fauve.write_spectra(path := folder / "spectra.h5", spectra, overwrite=True)
    Table(labels).write(table := folder / "labels.csv", overwrite=True)

    def work():
        getattr(fauve, name)(*models, path, table, threads=1).write(output, overwrite=True)

    options = [f"--grid={grid}" for grid in models]
    report(name, n, work, [name, path, "--labels", table, "-o", output, *options])


def main(names=()):
    with tempfile.TemporaryDirectory() as folder:
        for name in names or [*FITS, *LESSONS]:
            for n in (FITS | LESSONS)[name][0]:
                (fit if name in FITS else learn)(name, n, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
