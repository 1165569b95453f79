"""Simulated observations of the truth sets, made without fauve's own smoothing or shifting."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

import fauve
from benchmarks.harness import DATA

LIGHT = 299_792.458
GAIA_LAGS = [0.78, 0.40, 0.13, 0.03]


def gaia_like_noise(rng, shape):
    """Draw unit noise with Gaia's correlation, through the Cholesky factor of its covariance."""
    lags = np.abs(np.subtract.outer(*[np.arange(shape[1])] * 2))
    covariance = np.r_[1 + 1e-3, GAIA_LAGS, 0][lags.clip(0, len(GAIA_LAGS) + 1)]
    return rng.standard_normal(shape, np.float32) @ np.linalg.cholesky(covariance).T.astype("f4")


def at_rest(name, snr, draws, kind="white", seed=0):
    """Return (spectra, truth) with "white", "tilted", "uneven", "photon" or "correlated" noise."""
    rng, truth = np.random.default_rng(seed), np.load(DATA / "spectra" / f"truth_{name}.npz")
    flux = np.tile(truth["flux"], (draws, 1))
    error = np.full(flux.shape, 1 / snr, np.float32)
    if kind == "tilted":
        x = np.linspace(-1, 1, flux.shape[1], dtype=np.float32)
        terms = rng.uniform(-0.15, 0.15, (3, len(flux), 1)).astype(np.float32)
        flux *= 1 + x * (terms[0] + x * (terms[1] + x * terms[2]))
    elif kind == "uneven":
        error *= 10 ** rng.uniform(-0.5, 0.5, flux.shape).astype(np.float32)
    elif kind == "photon":
        error *= np.sqrt(flux)
    correlated = kind == "correlated"
    noise = (
        gaia_like_noise(rng, flux.shape) if correlated else rng.standard_normal(flux.shape, "f4")
    )
    spectra = fauve.Spectra(
        flux + error * noise,
        error,
        wavelength=truth["wavelength"],
        medium="air",
        resolution=11500,
        correlation=GAIA_LAGS if correlated else None,
    )
    return spectra, np.tile(truth["parameters"], (draws, 1))


def in_motion(snr, draws, rotating=False, own_wavelengths=False, seed=0):
    """Return (spectra, truth) at up to 400 km/s, on a tilt, with three cosmic rays each."""
    rng, truth = np.random.default_rng(seed), dict(np.load(DATA / "spectra" / "truth_3d.npz"))
    sharp, pixels = np.log(truth["unsmoothed_wavelength"]), truth["wavelength"]
    fine = np.arange(sharp[0], sharp[-1], 1 / LIGHT)
    flux, wavelength, parameters = [], [], []
    for star, model in zip(truth["parameters"], truth["unsmoothed_flux"], strict=True):
        model, vsini = CubicSpline(sharp, model)(fine), rng.uniform(20, 100, int(rotating))
        if rotating:
            disc = np.clip(1 - (np.arange(-101, 102) / vsini) ** 2, 0, None)
            profile = 0.8 * np.sqrt(disc) + 0.3 * np.pi * disc
            model = np.convolve(np.pad(model, 101, "edge"), profile / profile.sum(), "valid")
        seen = CubicSpline(fine, gaussian_filter1d(model, LIGHT / 11500 / 2.35482, mode="nearest"))
        velocity = rng.uniform(-400, 400, (draws, 1))
        wavelength.append(pixels + own_wavelengths * rng.uniform(-1, 1, (draws, 1)))
        tilt = 1 + rng.uniform(-0.2, 0.2, (draws, 1)) * np.linspace(-1, 1, len(pixels))
        flux.append(seen(np.log(wavelength[-1] / (1 + velocity / LIGHT))) * tilt)
        parameters += [[*star, v, *vsini] for v in velocity[:, 0]]
    flux = np.vstack(flux).astype(np.float32)
    flux += rng.standard_normal(flux.shape, np.float32) / snr
    hit = np.arange(len(flux))[:, None], rng.integers(0, len(pixels), (len(flux), 3))
    flux[hit] += rng.uniform(10, 100, hit[1].shape) / snr
    spectra = fauve.Spectra(
        flux,
        np.full(flux.shape, 1 / snr, np.float32),
        wavelength=np.vstack(wavelength) if own_wavelengths else pixels,
        medium="air",
        resolution=11500,
    )
    return spectra, np.array(parameters)


def coverage(result, truth):
    """Return the share of all rows within one sigma, and of unflagged rows beyond five."""
    m = truth.shape[1]
    pulls = np.abs(result.values[:, :m] - truth) / result.errors[:, :m]
    return (pulls < 1).mean(axis=0), (pulls[result.flags == 0] > 5).any(axis=1).mean()
