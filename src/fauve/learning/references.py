"""Put the reference spectra at rest, on common pixels and at one resolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.models.spectrum.preparing.prepared import WIDE
from fauve.models.spectrum.settings import ModelSettings
from fauve.spectra import Spectra
from fauve.spectra.instrument import as_instrument
from fauve.spectra.resampling import Resampling, find_gaps, resampling
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, convert_medium

_FEWEST_PIXELS = 10

_PIXELS_PER_FWHM = 2.8

# Spectra that state no resolution are taken to be sampled as most instruments' are.
_UNSTATED_FWHM = 2.5

# The pixels reach as far as this share of one instrument's spectra does.
_LEAST_COVERAGE = 0.5

# Nearly all the references are at least as sharp as the common resolution, and are smoothed to it.
_COARSEST = 90

# A pixel is dropped if it takes more than this share of its value from ones that are missing.
_MOST_MISSING = 0.1

_SAMPLE = 200
_PROFILE_KNOTS = 65


class Pixels(NamedTuple):
    """p pixels that are even in ln(wavelength), and the line width on each, as a sigma in that."""

    axis: Array
    width: Array
    medium: str | None

    @property
    def step(self) -> float:
        return float(self.axis[1] - self.axis[0])

    def of(self, spectra: Spectra) -> Array:
        """Return the (n, pixels) ln(wavelength) of some spectra, in this medium."""
        return _axes(spectra, self.medium)


def _axes(spectra: Spectra, medium: str | None) -> Array:
    axes = np.log(convert_medium(spectra.wavelength, spectra.medium, medium))
    return np.broadcast_to(axes, spectra.flux.shape)


def _sample(spectra: Spectra) -> Spectra:
    return spectra[:: -(-len(spectra) // _SAMPLE)]


def _usable(spectra: Spectra) -> Array:
    usable = np.isfinite(spectra.flux) & np.isfinite(spectra.wavelength)
    if spectra.error is not None:
        usable &= np.isfinite(spectra.error) & (spectra.error > 0)
    return usable if spectra.mask is None else usable & ~spectra.mask


def covered_span(sets: Sequence[Spectra], medium: str | None) -> tuple[float, float]:
    """Return the range of ln(wavelength) that most spectra of some instrument reach."""
    lows, highs = [], []
    for sample in map(_sample, sets):
        axes = np.ma.masked_where(~_usable(sample), _axes(sample, medium))
        if axes.count():
            lows.append(np.quantile(axes.min(axis=1).compressed(), _LEAST_COVERAGE))
            highs.append(np.quantile(axes.max(axis=1).compressed(), 1 - _LEAST_COVERAGE))
    if not lows:
        raise FauveError("the reference spectra have no usable pixels; check their errors and mask")
    return min(lows), max(highs)


def line_widths(spectra: Spectra, medium: str | None, at: Array, percentile: float) -> Array:
    """Return a percentile of the spectra's line widths, at some ln(wavelength)s."""
    sample, profiles = _sample(spectra), []
    axes = _axes(sample, medium)
    for axis, stated in zip(axes, np.broadcast_to(sample.line_width(), axes.shape), strict=True):
        width = np.where(np.isnan(stated), _step(axis) * _UNSTATED_FWHM / FWHM_PER_SIGMA, stated)
        known = np.flatnonzero(np.isfinite(axis + width))
        if len(known := known[np.argsort(axis[known])]):
            profiles.append(np.interp(at, axis[known], width[known]))
    return np.percentile(profiles, percentile, axis=0)


def _step(axes: Array) -> float:
    return float(np.ma.median(np.ma.masked_invalid(np.abs(np.diff(axes)))))


def choose_pixels(
    spectra: Spectra,
    medium: str | None,
    span: tuple[float, float],
    least_width: tuple[Array, Array],
    sharpness: float = 1.0,
) -> Pixels:
    """Return pixels for the spectra's resolution, or for (axis, width) where that is coarser."""
    if span[1] <= span[0]:
        raise FauveError("the reference spectra lie outside the grid's wavelengths; check its unit")
    knots = np.linspace(*span, _PROFILE_KNOTS)
    profile = line_widths(spectra, medium, knots, _COARSEST) / sharpness
    profile = np.maximum(profile, np.interp(knots, *least_width))
    finest = profile.min() * FWHM_PER_SIGMA
    step = max(finest / _PIXELS_PER_FWHM, min(_step(_axes(_sample(spectra), medium)), finest / 2))
    axis = np.linspace(*span, max(round((span[1] - span[0]) / step), _FEWEST_PIXELS) + 1)
    return Pixels(axis, np.interp(axis, knots, profile), medium)


@dataclass(frozen=True, eq=False)
class References:
    """n spectra on p common pixels.

    Attributes:
        flux: (n, p) in units of each spectrum's median, with NaN where nothing was measured.
        units: (n,) those medians.
        noise: (n, p) its variance, or 0 where none was stated.
        shifts: (n,) from the rest frame to the observed one, in pixels.
    """

    flux: Array
    units: Array
    noise: Array
    shifts: Array


def to_rest(
    sets: Sequence[Spectra], shifts: Sequence[Array], pixels: Pixels, settings: ModelSettings
) -> References:
    """Move each set of spectra by its (n, arms) shifts in ln(wavelength), and merge their arms."""
    shape = sum(map(len, sets)), len(pixels.axis)
    flux, noise = np.empty(shape, np.float32), np.empty(shape, np.float32)
    units = np.ones(len(flux))
    stars = (
        (s[i], row) for s, rows in zip(sets, shifts, strict=True) for i, row in enumerate(rows)
    )
    for i, (star, star_shifts) in enumerate(stars):
        usable = _usable(star)
        for excluded in _left_out(star, pixels, settings):
            low, high = _in_medium(*excluded, star.medium)
            usable &= (star.wavelength < low) | (star.wavelength > high)
        star = replace(star, flux=np.where(usable, star.flux, np.nan))
        arms = [_moved(star.arm(a), shift, pixels) for a, shift in enumerate(star_shifts)]
        merged = _merged(arms)
        if (measured := np.isfinite(merged[0])).any():
            units[i] = np.median(np.abs(merged[0, measured])) or 1
        flux[i], noise[i] = merged[0] / units[i], np.nan_to_num(merged[1]) / units[i] ** 2
    return References(flux, units, noise, np.concatenate([s[:, 0] for s in shifts]) / pixels.step)


@lru_cache
def _in_medium(low: float, high: float, own: str | None, medium: str | None) -> Array:
    return convert_medium(np.array([low, high]), own, medium)


def _left_out(
    star: Spectra, pixels: Pixels, settings: ModelSettings
) -> list[tuple[float, float, str | None]]:
    """Return the observed ranges that a fit would leave out, each with its medium."""
    sky = as_instrument(star.instrument).sky
    wide = settings.continuum == "spline" or (
        settings.continuum == "auto" and np.ptp(pixels.axis) > WIDE
    )
    opaque = sky.opaque if sky and wide else ()
    return [*settings.excluded, *((low, high, "air") for low, high in opaque)]


def _moved(arm: Spectra, shift: float, pixels: Pixels) -> Array:
    """Return one arm's (2, p) flux and variance, with NaN beside any pixel that has no value."""
    rest = pixels.of(arm)[0] - shift
    real = np.flatnonzero(np.isfinite(rest))
    real = real[np.diff(rest[real], prepend=-np.inf) > 0]
    errors = 0.0 if arm.error is None else arm.error
    flux, error, width = (
        a[0, real] for a in np.broadcast_arrays(arm.flux, errors, arm.line_width())
    )
    rest, good = rest[real], np.isfinite(flux)
    if np.count_nonzero(good) < 2:
        return np.full((2, len(pixels.axis)), np.nan)
    kernel = np.sqrt(np.fmax(pixels.width**2 - np.interp(pixels.axis, rest, width) ** 2, 0))
    plan = resampling(rest, pixels.axis, kernel)
    # Fluxes of 1e-17 would have variances too small for float32.
    unit = float(np.median(np.abs(flux[good]))) or 1
    flux, error = (np.interp(rest, rest[good], a[good] / unit)[None] for a in (flux, error))
    variance = Resampling(plan.first, plan.taps**2)(error**2)
    unsound = Resampling(plan.first, np.abs(plan.taps))(~good[None]) > _MOST_MISSING
    runs = np.concatenate([rest[:1], rest[(find_gaps(rest)[:, None] + [0, 1]).ravel()], rest[-1:]])
    unsound |= np.searchsorted(runs, pixels.axis) % 2 == 0
    return np.where(unsound, np.nan, np.vstack([plan(flux), variance])) * [[unit], [unit**2]]


def _merged(arms: Sequence[Array]) -> Array:
    """Average the arms, each scaled to match those before it where they overlap."""
    merged = np.full_like(arms[0], np.nan)
    for arm in arms:
        both = np.isfinite(merged[0] + arm[0])
        if both.sum() >= _FEWEST_PIXELS and (level := np.median(arm[0, both])) > 0:
            factor = np.median(merged[0, both]) / level
            arm = arm * [[factor], [factor**2]]
        total = merged[1] + arm[1]
        share = np.divide(merged[1], total, out=np.full_like(total, 0.5), where=total > 0)
        mean = merged[0] + share * (arm[0] - merged[0]), share * arm[1]
        merged = np.where(both, mean, np.where(np.isnan(merged), arm, merged))
    return merged
