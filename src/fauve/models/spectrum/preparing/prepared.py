"""A grid prepared for one arm of an instrument: smoothed, resampled and compressed again."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from fauve.emulators import Emulator
from fauve.emulators.synthetic import smoothing_between
from fauve.grid.interpolator import Interpolator, Scaled
from fauve.kernels.jit import Array, aligned_copy, row_length
from fauve.kernels.parallel import one_blas_thread
from fauve.likelihood.parameters import amplitudes
from fauve.models.spectrum.preparing.setup import Setup
from fauve.models.spectrum.settings import OWN_LABELS, ModelSettings
from fauve.spectra.resampling import find_gaps
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, doppler

Built = TypeVar("Built")

# At this sampling, cubic splines shift the models to within 1e-4 rms of their flux.
_PIXELS_PER_FWHM = 3.2

# And at this one to within 4e-4, which is less than the error of real stars' models.
_PIXELS_PER_FWHM_IF_REAL = 2.5

# Pixels past each end of the axis, which hold the end's value.
_MARGIN = 16

# The models are trusted no nearer to their ends than this many sigmas of the smoothing kernel.
_END_SIGMAS = 2.5

# Normalised models that span more than this in ln(wavelength) get a spline for their continuum.
WIDE = 0.3

# The spectra of one survey seldom differ in resolution by more than this factor.
_OTHER_INSTRUMENT = 1.3


class PreparedGrid:
    """The models as one arm sees them, as coefficients times components.

    Where all spectra share their pixels and are at rest, the components lie on those pixels. If
    not, they are B-spline coefficients on equal steps of ln(wavelength), where a velocity is a
    shift and rotation is a convolution.

    Attributes:
        axis: (n_pixels,) rest-frame ln(wavelength) of the components' pixels.
        middle: its wavelength in the middle, from which `Pixels.abscissa` is measured.
        pixel_size: its step, or 0 on the data's own pixels.
        shifts: the least and the greatest shift along it that a fit may find.
        valid: its range in which the models hold.
        observed: the Angstrom at which the data may meet that range.
        gaps: (few, 2) ranges within it where the emulator has no pixels.
        width: (n_pixels,) the models' line width.
        factors, vectors, scatter, local_variance: as in `Resampled`.
        amplitudes: the parameters of the vectors.
        components: `factors.components`, laid out for the kernels.
        interpolator: from the labels to coefficients.
        log_scale: interpolates the brightness that was taken out of absolute fluxes, if any.
        degree: of the continuum, or -1 for none.
        has_spline: whether the continuum is a spline, in place of that polynomial.
        is_foreign: whether the data are from another instrument than any reference stars'.
        is_coarser: whether that one's lines are broader.
        is_stellar: whether the models are spectra of stars.
        is_bare: whether the models meet the data with no shift, continuum or vectors.
    """

    def __init__(self, emulator: Emulator, setup: Setup, settings: ModelSettings) -> None:
        self.emulator, self.setup = emulator, setup
        self.shifts = doppler(np.array(settings.velocities or (0.0, 0.0)))
        is_wide = np.ptp(emulator.span) > WIDE and not emulator.grid.is_absolute
        self.is_stellar = set(OWN_LABELS) <= set(emulator.grid.names) and bool(emulator.grid.medium)
        self.has_spline = settings.continuum == "spline" or (
            settings.continuum == "auto" and is_wide
        )
        if setup.pixels is None:
            self.pixel_size, self.axis = self._equal_steps(
                sum(p.bounds[1] for p in settings.broadenings)
            )
        else:
            self.pixel_size, self.axis = 0.0, np.log(np.frombuffer(setup.pixels))
        self.middle, self.width = np.exp(self.axis.mean()), self._line_width(self.axis)
        self.valid, self.gaps = self._valid_range(), self._gaps()
        self.observed = np.exp(np.clip(self.valid + self.shifts, *setup.span))
        self.degree = 0 if self.has_spline else self._continuum_degree(settings.continuum)
        resampled = emulator.resample(self.axis, self.width)
        self.factors, self.vectors, self.scatter, self.local_variance = resampled
        self.has_scatter = bool(self.scatter or self.local_variance.any())
        self.amplitudes = amplitudes("model error", self.vectors.shape[1])
        self.components = self.for_kernels(self.factors.components)
        self.log_scale = None
        if emulator.grid.has_log_scale:
            self.log_scale = emulator.grid.layout.interpolator(np.log(self.factors.scale)[:, None])
        self.interpolator = self.interpolate(self.factors.coefficients)
        ratio = emulator.width_ratio(self.axis, self._stated_width(self.axis))
        self.is_coarser = ratio >= _OTHER_INSTRUMENT
        self.is_foreign = self.is_coarser or ratio <= 1 / _OTHER_INSTRUMENT
        self.is_bare = not (self.pixel_size or self.degree >= 0 or self.amplitudes)
        self._cache: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def cached(self, build: Callable[..., Built], *arguments: Hashable) -> Built:
        """Return build(self, *arguments), which the first thread to ask makes, and is then kept."""
        if (key := (build, arguments)) not in self._cache:
            with self._lock, one_blas_thread():
                if key not in self._cache:
                    self._cache[key] = build(self, *arguments)
        return self._cache[key]

    @property
    def n_bytes(self) -> int:
        """Roughly the memory that this holds, with its interpolators and its reduced basis."""
        return 4 * (self.factors.coefficients.nbytes + self.components.nbytes)

    def interpolate(self, shapes: Array) -> Interpolator:
        """Interpolate the nodes' coefficients, with their brightness unless a continuum sets it."""
        interpolator = self.emulator.grid.layout.interpolator(shapes)
        if self.log_scale is None or self.degree >= 0:
            return interpolator
        return Scaled(interpolator, self.log_scale)

    def for_kernels(self, rows: Array) -> Array:
        """Lay out some rows of values on `axis` as `components` is."""
        if self.pixel_size and rows.size:
            rows = np.fft.rfft(rows.astype(np.float64)) * _to_b_splines(len(self.axis))
            rows = np.fft.irfft(rows, len(self.axis))
        width = row_length(len(self.axis))
        return aligned_copy(rows.reshape(-1, len(self.axis)), width=width).reshape(
            *rows.shape[:-1], width
        )

    def in_gaps(self, position: Array, shifts: Array) -> Array:
        """Tell which pixels of `Pixels.position` fall in `gaps`, at (n,) shifts."""
        if self.pixel_size:
            observed = self.axis[0] + self.pixel_size * position.astype(float)
        else:
            observed = self.axis[position.astype(int)]
        ends = np.maximum.accumulate(self.gaps.ravel())
        return np.searchsorted(ends, observed - shifts[:, None]) % 2 == 1

    def _stated_width(self, axis: Array) -> Array:
        if not self.setup.profile:
            return np.zeros_like(axis)
        knots, log_width = np.transpose(self.setup.profile)
        return np.exp(np.interp(axis + self.shifts.mean(), knots, log_width))

    def _line_width(self, axis: Array) -> Array:
        return np.maximum(self._stated_width(axis), self.emulator.line_width(axis))

    def _equal_steps(self, broadening: float) -> tuple[float, Array]:
        """Return the step and the pixels of an axis that covers the arm at every velocity."""
        spread = doppler(30 + broadening)  # The barycentric correction adds up to 30 km/s.
        own, (first, last) = self.emulator.axis, self.emulator.span
        low = max(self.setup.span[0] - self.shifts[1] - spread, first)
        high = min(self.setup.span[1] - self.shifts[0] + spread, last)
        steps = np.diff(own[max(np.searchsorted(own, low) - 1, 0) : np.searchsorted(own, high) + 1])
        finest = max(steps.min(), steps.mean() / 8) / 2
        width = self._line_width(np.linspace(low, high, 257)).min()
        is_real = self.has_spline or self.emulator.knows_its_errors
        sampling = _PIXELS_PER_FWHM_IF_REAL if is_real else _PIXELS_PER_FWHM
        size = max(width * FWHM_PER_SIGMA / sampling, finest)
        n_pixels = row_length(int((high - low) / size) + 2 * _MARGIN)
        return size, low + size * (np.arange(n_pixels) - _MARGIN)

    def _valid_range(self) -> tuple[float, float]:
        ends, own = np.array(self.emulator.span), self.emulator.axis
        low, high = ends + self._spoilt(ends, self.emulator.line_width(ends)) * [1, -1]
        spoilt = self._spoilt(ends, self.emulator.plain_width(ends))
        return max(low, own[0] + spoilt[0]), min(high, own[-1] - spoilt[1])

    def _gaps(self) -> Array:
        ends = self.emulator.axis[find_gaps(self.emulator.axis)[:, None] + [0, 1]]
        spoilt = self._spoilt(ends, self.emulator.plain_width(ends))
        return ends + (spoilt + self.pixel_size - 1e-7) * [-1, 1]

    def _spoilt(self, ends: Array, width: Array) -> Array:
        """Return how far from their ends the smoothing spoils models of this line width."""
        return _END_SIGMAS * smoothing_between(width, self._line_width(ends))

    def _continuum_degree(self, continuum: int | str | None) -> int:
        """Choose a cubic for a narrow window, and more terms as far as a wide one can bear them."""
        if continuum != "auto":
            return -1 if continuum is None else 0 if continuum == "scale" else int(continuum)
        inside = self.axis[(self.axis >= self.valid[0]) & (self.axis <= self.valid[1])]
        if len(inside) < 2:
            return 0
        own, span = self.emulator.axis, min(np.ptp(inside), np.ptp(self.setup.span))
        n_models = np.count_nonzero((own >= inside[0]) & (own <= inside[-1]))
        n_elements = min(span / max(FWHM_PER_SIGMA * self.width.mean(), 1e-9), n_models / 2)
        return round(min(3 + 12 * span, max(n_elements / 75, 3), n_elements / 8))


def _to_b_splines(n_pixels: int) -> Array:
    """Return the filter from samples to the cubic spline that is closest in least squares.

    The spline that passes through the samples would make lines a little shallower on average.
    """
    frequency = np.fft.rfftfreq(n_pixels)
    aliases = np.sinc(frequency + np.arange(-3, 4)[:, None]) ** 8
    return np.sinc(frequency) ** 4 / aliases.sum(axis=0)
