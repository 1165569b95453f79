"""Sort spectra by the instrument that the grid must be prepared for.

A spectrum's `Setup` depends on that spectrum alone. Its range and its own resolution are rounded
outwards to fixed ladders, so that the spectra of one survey share a few prepared grids.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fauve.grid import Grid
from fauve.kernels.jit import Array, padded
from fauve.models.spectrum.options import Options
from fauve.spectra import Spectra
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, SPEED_OF_LIGHT, convert_medium, line_width

SHARPER = 1.02
"""Data that are sharper than the models by less than this count as equally sharp."""

# Smoothed data keep one pixel for this many sigmas of the kernel, and two for each FWHM at least.
_SIGMAS_PER_PIXEL = 1.4

# Across this many km/s, a fixed FWHM changes by 1% as a share of the wavelength.
_WIDE_VELOCITIES = 3000.0

_RUNGS_PER_OCTAVE = 8
_PROFILE_KNOTS = 65


@dataclass(frozen=True)
class Setup:
    """One arm of an instrument, as far as the prepared grid depends on it.

    Attributes:
        medium: of the wavelengths.
        span: the observed range in ln(wavelength).
        profile: knots of ln(line width) against ln(wavelength), or none for the grid's own.
        pixels: the bytes of the data's wavelengths, where the models go straight onto them.
    """

    medium: str | None
    span: tuple[float, float]
    profile: tuple[tuple[float, float], ...]
    pixels: bytes | None


class Window(NamedTuple):
    """The part of one arm that a group of spectra has in common with the grid.

    Attributes:
        arm: the arm's number.
        first: (n,) or (1,), the first pixel of each spectrum that is taken.
        width: how many pixels are taken.
        stride: 0 for data that are fitted as they are. Otherwise the data are smoothed to the
            models' resolution, and one pixel in `stride` is kept.
    """

    arm: int
    setup: Setup
    first: Array
    width: int
    stride: int


def grid_axis(grid: Grid, medium: str | None) -> Array:
    """Return ln(wavelength) of the grid's pixels in a medium. Plain vectors count their pixels."""
    if grid.wavelength is None:
        return np.log(1.0 + np.arange(grid.n_pixels))
    return np.log(convert_medium(grid.wavelength, grid.medium, medium))


def grid_span(grid: Grid, medium: str | None) -> tuple[float, float]:
    """Return the range of ln(wavelength) in which the grid, and any calibration, holds."""
    low, high = grid_axis(grid, medium)[[0, -1]]
    if grid.calibration is not None:
        ends = np.log(convert_medium(grid.calibration.wavelength[[0, -1]], grid.medium, medium))
        low, high = max(low, ends[0]), min(high, ends[1])
    return low, high


def sharpest_width(grid: Grid, medium: str | None, at: Array) -> Array:
    """Return the line width of the sharpest data that the grid can meet, at ln(wavelength)s."""
    if grid.wavelength is None:
        return np.zeros_like(at)
    width = np.interp(at, grid_axis(grid, medium), grid.line_width())
    if (calibration := grid.calibration) is None:
        return width
    axis = np.log(convert_medium(calibration.wavelength, grid.medium, medium))
    return np.maximum(width, np.interp(at, axis, calibration.line_width))


def doppler(velocity: Array | float) -> Array:
    """Return the shift in ln(wavelength) for km/s, where observed = rest x (1 + v/c)."""
    return np.log1p(np.asarray(velocity) / SPEED_OF_LIGHT)


def has_own_width(arm: Spectra, options: Options) -> bool:
    """Tell whether the models need a different line width for each spectrum."""
    stated = arm.stated_width
    if np.ndim(stated) == 2 or (np.ndim(stated) == 1 and arm.wavelength.ndim == 2):
        return True
    # A width that changes along the spectrum meets the models' lines where each velocity puts them.
    changes = np.ndim(stated) == 1 or arm.fwhm is not None
    return changes and np.ptp(options.velocities or (0, 0)) > _WIDE_VELOCITIES


def group(spectra: Spectra, grid: Grid, options: Options) -> Iterator[tuple[Array, list[Window]]]:
    """Yield the rows that share their setups, with the window of each arm that meets the grid."""
    arms = [spectra.arm(i) for i in range(len(spectra.arms))]
    found = [_describe(arm, grid, options) for arm in arms]
    n_distinct = max(len(traits) for _, traits in found)
    table = np.hstack([np.broadcast_to(t, (n_distinct, t.shape[1])) for _, t in found])
    kinds = np.unique(table, axis=0, return_inverse=True)[1] if n_distinct > 1 else np.zeros(1, int)
    for kind in range(kinds.max() + 1):
        rows = np.flatnonzero(np.broadcast_to(kinds == kind, len(spectra)))
        windows = []
        for i, (arm, (first, traits)) in enumerate(zip(arms, found, strict=True)):
            low, high, rung, stride, width = traits[min(rows[0], len(traits) - 1)].tolist()
            if not width:
                continue
            first = first if len(first) == 1 else first[rows]
            pixels = None
            if _is_direct(arm, options):
                pixels = arm.wavelength[first[0] :][: int(width) : int(stride) or 1].tobytes()
            setup = Setup(arm.medium, (low, high), _profile(arm, rung, options), pixels)
            windows.append(Window(i, setup, first, int(width), int(stride)))
        yield rows, windows


def _is_direct(arm: Spectra, options: Options) -> bool:
    """Tell whether the models can be resampled once for all the spectra."""
    varies = arm.wavelength.ndim == 2 or has_own_width(arm, options) or arm.barycentric is not None
    return not (varies or options.velocities or options.broadenings)


def _describe(arm: Spectra, grid: Grid, options: Options) -> tuple[Array, Array]:
    """Return each spectrum's first pixel, and its (low, high, rung, stride, width)."""
    wavelength = np.atleast_2d(arm.wavelength)
    reach = np.add(grid_span(grid, arm.medium), doppler(np.array(options.velocities or (0, 0))))
    bluest, reddest = np.exp(reach + np.array([-1e-7, 1e-7]))
    first = np.count_nonzero(wavelength < bluest, axis=1)
    count = np.count_nonzero(wavelength <= reddest, axis=1) - first
    ends = np.column_stack([first, first + count - 1]).clip(0, arm.n_pixels - 1)
    extremes = np.take_along_axis(wavelength, ends, 1)
    meets = (count > 1) & (extremes[:, 1] > extremes[:, 0]) | (grid.wavelength is None)
    low, high = np.log(np.where(meets[:, None], extremes, 1)).T
    rung, stride = _sharpness(arm, grid, options, ends, (high - low) / np.maximum(count - 1, 1))
    if not _is_direct(arm, options):
        quantum = 2 ** np.floor(np.log2(np.maximum(high - low, 1e-6) / 16))
        low, high = np.floor(low / quantum) * quantum, np.ceil(high / quantum) * quantum
        count = padded(count, 64)
    traits = np.column_stack(np.broadcast_arrays(low, high, rung, stride, count))
    return first, np.where(meets[:, None], traits, 0)


def _sharpness(
    arm: Spectra, grid: Grid, options: Options, ends: Array, pixel: Array
) -> tuple[Array, Array]:
    """Return the rung of the ladder below each spectrum's line width, and its stride."""
    knots = np.linspace(ends[:, 0], ends[:, 1], _PROFILE_KNOTS, axis=1).astype(int)

    def sample(values: Any) -> Any:
        if np.shape(values)[-1:] != (arm.n_pixels,):
            return values
        return np.take_along_axis(np.atleast_2d(values), knots, 1)

    wavelength = sample(arm.wavelength)
    own = line_width(wavelength, sample(arm.resolution), sample(arm.fwhm))
    models = sharpest_width(grid, arm.medium, np.log(wavelength))
    own = np.where(np.isnan(own).all(1, keepdims=True), _unstated(grid, arm, wavelength), own)
    kernel = np.sqrt(np.fmax(models**2 - own**2, 0)).min(axis=1)
    spacing = np.minimum(_SIGMAS_PER_PIXEL * kernel, FWHM_PER_SIGMA / 2 * models.min(axis=1))
    stride = np.maximum(np.floor(spacing / np.maximum(pixel, 1e-12) + 0.5), 1)
    stride = np.where((models > SHARPER * own).any(axis=1), stride, 0)
    if not has_own_width(arm, options):
        return np.zeros(1), stride
    narrowest = np.fmax(np.fmin.reduce(own, axis=1), 1e-9)
    return np.floor(_RUNGS_PER_OCTAVE * np.log2(narrowest)), stride


def _unstated(grid: Grid, arm: Spectra, wavelength: Array) -> Array:
    """Spectra that state no resolution have that of the plain models."""
    return sharpest_width(grid.with_calibration(None), arm.medium, np.log(wavelength))


def _profile(arm: Spectra, rung: float, options: Options) -> tuple[tuple[float, float], ...]:
    if has_own_width(arm, options):
        return ((0.0, rung / _RUNGS_PER_OCTAVE * np.log(2)),)
    if np.ndim(arm.resolution) or np.ndim(arm.fwhm):
        wavelength, width = arm.wavelength, arm.line_width()
    else:
        wavelength = np.array([1e-3, 1e12])
        width = line_width(wavelength, arm.resolution, arm.fwhm)
    known = np.flatnonzero(np.isfinite(width))
    known = known[:: 1 + len(known) // (4 * _PROFILE_KNOTS)]
    return tuple(map(tuple, np.log([wavelength[known], width[known]]).T.tolist()))
