"""Maximum likelihood on spectra beside FERRE, on one thread and with covariances."""

import time
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

import fauve
from benchmarks.harness import DATA, ferre_rate, seconds, show
from benchmarks.observing import GAIA_LAGS, at_rest, gaia_like_noise, in_motion

PLAIN = {"continuum": None, "rv": False, "robust": False}


def rate(grid, spectra, threads=1, **settings):
    fitter = fauve.Fitter(grid, threads=threads, **settings)
    clock = time.process_time if threads == 1 else time.perf_counter
    return len(spectra) / seconds(lambda: fitter.fit(spectra), repeats=5, clock=clock)


def beside(what, ours, theirs, target=""):
    show(what, f"{ours:,.0f}/s = {ours / theirs:.0f} x", target and f">= {target} x")


def gaia_like(n):
    """Return the starter truths on Gaia's 2401 pixels, with its noise, at S/N 50."""
    truth, rng = np.load(DATA / "spectra" / "truth_starter.npz"), np.random.default_rng(0)
    wavelength = np.linspace(8460, 8700, 2401)
    flux = CubicSpline(truth["wavelength"], truth["flux"], axis=1)(wavelength)[np.arange(n) % 200]
    flux = (flux + 0.02 * gaia_like_noise(rng, flux.shape)).astype(np.float32)
    instrument = {"medium": "air", "resolution": 11500, "correlation": GAIA_LAGS}
    return fauve.Spectra(flux, np.full_like(flux, 0.02), wavelength=wavelength, **instrument)


def finer(grid):
    """Return the grid with every step halved, which makes seven to eight times the nodes."""
    axes = [np.linspace(axis[0], axis[-1], 2 * len(axis)) for axis in grid.layout.axes]
    nodes = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    pixels = {"wavelength": grid.wavelength, "medium": "air", "resolution": 11500}
    return fauve.Grid(nodes, grid.interpolate(nodes), names=grid.names, **pixels)


def main():
    grids = {name: fauve.read_grid(DATA / "grids" / f"rvs_{name}.npz") for name in ("4d", "3d")}
    for name, grid in grids.items():
        show(f"FERRE at its fastest, rvs_{name}", f"{ferre_rate(name):,.0f}/s")
        spectra = at_rest(name, 50, 200)[0]
        plain = rate(grid, spectra, **PLAIN)
        beside(f"Plain fit, rvs_{name}", plain, ferre_rate(name), 100)
    for kind in ("photon", "uneven", "correlated"):
        beside(
            f"  with {kind} noise",
            rate(grid, at_rest("3d", 50, 100, kind)[0], **PLAIN),
            ferre_rate("3d"),
        )
    show("  on two threads", f"{rate(grid, spectra, 2, **PLAIN) / plain:.2f} x one", ">= 1.7 x")
    show(
        "  with eight times the nodes",
        f"{plain / rate(finer(grid), spectra, **PLAIN):.2f} x the time",
        "< 2 x",
    )

    ferre = ferre_rate("3d", "WITH_CONTINUUM", 1000)
    show("FERRE with a cubic continuum, rvs_3d", f"{ferre:,.0f}/s")
    beside(
        "Cubic continuum",
        rate(grid, at_rest("3d", 50, 100, "tilted")[0], **PLAIN | {"continuum": 3}),
        ferre,
        150,
    )
    spectra = in_motion(50, 50)[0]
    default = rate(grid, spectra)
    beside("The default fit", default, ferre, 50)
    show("  on two threads", f"{rate(grid, spectra, 2) / default:.2f} x one", ">= 1.7 x")
    own = in_motion(50, 50, own_wavelengths=True)[0]
    show("  with their own wavelengths", f"{default / rate(grid, own):.2f} x the time", "< 2 x")
    beside("  with a known line width", rate(grid, spectra, vsini=False), ferre)
    beside("  with no errors given", rate(grid, replace(spectra, error=None)), ferre)
    beside("  with rotation", rate(grid, in_motion(50, 20, rotating=True)[0], vsini=True), ferre)
    beside("Default fit of Gaia-like spectra, calibrated", rate("rvs", gaia_like(4000)), ferre, 45)
    beside("  by MATISSE", rate("rvs", gaia_like(2000), method="matisse"), ferre, 90)
    real = fauve.read_spectra(DATA / "spectra" / "gaia_rvs")[np.arange(4000) % 5]
    beside("  of the five real ones, repeated", rate("rvs", real), ferre)


if __name__ == "__main__":
    main()
