"""Cut, smooth and resample models that each have their own wavelengths, onto one axis."""

import numpy as np

from fauve.errors import FauveError
from fauve.formats.contents import MOST_PIXELS
from fauve.kernels.jit import Array
from fauve.spectra.resampling import REACH, STENCIL, Resampling, resampling
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, line_width

PIXELS_PER_FWHM = 3

# Where neighbouring steps differ by more than this factor, a polynomial through them may swing.
_UNEVEN = 1.5

# Uneven models are first averaged in bins of this many to a pixel, which adds 0.1% to the width.
_BINS_PER_PIXEL = 4


class Pixels:
    """The grid's wavelengths, which follow from the first model.

    Attributes:
        axis: the wavelengths.
        covered: the part of them that every model so far has reached.
    """

    def __init__(
        self,
        first: Array,
        span: tuple[float, ...] | None,
        step: float | None,
        target: tuple[float | None, ...],
        own: tuple[float | None, ...],
    ) -> None:
        """`target` and `own` are the (resolution, fwhm) to reach, and that the models have."""
        self._span = span
        low, high = span or first[[0, -1]]
        self.axis = _axis(first[(first >= low) & (first <= high)], low, high, step, *target)
        self.covered = np.ones(len(self.axis), bool)
        wanted, held = (np.nan_to_num(line_width(self.axis, *widths)) for widths in (target, own))
        if wanted.any() and (wanted < 0.999 * held).any():
            raise FauveError("the models are smoother than the grid is to be; lower the resolution")
        self._sigma = np.sqrt(np.maximum(wanted**2 - held**2, 0)) * self.axis
        narrowest = FWHM_PER_SIGMA * np.maximum(wanted, held) * self.axis
        finest = 1.5 * np.median(np.diff(first))
        if step and step > max(narrowest.min() / 1.5, 0 if wanted.any() else finest):
            raise FauveError(
                f"a step of {step:g} Angstrom would skip over lines; make it smaller, or smooth "
                "the models more (--resolution or --fwhm)"
            )
        self._last: Array = np.empty(0)
        self._from_bins: tuple[Array, Resampling] | None = None

    def __call__(self, wavelength: Array, flux: Array) -> Array:
        """Return (n, pixels) models on the axis."""
        if not np.array_equal(wavelength, self._last):
            self._plan(wavelength)
        flux = flux[:, self._taken]
        if self._direct:
            return self._direct(flux)
        wavelength = wavelength[self._taken]
        if not self._sigma.any():
            return np.array([np.interp(self.axis, wavelength, row) for row in flux])
        edges, smooth = self._from_bins = self._from_bins or self._plan_bins()
        return smooth(np.array([_bin_means(wavelength, row, edges) for row in flux]))

    def _plan(self, wavelength: Array) -> None:
        self._check_cover(wavelength)
        ends = self.axis[[0, -1]] + REACH * self._sigma[[0, -1]] * [-1, 1]
        first, last = np.searchsorted(wavelength, ends) + [-STENCIL, STENCIL]
        pixels = np.arange(max(first, 0), min(last, len(wavelength)))
        taken = pixels[np.diff(wavelength[pixels], prepend=0) > 0]
        steps = np.diff(wavelength[taken])
        even = np.abs(np.diff(np.log(steps))).max(initial=0) < np.log(_UNEVEN)
        self._direct = resampling(wavelength[taken], self.axis, self._sigma) if even else None
        self._taken = slice(taken[0], taken[-1] + 1) if len(taken) == len(pixels) else taken
        self._last = wavelength

    def _check_cover(self, wavelength: Array) -> None:
        low, high = (
            2 * wavelength[[0, -1]] - wavelength[[1, -2]] if self._span else wavelength[[0, -1]]
        )
        self.covered &= (self.axis >= low * (1 - 1e-9)) & (self.axis <= high * (1 + 1e-9))
        if self.covered.sum() < (len(self.axis) if self._span else 2):
            raise FauveError(
                f"this model spans {wavelength[0]:.6g} to {wavelength[-1]:.6g} Angstrom, and not "
                f"{self.axis[0]:.6g} to {self.axis[-1]:.6g}; narrow --range, or check --unit"
            )

    def _plan_bins(self) -> tuple[Array, Resampling]:
        steps = np.diff(self.axis)[[0, -1]]
        margin = np.arange(1, 2 + REACH * (self._sigma[[0, -1]] / steps).max())
        wide = np.concatenate(
            [self.axis[0] - steps[0] * margin[::-1], self.axis, self.axis[-1] + steps[1] * margin]
        )
        edges = np.interp(
            np.arange(0, len(wide) - 1, 1 / _BINS_PER_PIXEL), np.arange(len(wide)), wide
        )
        return edges, resampling((edges[1:] + edges[:-1]) / 2, self.axis, self._sigma)


def _axis(
    own: Array,
    low: float,
    high: float,
    step: float | None,
    resolution: float | None,
    fwhm: float | None,
) -> Array:
    if step or fwhm:
        step = step or (fwhm or 0) / PIXELS_PER_FWHM
        count = (high - low) / step
    elif resolution:
        count = np.log(high / low) * resolution * PIXELS_PER_FWHM
    else:
        count = len(own) - 1
    if not 1 <= count < MOST_PIXELS:
        raise FauveError(f"the grid would have {count + 1:,.0f} pixels; check --range and --step")
    if step:
        return low + step * np.arange(int(count + 1e-6) + 1)
    return np.geomspace(low, high, int(count) + 2) if resolution else np.unique(own)


def _bin_means(wavelength: Array, flux: Array, edges: Array) -> Array:
    """Average the straight lines between a model's points. Beyond its ends, the end values hold."""
    ends = min(edges[0], wavelength[0]) - 1, max(edges[-1], wavelength[-1]) + 1
    x, y = np.concatenate([ends[:1], wavelength, ends[1:]]), np.pad(flux.astype(float), 1, "edge")
    area = np.append(0, np.cumsum(np.diff(x) * (y[1:] + y[:-1]) / 2))
    below = np.searchsorted(x, edges) - 1
    integral = area[below] + (edges - x[below]) * (y[below] + np.interp(edges, x, y)) / 2
    return np.diff(integral) / np.diff(edges)
