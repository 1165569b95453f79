"""`fit_gaussians` beside a loop of SciPy's `leastsq`, its coverage, and real images."""

import warnings
from functools import partial

import numpy as np
from astropy.table import Table
from scipy.optimize import leastsq
from scipy.spatial import KDTree

import fauve
from benchmarks.harness import DATA, seconds, show
from fauve.imaging.image import read_image
from fauve.models.gaussian.beam import beam_correlation
from fauve.models.gaussian.shapes import gaussian, lecture_shape, pixel_grid


def sources(n, size, snr, sigmas=None, seed=0):
    """Return (n, 7) parameters with axes, the same in the lecture's form, and the clean stamps."""
    rng = np.random.default_rng(seed)
    major = size / 7.5 * rng.uniform(0.9, 1.2, n)
    shape = major, major * rng.uniform(0.6, 0.8, n), rng.uniform(-1, 1, n)
    if sigmas:
        shape = *np.sort(rng.uniform(*sigmas, (2, n)), axis=0)[::-1], shape[2]
    centre = (size - 1) / 2 + rng.uniform(-1, 1, (2, n))
    axes = np.column_stack([np.full(n, snr), *centre, *shape, np.full(n, 3.0)])
    lecture = axes.copy()
    lecture[:, 3:6] = np.transpose(lecture_shape(*shape))
    return axes, lecture, gaussian(pixel_grid((size, size)), *lecture.T[:, :, None, None])


def plain_loop(stamps, starts):
    """Fit the axes and the angle, with an analytic Jacobian, and keep the covariance as we do."""
    xs, ys = pixel_grid(stamps.shape[1:]).reshape(2, -1)

    def parts(p):
        cos, sin, dx, dy = np.cos(p[5]), np.sin(p[5]), xs - p[1], ys - p[2]
        u, v = (dx * cos + dy * sin) / p[3], (dy * cos - dx * sin) / p[4]
        return cos, sin, u, v, np.exp(-0.5 * (u**2 + v**2))

    def residuals(p, data):
        return p[0] * parts(p)[-1] + p[6] - data

    def jacobian(p, data):
        cos, sin, u, v, bell = parts(p)
        along, across = p[0] * bell * u / p[3], p[0] * bell * v / p[4]
        place = along * cos - across * sin, along * sin + across * cos
        shape = along * u, across * v, across * u * p[3] - along * v * p[4]
        return np.column_stack([bell, *place, *shape, np.ones_like(bell)])

    fits = zip(stamps.reshape(len(stamps), -1), starts, strict=True)
    return np.array([leastsq(residuals, p, (y,), jacobian, full_output=True)[0] for y, p in fits])


def tuned_loop(stamps, starts):
    """Give SciPy every help: the lecture's form, a Jacobian in its own layout, no covariance."""
    xy = pixel_grid(stamps.shape[1:]).reshape(2, -1)
    ones = np.ones(xy.shape[1])

    def residuals(p, data):
        return gaussian(xy, *p) - data

    def jacobian(p, data):
        u, v = (xy[0] - p[1]) / p[3], (xy[1] - p[2]) / p[4]
        bell = np.exp(-u * u / 2 - p[5] * u * v - v * v / 2)
        height = p[0] * bell
        dx, dy = height * (u + p[5] * v) / p[3], height * (v + p[5] * u) / p[4]
        return np.array([bell, dx, dy, dx * u, dy * v, -height * u * v, ones])

    fits = zip(stamps.reshape(len(stamps), -1), starts, strict=True)
    return np.array(
        [leastsq(residuals, p, (data,), jacobian, col_deriv=True)[0] for data, p in fits]
    )


def speed(size, n, snr, target, sigmas=None):
    axes, lecture, clean = sources(n, size, snr, sigmas)
    stamps, few = clean + np.random.default_rng(1).standard_normal(clean.shape), n // 50
    what = f"{size} x {size} at S/N {snr}"
    ours = n / seconds(lambda: fauve.fit_gaussians(stamps, error=1.0, threads=1), 9)
    show(f"{what}: fits a second", f"{ours:,.0f}")
    for loop, truth, form in ((plain_loop, axes, "axes"), (tuned_loop, lecture, "lecture")):
        # SciPy's starting values cost it nothing, and are within 10% and half a pixel.
        starts = truth[:few] * [1.1, 1, 1, 1.1, 0.9, 0, 1] + [0, 0.3, -0.3, 0, 0, 0, 0]
        fit = partial(loop, stamps[:few], starts)
        theirs = few / seconds(fit, 9)
        peer = f"{what}: times leastsq's {loop.__name__.replace('_', ' ')} ({theirs:,.0f})"
        show(peer, f"{ours / theirs:.0f}", f"at least {target}")
        found = fauve.fit_gaussians(stamps[:few], error=1.0, form=form)
        gap = (np.abs(found.values - fit()) / found.errors)[:, :3]
        show("  the largest difference in an amplitude or a position", f"{gap.max():.3f} sigma")


def coverage(noise, snr, n=10_000):
    """Return the coverage of the lecture's parameters and the flux, for 21 x 21 stamps."""
    _, truth, clean = sources(n, 21, snr)
    rng = np.random.default_rng(2)
    if noise == "poisson":
        # The peak's own counts are part of its noise.
        background = 20
        truth[:, 0], truth[:, 6] = (
            (snr**2 + np.sqrt(snr**4 + 4 * snr**2 * background)) / 2,
            background,
        )
        stamps = rng.poisson((clean - 3) * truth[0, 0] / snr + background)
        result = fauve.fit_gaussians(stamps, noise="poisson", form="lecture")
    elif noise == "white":
        result = fauve.fit_gaussians(clean + rng.standard_normal(clean.shape), 1.0, form="lecture")
    else:
        stamps = clean + beam_correlation(4, noise).draw(rng, n, clean.shape[1:])
        result = fauve.fit_gaussians(stamps, 1.0, beam=4, beam_noise=noise, form="lecture")
    flux = 2 * np.pi * truth[:, 0] * truth[:, 3] * truth[:, 4] / np.sqrt(1 - truth[:, 5] ** 2)
    covered = np.abs(result.values - truth) < result.errors
    return np.r_[
        covered.mean(axis=0), np.mean(np.abs(result["flux"] - flux) < result["flux_error"])
    ]


def _aegean(folder):
    table = Table.read(folder / "1904_comp.fits")
    wcs = read_image(folder / "1904-66_SIN.fits").wcs
    return np.transpose(wcs.world_to_pixel_values(table["ra"], table["dec"])), table["peak_flux"]


def _pybdsf(folder):
    table = Table.read(folder / "gaul.fits")
    table = table[table["Wave_id"] == 0]
    return np.transpose([table["Xposn"], table["Yposn"]]), table["Peak_flux"]


def _sextractor(folder):
    places = np.loadtxt(folder / "image.cat", usecols=(3, 4)) - 1
    return places, np.full(len(places), np.nan)


CATALOGUED = {
    "parkes": ("1904-66_SIN.fits", _aegean),
    "wsrt": ("ch0_I.fits", _pybdsf),
    "ntt": ("image.fits", _sextractor),
}


def agreement(images, name):
    """Return the share of a catalogue's isolated sources found, their offsets and peak ratios."""
    file, read_catalogue = CATALOGUED[name]
    with warnings.catch_warnings(action="ignore"):
        places, peaks = read_catalogue(images / name)
    isolated = KDTree(places).query(places, 2)[0][:, 1] > 8
    result = fauve.fit_sources(images / name / file)
    offsets, nearest = KDTree(result.values[:, 1:3]).query(places[isolated])
    ratios, found = result["amplitude"][nearest] / np.array(peaks)[isolated], offsets < 2
    return found.mean(), offsets[found], ratios[found]


def main():
    speed(15, 20_000, 20, 110, (1.2, 2.3))
    speed(15, 20_000, 10, 110, (1.2, 2.3))
    speed(64, 2_000, 20, 30)
    for noise in ("white", "beam", "smoothed", "poisson"):
        for snr in (10, 20):
            covered = coverage(noise, snr)
            measured = f"{covered.min():.3f} to {covered.max():.3f}"
            show(f"coverage in {noise} noise at S/N {snr}", measured, "0.65 to 0.71")
    for name in CATALOGUED:
        found, offsets, peaks = agreement(DATA / "images", name)
        what = f"{name}, {len(offsets)} isolated sources ({found:.0%} of its catalogue's)"
        show(f"{what}: offset", f"{np.median(offsets):.3f} pixel", "median under 0.15")
        if np.isfinite(peaks).all():
            gaps = np.abs(peaks - 1)
            show(f"{what}: peaks", f"{np.median(gaps):.1%}, at most {gaps.max():.0%}", "within 10%")


if __name__ == "__main__":
    main()
