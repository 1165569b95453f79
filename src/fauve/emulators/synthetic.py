"""The emulator of a grid's models as they are, which knows nothing of its own errors."""

import numpy as np

from fauve.emulators.emulator import Emulator, OwnError, Resampled
from fauve.grid import Grid
from fauve.grid.compression import Factors, truncate
from fauve.kernels.jit import Array
from fauve.likelihood.parameters import Parameter
from fauve.spectra import Spectra
from fauve.spectra.resampling import find_gaps, resampling
from fauve.spectra.wavelengths import convert_medium


class Synthetic:
    """An `Emulator`. A grid of plain vectors counts its pixels from 1, in place of wavelengths."""

    knows_its_errors = False

    def __init__(self, grid: Grid, medium: str | None) -> None:
        self.grid, self.medium, self.unit = grid, medium, float(np.median(grid.factors.scale))
        ranges = zip(grid.names, *grid.bounds, strict=True)
        self.labels = tuple(Parameter(n, grid.units.get(n, ""), (a, b)) for n, a, b in ranges)
        if grid.wavelength is None:
            self.axis, self._width = np.log1p(np.arange(grid.n_pixels)), np.zeros(grid.n_pixels)
        else:
            self.axis, self._width = self._to_axis(grid.wavelength), grid.line_width()
        self.span = self.axis[0], self.axis[-1]

    def _to_axis(self, wavelength: Array) -> Array:
        return np.log(convert_medium(wavelength, self.grid.medium, self.medium))

    def plain_width(self, axis: Array) -> Array:
        return np.interp(axis, self.axis, self._width)

    def line_width(self, axis: Array) -> Array:
        return self.plain_width(axis)

    def resample(self, axis: Array, width: Array) -> Resampled:
        own, tolerance = self.grid.factors, None
        if self.grid.wavelength is None:
            components = own.components[:, np.rint(np.expm1(axis)).astype(int)]
        else:
            components = smoothed(own.components, self.axis, self._width, axis, width)
            tolerance = None if len(axis) == len(self.axis) else self.grid.tolerance
        factors = self._factors(own.coefficients, components, tolerance)
        none = np.zeros((1, len(axis)), np.float32)
        return Resampled(factors, none[None, :0], 0.0, none)

    def _factors(self, coefficients: Array, components: Array, tolerance: float | None) -> Factors:
        """Put the nodes' brightness in, and keep as few components as any tolerance allows."""
        scale = self.grid.factors.scale / self.unit
        if not self.grid.has_log_scale:
            coefficients, scale = coefficients * scale[:, None].astype("f4"), np.ones(len(scale))
        factors = Factors(coefficients, components, scale)
        return factors if tolerance is None else truncate(factors, tolerance)

    def kinds(self, points: Array) -> Array:
        return np.zeros(len(points), int)

    def own_error(self, points: Array, amplitudes: Array, foreign: bool) -> OwnError | None:
        return None

    def width_ratio(self, axis: Array, width: Array) -> float:
        return 1.0

    def with_true_width(self, spectra: Spectra) -> Spectra:
        return spectra

    @property
    def sharpest(self) -> Emulator:
        return self


def smoothing_between(present: Array, wanted: Array) -> Array:
    """Return the sigma of the Gaussian that takes one line width to another."""
    variance = wanted**2 - present**2
    return np.sqrt(np.where(variance > 1e-3 * wanted**2, variance, 0))


def smoothed(rows: Array, axis: Array, width: Array, new_axis: Array, new_width: Array) -> Array:
    """Move rows from one axis and line width to another."""
    sigma = smoothing_between(np.interp(new_axis, axis, width), new_width)
    moved, gaps = np.empty((len(rows), len(new_axis)), np.float32), find_gaps(axis)
    # Each side of a gap is resampled by itself, and holds its last value to the middle.
    side = np.searchsorted((axis[gaps] + axis[gaps + 1]) / 2, new_axis)
    for i, run in enumerate(np.split(np.arange(len(axis)), gaps + 1)):
        if (near := side == i).any():
            moved[:, near] = resampling(axis[run], new_axis[near], sigma[near])(rows[:, run])
    return moved
