"""Sort spectra by the instrument that the grid must be prepared for.

A spectrum's `Setup` depends on that spectrum alone. Its range and its own resolution are rounded
outwards to fixed steps, so that the spectra of one survey share a few prepared grids.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fauve.emulators import Emulator
from fauve.kernels.jit import Array, padded
from fauve.models.spectrum.settings import ModelSettings
from fauve.spectra import Spectra
from fauve.spectra.instrument import Instrument
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, SAME_WIDTH, doppler, line_width

# Lines have their signal below this many radians for each of their sigmas, and smoothed noise has
# a twentieth of its power left at this many for each of the kernel's.
_LINE_BAND, _ALIASED = 1.3, 3**0.5

# Across this many km/s, a fixed FWHM changes by 1% as a share of the wavelength.
_WIDE_VELOCITIES = 3000.0

_RUNGS_PER_OCTAVE = 8
_PROFILE_KNOTS = 65


@dataclass(frozen=True)
class Setup:
    """One arm of an instrument, as far as the prepared grid depends on it.

    Attributes:
        span: the observed range in ln(wavelength).
        profile: knots of ln(line width) against ln(wavelength), or none for the grid's own.
        pixels: the bytes of the data's wavelengths, where the models go straight onto them.
    """

    instrument: Instrument
    span: tuple[float, float]
    profile: tuple[tuple[float, float], ...]
    pixels: bytes | None


class Window(NamedTuple):
    """The part of one arm that a group of spectra has in common with the grid.

    Attributes:
        arm: the arm's number.
        given: the pixels of each arm of the spectra.
        first: (n,) or (1,), the first pixel of each spectrum that is taken.
        width: how many pixels are taken.
        stride: 0 for data that are fitted as they are. Otherwise the data are smoothed to the
            models' resolution, and one pixel in `stride` is kept.
    """

    arm: int
    given: list[slice]
    setup: Setup
    first: Array
    width: int
    stride: int


def has_own_width(arm: Spectra, settings: ModelSettings) -> bool:
    """Tell whether the models need a different line width for each spectrum."""
    stated = arm.stated_width
    if np.ndim(stated) == 2 or (np.ndim(stated) == 1 and arm.wavelength.ndim == 2):
        return True
    # A width that changes along the spectrum meets the models' lines where each velocity puts them.
    changes = np.ndim(stated) == 1 or arm.fwhm is not None
    return changes and np.ptp(settings.velocities or (0, 0)) > _WIDE_VELOCITIES


def group(
    spectra: Spectra, emulator: Emulator, settings: ModelSettings
) -> Iterator[tuple[Array, list[Window]]]:
    """Yield the rows that share their setups, with the window of each arm that meets the grid."""
    arms = [spectra.arm(i) for i in range(len(spectra.arms))]
    found = [_describe(arm, emulator, settings) for arm in arms]
    instruments, codes = spectra.instruments()
    parts = [codes[:, None], *(traits for _, traits in found)]
    n_distinct = max(map(len, parts))
    table = np.hstack([np.broadcast_to(part, (n_distinct, part.shape[1])) for part in parts])
    kinds = np.unique(table, axis=0, return_inverse=True)[1] if n_distinct > 1 else np.zeros(1, int)
    for kind in range(kinds.max() + 1):
        rows = np.flatnonzero(np.broadcast_to(kinds == kind, len(spectra)))
        windows, instrument = [], instruments[codes[min(rows[0], len(codes) - 1)]]
        for i, (arm, (first, traits)) in enumerate(zip(arms, found, strict=True)):
            low, high, rung, stride, width = traits[min(rows[0], len(traits) - 1)].tolist()
            if not width:
                continue
            first = first if len(first) == 1 else first[rows]
            pixels = None
            if _is_direct(arm, settings):
                pixels = arm.wavelength[first[0] :][: int(width) : int(stride) or 1].tobytes()
            setup = Setup(instrument, (low, high), _profile(arm, rung, settings), pixels)
            windows.append(Window(i, spectra.arm_slices, setup, first, int(width), int(stride)))
        if windows:
            yield rows, windows


def _is_direct(arm: Spectra, settings: ModelSettings) -> bool:
    """Tell whether the models can be resampled once for all the spectra."""
    varies = arm.wavelength.ndim == 2 or has_own_width(arm, settings) or arm.barycentric is not None
    return not (varies or settings.velocities or settings.broadenings)


def _describe(arm: Spectra, emulator: Emulator, settings: ModelSettings) -> tuple[Array, Array]:
    """Return each spectrum's first pixel, and its (low, high, rung, stride, width)."""
    wavelength = np.atleast_2d(arm.wavelength)
    reach = np.add(emulator.span, doppler(np.array(settings.velocities or (0, 0))))
    bluest, reddest = np.exp(reach + np.array([-1e-7, 1e-7]))
    first = np.count_nonzero(wavelength < bluest, axis=1)
    count = np.count_nonzero(wavelength <= reddest, axis=1) - first
    ends = np.column_stack([first, first + count - 1]).clip(0, arm.n_pixels - 1)
    extremes = np.take_along_axis(wavelength, ends, 1)
    meets = (count > 1) & (extremes[:, 1] > extremes[:, 0]) | (emulator.grid.wavelength is None)
    low, high = np.log(np.where(meets[:, None], extremes, 1)).T
    rung, stride = _sharpness(
        arm, emulator, settings, ends, (high - low) / np.maximum(count - 1, 1)
    )
    if not _is_direct(arm, settings):
        quantum = 2 ** np.floor(np.log2(np.maximum(high - low, 1e-6) / 16))
        low, high = np.floor(low / quantum) * quantum, np.ceil(high / quantum) * quantum
        count = padded(count, 64)
    traits = np.column_stack(np.broadcast_arrays(low, high, rung, stride, count))
    return first, np.where(meets[:, None], traits, 0)


def _sharpness(
    arm: Spectra, emulator: Emulator, settings: ModelSettings, ends: Array, pixel: Array
) -> tuple[Array, Array]:
    """Return each spectrum's line width, as the rung below it on a log scale, and its stride."""
    knots = np.linspace(ends[:, 0], ends[:, 1], _PROFILE_KNOTS, axis=1).astype(int)

    def sample(values: Array) -> Array:
        if np.shape(values)[-1:] != (arm.n_pixels,):
            return values
        return np.take_along_axis(np.atleast_2d(values), knots, 1)

    wavelength = sample(arm.wavelength)
    own = line_width(wavelength, sample(arm.resolution), sample(arm.fwhm))
    models = emulator.line_width(np.log(wavelength))
    unstated = np.isnan(own).all(axis=1, keepdims=True)
    own = np.where(unstated, emulator.plain_width(np.log(wavelength)), own)
    kernel = np.sqrt(np.fmax(models**2 - own**2, 0)).min(axis=1)
    # Noise that is already correlated is as if it had been smoothed by so many pixels.
    lags = np.atleast_2d(0.0 if arm.correlation is None else arm.correlation)
    kernel = np.hypot(kernel, pixel * np.maximum(2 * lags.sum(axis=1), 0) / 2.5)
    # Pixels are as far apart as leaves little noise to alias onto the lines, and two to a FWHM.
    line = np.maximum(models.min(axis=1), 1e-12)
    highest = _LINE_BAND / line
    spacing = 2 * np.pi / (highest + np.hypot(highest, _ALIASED / np.maximum(kernel, 1e-12)))
    spacing = np.minimum(spacing, FWHM_PER_SIGMA / 2 * line)
    stride = np.maximum(np.floor(spacing / np.maximum(pixel, 1e-12) + 0.5), 1)
    stride = np.where((models > (1 + SAME_WIDTH) * own).any(axis=1), stride, 0)
    if not has_own_width(arm, settings):
        return np.zeros(1), stride
    narrowest = np.fmax(np.fmin.reduce(own, axis=1), 1e-9)
    return np.floor(_RUNGS_PER_OCTAVE * np.log2(narrowest)), stride


def _profile(arm: Spectra, rung: float, settings: ModelSettings) -> tuple[tuple[float, float], ...]:
    if has_own_width(arm, settings):
        return ((0.0, rung / _RUNGS_PER_OCTAVE * np.log(2)),)
    if np.ndim(arm.resolution) or np.ndim(arm.fwhm):
        wavelength, width = arm.wavelength, arm.line_width()
    else:
        wavelength = np.array([1e-3, 1e12])
        width = line_width(wavelength, arm.resolution, arm.fwhm)
    known = np.flatnonzero(np.isfinite(width))
    known = known[:: 1 + len(known) // (4 * _PROFILE_KNOTS)]
    return tuple(map(tuple, np.log([wavelength[known], width[known]]).T.tolist()))
