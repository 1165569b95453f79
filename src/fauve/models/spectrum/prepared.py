"""A grid prepared for one arm of an instrument: smoothed, resampled and compressed again."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from fauve.grid import Grid
from fauve.grid.compression import Factors, truncate
from fauve.grid.interpolator import Interpolator, Scaled
from fauve.kernels.jit import Array, aligned_copy, row_length
from fauve.kernels.parallel import one_blas_thread
from fauve.models.spectrum.options import LARGEST_BROADENING, Options
from fauve.models.spectrum.setup import Setup, doppler, grid_axis, grid_span, sharpest_width
from fauve.spectra.resampling import find_gaps, resampling
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, convert_medium

Part = TypeVar("Part")

# At this sampling, cubic splines shift the models to within 1e-4 rms of their flux.
_PIXELS_PER_FWHM = 3.2

# Pixels past each end of the lattice, which hold the end's value.
_MARGIN = 16

# The models are trusted no nearer to their ends than this many sigmas of the smoothing kernel.
_END_SIGMAS = 2.5

# The spectra of one survey seldom differ in resolution by more than this factor.
_OTHER_INSTRUMENT = 1.3


class PreparedGrid:
    """The models as one arm sees them, as coefficients times components.

    Where all spectra share their pixels and are at rest, the components lie on those pixels. If
    not, they are B-spline coefficients on a lattice that is even in ln(wavelength), where a
    velocity is a shift and rotation is a convolution.

    Attributes:
        axis: (n_pixels,) rest-frame ln(wavelength) of the components' pixels.
        middle: its wavelength in the middle, from which `Pixels.abscissa` is measured.
        pixel_size: the lattice's step in ln(wavelength), or 0 on the data's own pixels.
        valid: the range of ln(wavelength) in which the models hold.
        gaps: (few, 2) ranges within it where the grid has no pixels.
        width: (n_pixels,) their line width.
        factors: the nodes' models on `axis`, in units of `unit`.
        components: aligned, padded copy of `factors.components` for the kernels.
        nuisance: the same of a calibration's nuisance vectors, whose amplitudes have unit priors.
        interpolator: from the grid's parameters to coefficients.
        log_scale: interpolates the brightness that was taken out of absolute fluxes, if any.
        unit: the flux that is 1 here.
        degree: of the continuum, or -1 for none.
        scatter: the models' error in each pixel, relative to the flux, that a calibration leaves.
    """

    def __init__(self, grid: Grid, setup: Setup, options: Options) -> None:
        self.grid, self.setup, self.options = grid, setup, options
        if setup.pixels is None:
            self.pixel_size, self.axis = self._lattice()
        else:
            self.pixel_size, self.axis = 0.0, np.log(np.frombuffer(setup.pixels))
        self.middle = np.exp(self.axis.mean())
        self.width = self._line_width(self.axis)
        self.valid, self.gaps = self._valid_range(), self._gaps()
        self.degree = self._continuum_degree()
        self.scatter = self._scatter()
        self.unit = float(np.median(grid.factors.scale))
        self.factors, self.nuisance_vectors = self._resample()
        self.components = self._for_kernels(self.factors.components)
        self.nuisance = self._for_kernels(self.nuisance_vectors)
        self.log_scale = None
        if grid.has_log_scale:
            self.log_scale = grid.layout.interpolator(np.log(self.factors.scale)[:, None])
        self.interpolator = self.interpolate(self.factors.coefficients)
        self._parts: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def part(self, build: Callable[..., Part], *settings: Hashable) -> Part:
        """Return build(self, *settings), which is made by the first thread to ask and then kept."""
        key = build, settings
        if key not in self._parts:
            with self._lock, one_blas_thread():
                self._parts[key] = (
                    self._parts[key] if key in self._parts else build(self, *settings)
                )
        return self._parts[key]

    @property
    def n_bytes(self) -> int:
        """Roughly the memory that this holds, with its interpolators and its sketch."""
        return 4 * (self.factors.coefficients.nbytes + self.components.nbytes)

    def interpolate(self, shapes: Array) -> Interpolator:
        """Interpolate the nodes' coefficients, with their brightness unless a continuum sets it."""
        interpolator = self.grid.layout.interpolator(shapes)
        if self.log_scale is None or self.degree >= 0:
            return interpolator
        return Scaled(interpolator, self.log_scale)

    @cached_property
    def shifts(self) -> Array:
        """The least and the greatest shift in ln(wavelength) that a fit may find."""
        return doppler(np.array(self.options.velocities or (0.0, 0.0)))

    @property
    def is_foreign(self) -> bool:
        """Whether the data's resolution shows that they are not from the reference instrument."""
        return not 1 / _OTHER_INSTRUMENT < self._relative_width < _OTHER_INSTRUMENT

    @property
    def is_coarser(self) -> bool:
        """Whether they are from another instrument, whose lines are broader."""
        return self._relative_width >= _OTHER_INSTRUMENT

    @cached_property
    def _relative_width(self) -> float:
        """The data's line width over the reference stars', or 1 where either is unknown."""
        stated = self._stated_width(self.axis).mean()
        if self.grid.calibration is None or not stated:
            return 1.0
        reference = sharpest_width(self.grid, self.setup.medium, self.axis).mean()
        return float(stated / reference) if reference else np.inf

    def _stated_width(self, axis: Array) -> Array:
        if not self.setup.profile:
            return np.zeros_like(axis)
        knots, log_width = np.transpose(self.setup.profile)
        return np.exp(np.interp(axis + self.shifts.mean(), knots, log_width))

    def _line_width(self, axis: Array) -> Array:
        return np.maximum(
            self._stated_width(axis), sharpest_width(self.grid, self.setup.medium, axis)
        )

    def _lattice(self) -> tuple[float, Array]:
        """Return the step and the pixels of a lattice that covers the arm at every velocity."""
        # The barycentric correction adds up to 30 km/s.
        spread = doppler(30 + sum(LARGEST_BROADENING[name] for name in self.options.broadenings))
        first, last = grid_span(self.grid, self.setup.medium)
        low = max(self.setup.span[0] - self.shifts[1] - spread, first)
        high = min(self.setup.span[1] - self.shifts[0] + spread, last)
        own = grid_axis(self.grid, self.setup.medium)
        spacing = np.diff(
            own[max(np.searchsorted(own, low) - 1, 0) : np.searchsorted(own, high) + 1]
        )
        finest = max(spacing.min(), spacing.mean() / 8) / 2
        width = self._line_width(np.linspace(low, high, 257)).min()
        size = max(width * FWHM_PER_SIGMA / _PIXELS_PER_FWHM, finest)
        n_pixels = row_length(int((high - low) / size) + 2 * _MARGIN)
        return size, low + size * (np.arange(n_pixels) - _MARGIN)

    def _valid_range(self) -> tuple[float, float]:
        ends = np.array(grid_span(self.grid, self.setup.medium))
        sharpest = sharpest_width(self.grid, self.setup.medium, ends)
        low, high = ends + _END_SIGMAS * _kernel(self._line_width(ends), sharpest) * [1, -1]
        own, reach = grid_axis(self.grid, self.setup.medium), self._reach(ends)
        return max(low, own[0] + reach[0]), min(high, own[-1] - reach[1])

    def _gaps(self) -> Array:
        own = grid_axis(self.grid, self.setup.medium)
        ends = own[find_gaps(own)[:, None] + [0, 1]]
        return ends + (self._reach(ends) + self.pixel_size - 1e-7) * [-1, 1]

    def _reach(self, ends: Array) -> Array:
        """Return how far from some ends of the plain models their smoothing spoils them."""
        plain = sharpest_width(self.grid.with_calibration(None), self.setup.medium, ends)
        return _END_SIGMAS * _kernel(self._line_width(ends), plain)

    def _continuum_degree(self) -> int:
        """Choose a cubic for a narrow window, and more terms as far as a wide one can bear them."""
        continuum = self.options.continuum
        if continuum != "auto":
            return -1 if continuum is None else 0 if continuum == "scale" else int(continuum)
        inside = self.axis[(self.axis >= self.valid[0]) & (self.axis <= self.valid[1])]
        if len(inside) < 2:
            return 0
        span = min(np.ptp(inside), np.ptp(self.setup.span))
        own = grid_axis(self.grid, self.setup.medium)
        n_models = np.count_nonzero((own >= inside[0]) & (own <= inside[-1]))
        n_elements = min(span / max(FWHM_PER_SIGMA * self.width.mean(), 1e-9), n_models / 2)
        return round(min(3 + 12 * span, max(n_elements / 75, 3), n_elements / 8))

    def _scatter(self) -> float:
        """Data that are coarser than the reference stars average some of the scatter away."""
        if (calibration := self.grid.calibration) is None:
            return 0.0
        sharpest = sharpest_width(self.grid, self.setup.medium, self.axis).mean()
        return float(calibration.scatter * np.sqrt(sharpest / self.width.mean() if sharpest else 1))

    def _resample(self) -> tuple[Factors, Array]:
        """Return the models, with any calibration's correction, and its nuisance vectors."""
        grid, medium = self.grid, self.setup.medium
        scale = grid.factors.scale / self.unit
        coefficients, components = grid.factors.coefficients, grid.factors.components
        nuisance = np.empty((0, len(self.axis)), np.float32)
        if grid.wavelength is None:
            components = components[:, np.rint(np.exp(self.axis)).astype(int) - 1]
        else:
            components = self._smooth(components, grid_axis(grid, medium), grid.line_width())
        if (calibration := grid.calibration) is not None:
            axis = np.log(convert_medium(calibration.wavelength, grid.medium, medium))
            correction = self._smooth(calibration.correction, axis, calibration.line_width)
            nuisance = self._smooth(calibration.nuisance, axis, calibration.line_width)
            components = np.vstack([components, correction])
            coefficients = np.hstack([coefficients, calibration.weights])
        if not grid.has_log_scale:
            coefficients, scale = (
                coefficients * scale[:, None].astype(np.float32),
                np.ones(len(grid)),
            )
        factors = Factors(coefficients, components, scale)
        if grid.wavelength is None or components.shape == grid.factors.components.shape:
            return factors, nuisance
        return truncate(factors, max(grid.tolerance, self.scatter / 5)), nuisance

    def _smooth(self, rows: Array, axis: Array, width: Array) -> Array:
        kernel = _kernel(self.width, np.interp(self.axis, axis, width))
        smoothed = np.empty((len(rows), len(self.axis)), np.float32)
        # Each side of a gap is resampled by itself, and holds its last value to the middle.
        gaps = find_gaps(axis)
        side = np.searchsorted((axis[gaps] + axis[gaps + 1]) / 2, self.axis)
        for i, run in enumerate(np.split(np.arange(len(axis)), gaps + 1)):
            if (near := side == i).any():
                smoothed[:, near] = resampling(axis[run], self.axis[near], kernel[near])(
                    rows[:, run]
                )
        return smoothed

    def _for_kernels(self, rows: Array) -> Array:
        if self.pixel_size and len(rows):
            rows = np.fft.rfft(rows.astype(np.float64)) * _to_b_splines(len(self.axis))
            rows = np.fft.irfft(rows, len(self.axis))
        return aligned_copy(rows, width=row_length(len(self.axis)))


def _kernel(wanted: Array, present: Array) -> Array:
    """Return the sigma of the Gaussian that takes one line width to another."""
    variance = wanted**2 - present**2
    return np.sqrt(np.where(variance > 1e-3 * wanted**2, variance, 0))


def _to_b_splines(n_pixels: int) -> Array:
    """Return the filter from samples to the cubic spline that is closest in least squares.

    The spline that passes through the samples would make lines a little shallower on average.
    """
    frequency = np.fft.rfftfreq(n_pixels)
    aliases = np.sinc(frequency + np.arange(-3, 4)[:, None]) ** 8
    return np.sinc(frequency) ** 4 / aliases.sum(axis=0)
