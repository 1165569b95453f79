"""The emulator of models that reference stars have corrected, and whose errors they have shown."""

import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from fauve.emulators.emulator import Emulator, OwnError, Resampled
from fauve.emulators.synthetic import Synthetic, smoothed, smoothing_between
from fauve.grid import Grid
from fauve.grid.calibration import Calibration
from fauve.grid.interpolator import Interpolator
from fauve.kernels.jit import Array
from fauve.spectra import Spectra
from fauve.spectra.resampling import resampling
from fauve.spectra.wavelengths import SAME_WIDTH, line_width

FEWEST_NEIGHBOURS = 3.0
"""A star with fewer reference stars like it is outside the calibration."""

# In a narrow window every line counts, so data may be this much sharper than the references before
# they are smoothed. The correction is deconvolved to meet them.
_NARROW_WINDOW, _SHARPEST = 0.1, 0.72
_DECONVOLUTION_STEPS = 4


class Calibrated(Synthetic):
    """An `Emulator`. Its fits gain the columns `neighbours`, how many reference stars are like
    each star, and `strangeness`, the mean square of the amounts of its vectors."""

    knows_its_errors = True

    def __init__(self, grid: Grid, medium: str | None, learnt: Calibration) -> None:
        super().__init__(grid, medium)
        self._learnt, self._learnt_axis = learnt, self._to_axis(learnt.wavelength)
        self.span = (
            max(self.span[0], self._learnt_axis[0]),
            min(self.span[1], self._learnt_axis[-1]),
        )
        self._sharpest = learnt.line_width * (
            _SHARPEST if np.ptp(self.span) < _NARROW_WINDOW else 1
        )
        self._n_kinds = len(learnt.nuisance) if learnt.nuisance.ndim == 3 else 1
        self.labels = tuple(
            replace(label, prior=(mean, sigma)) if np.isfinite(sigma) else label
            for label, mean, sigma in zip(self.labels, *learnt.prior, strict=True)
        )

    def line_width(self, axis: Array) -> Array:
        learnt = np.interp(axis, self._learnt_axis, self._sharpest)
        return np.maximum(self.plain_width(axis), learnt)

    def _reference_width(self, axis: Array) -> float:
        learnt = np.interp(axis, self._learnt_axis, self._learnt.line_width)
        return float(np.maximum(self.plain_width(axis), learnt).mean())

    def resample(self, axis: Array, width: Array) -> Resampled:
        own, learnt = self.grid.factors, self._learnt
        plain = smoothed(own.components, self.axis, self._width, axis, width)
        nuisance = np.reshape(learnt.nuisance, (self._n_kinds, *learnt.nuisance.shape[-2:]))
        local = (
            np.zeros(nuisance.shape[::2]) if learnt.local_scatter is None else learnt.local_scatter
        )
        correction, variance, *vectors = (
            smoothed(rows, self._learnt_axis, learnt.line_width, axis, width)
            for rows in (
                self._deconvolved(axis, width),
                np.square(local, dtype=np.float32),
                *nuisance,
            )
        )
        # Data that are coarser than the reference stars average some of the scatter away.
        sharpest = self._reference_width(axis)
        share = float(sharpest / width.mean() if sharpest else 1)
        scatter, variance = float(learnt.scatter * share**0.5), np.maximum(share * variance, 0)
        if self._n_kinds > 1:
            vectors.append(_typical(vectors))
            variance = np.vstack([variance, np.median(variance, axis=0)])
        both = np.hstack([own.coefficients, learnt.weights]), np.vstack([plain, correction])
        factors = self._factors(*both, max(self.grid.tolerance, scatter / 5))
        return Resampled(factors, np.array(vectors), scatter, variance)

    def _deconvolved(self, axis: Array, width: Array) -> Array:
        """Return the correction, sharpened wherever a line width is below the references'."""
        learnt, own = self._learnt, self._learnt_axis
        sigma = smoothing_between(np.interp(own, axis, width), learnt.line_width)
        correction, smooth = learnt.correction.copy(), resampling(own, own, sigma)
        for _ in range(_DECONVOLUTION_STEPS * bool(sigma.any())):
            correction += learnt.correction - smooth(correction)
        return correction

    def kinds(self, points: Array) -> Array:
        if self._learnt.kinds is None:
            return super().kinds(points)
        return self._learnt.kinds[self.grid.layout.nearest(points)].astype(int)

    def own_error(self, points: Array, amplitudes: Array, foreign: bool) -> OwnError:
        d, local = len(self.labels), self._local(points)[:, 0].astype(float)
        neighbours, local_error = np.exp(local[:, 0]), local[:, 1 : 1 + d]
        strangeness = np.sum(amplitudes**2, axis=1) / max(amplitudes.shape[1], 1)
        excess = excess_variance(self._learnt, neighbours, strangeness) + local_error**2
        added = self._learnt.foreign_floor
        floor = np.broadcast_to(self._learnt.floor, (self._n_kinds, d, d))[self.kinds(points)]
        # Where it has not been measured, another instrument is taken to cost as much again.
        floor = floor + foreign * (floor if added is None else added) + excess[:, None] * np.eye(d)
        verdicts = neighbours < FEWEST_NEIGHBOURS, strangeness > self._learnt.strangest
        return OwnError(floor, *verdicts, {"neighbours": neighbours, "strangeness": strangeness})

    @cached_property
    def _local(self) -> Interpolator:
        """Gives `log_neighbours`, and then `local_error`."""
        learnt, nothing = self._learnt, np.zeros(self.grid.parameters.shape, np.float32)
        errors = nothing if learnt.local_error is None else learnt.local_error
        return self.grid.layout.interpolator(np.column_stack([learnt.log_neighbours, errors]))

    def width_ratio(self, axis: Array, width: Array) -> float:
        stated, reference = width.mean(), self._reference_width(axis)
        reference *= self._learnt.own_width or 1
        return 1.0 if not stated else float(stated / reference) if reference else np.inf

    def with_true_width(self, spectra: Spectra) -> Spectra:
        """Spectra that state the reference stars' resolution have the one measured in those."""
        learnt, stated = self._learnt, spectra.stated_width
        if learnt.sharpness == 1 or stated is None or np.ndim(stated):
            return spectra
        width = line_width(learnt.wavelength, spectra.resolution, spectra.fwhm)
        if not np.allclose(width, learnt.line_width * learnt.sharpness, rtol=SAME_WIDTH, atol=0):
            return spectra
        if spectra.fwhm is None:
            return replace(spectra, resolution=stated * learnt.sharpness)
        return replace(spectra, fwhm=stated / learnt.sharpness)

    @cached_property
    def sharpest(self) -> Emulator:
        emulator = copy.copy(self)
        emulator._sharpest = 0 * self._sharpest
        return emulator


def _typical(kinds: list[Array]) -> Array:
    """Return the principal components of all the kinds' vectors, at the size of a usual kind's."""
    sizes = np.linalg.norm(kinds, axis=(1, 2), keepdims=True) + np.float32(1e-30)
    rows = np.vstack(kinds / sizes) * np.median(sizes) / len(kinds) ** 0.5
    return np.linalg.eigh(rows @ rows.T).eigenvectors.T[::-1][: len(kinds[0])] @ rows


def novelty(neighbours: Array) -> Array:
    """Return 1 for a star that no reference is like, falling to 0 among many."""
    return 1 / (1 + neighbours**2 / FEWEST_NEIGHBOURS)


def excess_variance(calibration: Calibration, neighbours: Array, strangeness: Array) -> Array:
    """Return (n, d) variances that grow to the plain models' as a star becomes unfamiliar."""
    oddity = np.minimum((strangeness / calibration.strangest) ** 2 / 2, 1)
    unfamiliar = np.maximum(novelty(neighbours), oddity)
    return (unfamiliar[:, None] * calibration.uncalibrated) ** 2
