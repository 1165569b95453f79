"""Real stars made to rotate, glow, pair up and go wrong, by code that owes nothing to fauve's.

A row is wrong if it has no flag and lies over five sigma from a label, with the label's error.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import convolve1d, gaussian_filter1d

import fauve
from benchmarks import optical, real_stars
from benchmarks.harness import show

C = 299_792.458
CA_II = np.array([3933.66, 3968.47, 8498.02, 8542.09, 8662.14])
LABEL_ERRORS = np.array([60, 0.1, 0.06])
SNRS = (20, 50, 100)

# The thresholds were chosen on the other three.
SCORED_FOLDS = 3, 4


class Stars:
    """Spectra at rest on equal steps of ln(wavelength), whose gaps are filled for now."""

    def __init__(self, spectra, labels, fwhm, observed, stated):
        """`fwhm` is their true width in Angstrom, and `stated` what a fit is told at `observed`."""
        given = spectra.wavelength
        self.wavelength = np.geomspace(given[0], given[-1], 2 * len(given))
        self.step = C * np.log(self.wavelength[1] / self.wavelength[0])
        known = np.isfinite(spectra.flux)
        flux = np.array(
            [np.interp(given, given[k], f[k]) for f, k in zip(spectra.flux, known, strict=True)]
        )
        self.flux = CubicSpline(given, flux / np.median(flux, axis=1, keepdims=True), axis=1)(
            self.wavelength
        )
        self.gaps = ~known[:, np.searchsorted(given, observed).clip(max=len(given) - 1)]
        self.labels, self.fwhm, self.observed, self.stated = labels, fwhm, observed, stated
        self.sigma = C * fwhm / 2.3548 / np.median(observed)

    def smoothed(self, sigma, flux=None):
        return gaussian_filter1d(
            self.flux if flux is None else flux, sigma / self.step, mode="nearest"
        )

    def shifted(self, velocity, flux=None):
        spline = CubicSpline(self.wavelength, self.flux if flux is None else flux, axis=1)
        return spline((self.wavelength / (1 + velocity / C)).clip(*self.wavelength[[0, -1]]))

    def rotating(self, vsini):
        x = np.arange(-int(vsini / self.step), int(vsini / self.step) + 1) * self.step / vsini
        profile = 0.8 * np.sqrt(1 - x**2) + 0.3 * np.pi * (1 - x**2)
        return convolve1d(self.flux, profile / profile.sum(), mode="nearest")

    def filled(self, height):
        cores = np.exp(-0.5 * ((self.wavelength - CA_II[:, None]) / 0.5) ** 2).sum(axis=0)
        return self.flux + height * cores * self.smoothed(3000)

    def paired(self, apart, ratio):
        """Give each star the most similar other star as its companion."""
        apart_in_labels = np.linalg.norm(
            (self.labels[:, None] - self.labels) / [200, 0.4, 0.15], axis=2
        )
        other = self.flux[apart_in_labels.argsort(axis=1)[:, 1]]
        return (self.flux + ratio * self.shifted(apart, other)) / (1 + ratio)

    def under_sky(self, height):
        centres = np.random.default_rng(1).uniform(
            *self.wavelength[[0, -1]], len(self.observed) // 60
        )
        return self.flux + height * np.exp(
            -0.5 * ((self.wavelength - centres[:, None]) * 2.3548 / self.fwhm) ** 2
        ).sum(axis=0)

    def observe(self, flux, snr, wider=1.0):
        """Return `Spectra` at the stated resolution, or with lines that are so much wider."""
        sigma = (
            C / 2.3548 / self.stated["resolution"] if "resolution" in self.stated else self.sigma
        )
        if (more := (wider * sigma) ** 2 - self.sigma**2) > 0:
            flux = self.smoothed(more**0.5, flux)
        flux = CubicSpline(self.wavelength, flux, axis=1)(self.observed)
        error = np.abs(gaussian_filter1d(flux, 200, mode="nearest")) / snr
        noisy = flux + error * np.random.default_rng(snr).standard_normal(flux.shape)
        return fauve.Spectra(
            noisy, error, wavelength=self.observed, medium="air", mask=self.gaps, **self.stated
        )


def _one_tiny_error(spectra):
    error = spectra.error.copy()
    error[:, np.abs(spectra.wavelength - 8543.5).argmin()] /= 20
    return replace(spectra, error=error)


def kinds(stars):
    """Return, by name, functions from a S/N to the altered spectra."""
    plain, see = stars.flux, lambda flux, **how: partial(stars.observe, flux, **how)
    return {
        "unaltered": see(plain),
        "T1 rotating at 80 km/s": see(stars.rotating(80)),
        "T1 rotating at 150 km/s": see(stars.rotating(150)),
        "T2 cores filled by 0.10": see(stars.filled(0.10)),
        "T2 cores filled by 0.15": see(stars.filled(0.15)),
        "T3 twins 50 km/s apart": see(stars.paired(50, 1)),
        "T3 a third as bright, 150 km/s": see(stars.paired(150, 1 / 3)),
        "T4 lines 20% wider": see(plain, wider=1.2),
        "T5 sky lines left in": see(stars.under_sky(0.2)),
        "T5 sky lines over-subtracted": see(stars.under_sky(-0.2)),
        "T5 flat sky left in": see(plain + 0.2 * stars.smoothed(3000)),
        "T5 flat sky over-subtracted": see(plain - 0.2 * stars.smoothed(3000)),
        "T8 a galaxy": see(stars.smoothed(180, stars.shifted(300))),
        "T8 at 900 km/s": see(stars.shifted(900)),
        "T8 flux times -1": see(-plain),
        "T9 one tiny error": lambda snr: _one_tiny_error(stars.observe(plain, snr)),
    }


def wrong(result, labels):
    pulls = (result.values[:, :3] - labels) / np.hypot(result.errors[:, :3], LABEL_ERRORS)
    return result.clean & (np.abs(pulls) > 5).any(axis=1)


def tabulate(title, stars, fit, only=""):
    """Print the shares that are wrong and clean for each kind, at each S/N."""
    for name, observe in kinds(stars).items():
        if name.startswith(tuple(only.split(","))):
            results = [fit(observe(snr)) for snr in SNRS]
            shares = [
                (r.clean if name[:2] == "T8" else wrong(r, stars.labels)).mean() for r in results
            ]
            clean = " / ".join(f"{r.clean.mean():.0%}" for r in results)
            show(
                f"{title}, {name}: wrong", " / ".join(f"{s:.1%}" for s in shares), f"clean {clean}"
            )


def near_ca_ii(rows):
    """Return some of the Indo-US stars, as their own instrument saw them."""
    spectra, table, _ = real_stars.indo_us()
    observed = spectra.wavelength[(spectra.wavelength > 8440) & (spectra.wavelength < 8720)]
    return Stars(spectra[rows], real_stars.columns(table)[rows], 1.15, observed, {"fwhm": 1.15})


def window():
    """Return Indo-US stars in the Ca II window, and their fit."""
    folds = real_stars.folds_of()
    rows = real_stars.indo_us()[2] & np.isin(folds, SCORED_FOLDS)
    grids = {fold: real_stars.calibrate_on(folds != fold) for fold in SCORED_FOLDS}
    return near_ca_ii(rows), real_stars.held_out(grids, folds[rows])


def whole():
    """Return whole Indo-US spectra at a resolving power of 1800, and their fit."""
    spectra, table = optical.stars("indo_us_optical")
    labels, folds = real_stars.columns(table), optical.folds_of(table["star"])
    rows = real_stars.is_scored(labels) & np.isin(folds, SCORED_FOLDS)
    observed = 3900 * 10 ** (1e-4 * np.arange(3584))
    stars = Stars(spectra[rows], labels[rows], 1.2, observed, {"resolution": 1800})
    grids = {fold: optical.without_fold(fold) for fold in SCORED_FOLDS}
    return stars, real_stars.held_out(grids, folds[rows])


def metal_poor_dwarfs(title, stars, fit):
    """Print the bias in [M/H] of the dwarfs from -1 to -0.6, and how their errors hold."""
    _, logg, mh = stars.labels.T
    rows = (logg > 3.5) & (mh >= -1) & (mh <= -0.6)
    for snr in SNRS:
        result = fit(stars.observe(stars.flux, snr))
        misses, errors = (result["mh"] - mh)[rows], result["mh_error"][rows]
        figures = f"{np.median(misses):+.2f}; {np.sum(np.abs(misses) < errors)}"
        show(
            f"{title}, T6, {rows.sum()} dwarfs at S/N {snr}: bias; covered; wrong",
            f"{figures}; {wrong(result, stars.labels)[rows].sum()}",
        )


def main():
    for title, prepare in {"Ca II": window, "R = 1800": whole}.items():
        stars, fit = prepare()
        tabulate(f"{title}, {len(stars.labels)} stars", stars, fit)
    metal_poor_dwarfs(title, stars, fit)
    # So few have the Ca II window that those of all the folds are scored.
    folds, rows = real_stars.folds_of(), real_stars.indo_us()[2]
    grids = {fold: real_stars.calibrate_on(folds != fold) for fold in np.unique(folds)}
    metal_poor_dwarfs("Ca II", near_ca_ii(rows), real_stars.held_out(grids, folds[rows]))


if __name__ == "__main__":
    main()
