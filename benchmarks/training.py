"""`train` beside The Cannon, which needs `pip install TheCannon==0.7.3`, and its cost."""

import resource
import runpy
import time
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import softmax

import fauve
from benchmarks.harness import DATA, SHARED, show
from benchmarks.optical import PERCENT, stars
from benchmarks.real_stars import NAMES, columns, triple
from benchmarks.spectra import rate
from fauve.learning.accuracy import scatter
from fauve.spectra.resampling import resampling
from fauve.spectra.sky import TELLURIC_BANDS
from fauve.spectra.wavelengths import SPEED_OF_LIGHT, convert_medium
from scripts.build_grids import developed_on


def at_rest(spectra, velocities):
    """Return the flux and errors as The Cannon needs them, without the telluric bands."""
    wavelength, moved = spectra.wavelength, []
    for flux, error, velocity in zip(spectra.flux, spectra.error, velocities, strict=True):
        good, seen = np.isfinite(flux + error), wavelength * (1 + velocity / SPEED_OF_LIGHT)
        flux, error = (np.interp(wavelength, wavelength[good], a[good]) for a in (flux, error))
        usable = np.interp(seen, wavelength, good, left=0, right=0) > 0.7
        for low, high in TELLURIC_BANDS:
            usable &= (seen < low) | (seen > high)
        flux = np.where(usable, CubicSpline(wavelength, flux)(seen), np.nan)
        moved.append([flux, np.interp(seen, wavelength, error)])
    return np.moveaxis(moved, 1, 0)


def timed_training(spectra, labels):
    start = time.process_time()
    return fauve.train(spectra, labels, threads=1), time.process_time() - start


def beside_the_cannon():
    """Train on half of LAMOST's plates, to 8500 K, and try the rest."""
    spectra, table = stars("lamost_dr10")
    labels, half, cool = columns(table), developed_on(table["plate"]), table["teff"] < 8500
    taught, tried = half & cool, ~half & cool
    # The labels' velocities are wrong for one star in twenty, so The Cannon is given fitted ones.
    velocities = np.nan_to_num(fauve.fit("optical", spectra)["rv"])
    grid = fauve.train(spectra[taught], {name: table[name][taught] for name in (*NAMES, "rv")})
    result = fauve.fit(grid, spectra[tried])

    peer = runpy.run_path(str(SHARED / "tools" / "cannon_peer.py"))
    flux, error = peer["normalise"](*at_rest(spectra, velocities), 50)
    theirs = peer["run_cannon"](
        flux[taught], error[taught], labels[taught], flux[tried], error[tried]
    )
    scatters = []
    for name, (values, errors) in {
        "train": (result.values[:, :3], result.errors[:, :3]),
        "The Cannon": theirs[:2],
    }.items():
        misses = values - labels[tried]
        scatters.append(scatter(misses))
        show(f"{name}, on {taught.sum()} stars, for {tried.sum()}: scatter", triple(scatters[-1]))
        show(f"{name}: coverage", triple(np.mean(np.abs(misses) < errors, axis=0), PERCENT))
    show("Ratio of the scatters", triple(scatters[0] / scatters[1], [".2f"] * 3), "<= 0.55")
    show("train: clean", f"{result.clean.mean():.0%}")
    misses = (result["rv"] - table["rv"][tried])[:, None]
    show("train: scatter of the velocities", f"{scatter(misses)[0]:.1f} km/s")
    last_step = tried.sum() / theirs[3]
    show("The Cannon's last step", f"{last_step:,.0f}/s")
    for name, models in {"optical": "optical", "the trained grid": grid}.items():
        ours = rate(models, spectra[tried])
        show(f"The default fit on {name}", f"{ours:,.0f}/s = {ours / last_step:.1f} x", ">= 2 x")
    return grid


def with_fifteen_labels(n, seed):
    """Return simulated spectra on LAMOST's pixels at S/N 100, with eleven elements varied."""
    rng, like = np.random.default_rng(seed), stars("lamost_dr10")[0][0]
    like = replace(like, flux=np.ones(like.n_pixels), error=None, mask=None)
    points = rng.uniform([4500, 2, -1, 0], [6500, 4.8, 0.3, 0.4], (n, 4))
    labels = dict(zip((*NAMES, "alpha"), points.T, strict=True))
    flux = np.float32(fauve.Fitter("optical-raw").predict(labels, like))

    file = np.load(DATA / "grids" / "optical_responses.npz")
    slopes = np.diff(np.float32(file["difference"][:, :11]), axis=2)[:, :, 0] / np.diff(
        file["steps"][:11]
    )
    axis, offsets = (
        np.log(convert_medium(like.wavelength, "vacuum", "air")),
        rng.normal(0, 0.1, (n, 11)),
    )
    smooth = resampling(np.log(file["wavelength"]), axis, 1.9e-4)
    apart = (points[:, None, :3] - file["parameters"][:, :3]) / [500, 1, 0.7]
    nearness = softmax(-np.sum(apart**2, axis=2), axis=1)
    for j, element in enumerate(file["elements"][:11]):
        flux += np.float32(nearness * offsets[:, [j]]) @ smooth(slopes[:, j])
        labels[f"{element.lower()}_fe"] = offsets[:, j]
    for row, shift in zip(flux, rng.normal(0, 40, n) / SPEED_OF_LIGHT, strict=True):
        known = np.isfinite(row)
        row[known] = resampling(axis[known], axis[known] - shift)(row[None, known])[0]
    flux += rng.standard_normal(flux.shape, np.float32) / 100
    return fauve.Spectra(
        flux, 0.01, wavelength=like.wavelength, medium="vacuum", resolution=1800
    ), labels


def cost_of_a_thousand():
    spectra, table = stars("lamost_dr10")
    seconds = timed_training(spectra[:1000], {name: table[name][:1000] for name in (*NAMES, "rv")})[
        1
    ]
    show("Training on 1,000 of LAMOST's stars", f"{seconds:.0f} s", "< 30 s")


def cost_of_many(n=10_000):
    grid, seconds = timed_training(*with_fifteen_labels(n, 0))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    show(f"Training on {n:,} with 15 labels", f"{seconds:.0f} s, {memory:.1f} GB", "< 600 s, 4 GB")
    for name, stages in grid.calibration.record["accuracy"].items():
        figures = stages["after"]
        show(f"{name}: scatter; coverage", f"{figures['scatter']:.3g}; {figures['coverage']:.0%}")


def main():
    beside_the_cannon()
    cost_of_a_thousand()
    cost_of_many()


if __name__ == "__main__":
    main()
