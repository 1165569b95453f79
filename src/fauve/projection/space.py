"""Where the projection methods work: the sketches of an instrument's arms, side by side.

A dot product of two spectra is that of their coordinates here, so the paper's sums over a thousand
pixels become sums over 16 or 32 components.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, aligned_copy, kernel, step
from fauve.kernels.products import combine, gram
from fauve.likelihood.cholesky import factorise, solve
from fauve.models.spectrum.cleaning import LEAST_NOISE
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.prepared import Part, PreparedGrid
from fauve.models.spectrum.sketch import Sketch
from fauve.projection.even import EvenPixels, Moments

_NODES_AT_ONCE = 256

# The error of the grid's compression is smooth, so it counts as this much more noise.
_COHERENCE = 8.0


class Observed(NamedTuple):
    """n spectra, at rest and without their continua.

    Attributes:
        coordinates: (n, k).
        noise: (n,) the typical error of a coordinate.
        moments: of the spectra whose errors are even.
        nearest: (n,) the node of least chi-square, if that was asked for and the row is not even.
    """

    coordinates: Array
    noise: Array
    moments: Moments
    nearest: Array

    @property
    def even(self) -> Array:
        """(n,) true where every pixel counts alike, as the paper assumes."""
        return self.moments.noise > 0


class Space:
    """The models of one instrument.

    Attributes:
        coordinates: (n_nodes, k) of the models.
        spread: (k,) their rms.
        least_noise: no projection is tuned to less, or it would amplify the models' own errors.
    """

    def __init__(self, *arms: PreparedGrid) -> None:
        self.arms, self.grid = arms, arms[0].grid
        self.sketches = [arm.part(Sketch, True) for arm in arms]
        self.even = (
            arms[0].part(EvenPixels) if len(arms) == 1 and EvenPixels.suits(arms[0]) else None
        )
        self.coordinates = np.hstack([s.coordinates for s in self.sketches], dtype=np.float32)
        self.spread = np.sqrt(np.mean(self.coordinates**2, axis=0, dtype=float))
        flux = max(np.sqrt(np.mean(s.models(np.arange(1)) ** 2)) for s in self.sketches)
        faintest = np.min(arms[0].factors.scale) if arms[0].degree < 0 else 1.0
        self.least_noise = float(
            flux * faintest * max(_COHERENCE * self.grid.factors.error, LEAST_NOISE)
        )
        # Repeats of the last node fill the last batch, and never win a tie.
        n_batches = -(-len(self.grid) // _NODES_AT_ONCE)
        rows = self.coordinates.take(np.arange(n_batches * _NODES_AT_ONCE), axis=0, mode="clip")
        batches = rows.reshape(n_batches, _NODES_AT_ONCE, len(arms), -1).transpose(0, 2, 3, 1)
        self._batches = aligned_copy(batches.reshape(-1, _NODES_AT_ONCE)).reshape(batches.shape)

    @staticmethod
    def of(model: SpectrumModel) -> "Space":
        """Return the space of a model's arms, which is made once."""
        first, *others = (arm.prepared for arm in model.arms)
        # Made beforehand, so that no thread waits for one arm's lock while it holds another's.
        for other in others:
            other.part(Sketch, True)
        return first.part(Space, *others)

    def part(self, build: Callable[..., Part], *settings: Hashable) -> Part:
        """Return build(self, *settings), which is made once, as `PreparedGrid.part` does."""
        return self.arms[0].part(_build, build, self, *settings)

    def interpolate(self, points: Array) -> Array:
        """Return the (n, k) coordinates of the models at (n, d) points."""
        return np.hstack([sketch.interpolator(points)[:, 0] for sketch in self.sketches])

    def pixels(self) -> tuple[Array, Array]:
        """Return `mean` and (k, pixels) `basis`, where a spectrum is mean + coordinates @ basis."""
        from scipy.linalg import block_diag

        sizes = [(sketch, sketch.components.shape[1]) for sketch in self.sketches]
        mean = np.concatenate([sketch.mean[:size] for sketch, size in sizes], dtype=float)
        return mean, block_diag(*(sketch.basis[:, :size] for sketch, size in sizes)).astype(float)

    def observe(
        self, model: SpectrumModel, rows: Array, parameters: Array, nearest: bool = False
    ) -> Observed:
        """Project some rows, at the velocities in their (n, m) `parameters`.

        Masks, uneven errors, the continuum and nuisance vectors leave some mixtures of the
        coordinates poorly known. Those are filled in from the mean model, or the `nearest`.
        """
        n = len(rows)
        if self.even:
            coordinates, moments = self.even.project(model.arms[0].pixels, rows)
        else:
            coordinates = np.empty((n, len(self.spread)), np.float32)
            moments = Moments(np.zeros(n), np.zeros(n), np.zeros((n, 3)))
        observed = Observed(coordinates, moments.noise.copy(), moments, np.full(n, -1))
        uneven = np.flatnonzero(~observed.even)
        if len(uneven):
            targets, roots = self._weigh(model, rows[uneven], parameters[uneven])
            found = np.zeros((len(uneven), len(self.spread)), np.float32)
            if nearest:
                work = aligned(targets.shape[2], _NODES_AT_ONCE)
                observed.nearest[uneven] = _find_nearest(targets, roots, self._batches, work)
                found = self.coordinates[observed.nearest[uneven]]
            observed.noise[uneven] = _complete(targets, roots, self.spread, found)
            coordinates[uneven] = found
        return observed

    def _weigh(self, model: SpectrumModel, rows: Array, parameters: Array) -> tuple[Array, Array]:
        """Return the (n, arms, ...) targets and roots of each arm's `Projection`."""
        parts = [
            sketch.project(arm.pixels, rows, model.shifts(i, parameters))
            for i, (sketch, arm) in enumerate(zip(self.sketches, model.arms, strict=True))
        ]
        return np.stack([p.target for p in parts], 1), np.stack([p.root for p in parts], 1)


def _build(_: PreparedGrid, build: Callable[..., Part], *arguments: Hashable) -> Part:
    return build(*arguments)


@kernel
def _find_nearest(targets: Array, roots: Array, batches: Array, work: Array) -> Array:
    """Return the node with the least chi-square under each spectrum's own weights."""
    nearest, chi2 = np.zeros(len(targets), np.int64), np.empty(_NODES_AT_ONCE, np.float32)
    weights = np.empty(roots.shape[1:], np.float32)
    for i in range(len(targets)):
        for arm in range(len(weights)):
            _transpose(roots[i, arm], weights[arm])
        least = np.inf
        for batch in range(len(batches)):
            _batch_chi2(targets[i], weights, batches[batch], work, chi2)
            for j in range(_NODES_AT_ONCE):
                if chi2[j] < least:
                    nearest[i], least = batch * _NODES_AT_ONCE + j, chi2[j]
    return nearest


@step
def _transpose(matrix: Array, out: Array) -> None:
    for j in range(len(matrix)):
        for k in range(len(matrix)):
            out[k, j] = matrix[j, k]


@step
def _batch_chi2(targets: Array, roots: Array, batch: Array, work: Array, chi2: Array) -> None:
    for j in range(len(chi2)):
        chi2[j] = 0
    for arm in range(len(targets)):
        combine(roots[arm], batch[arm], work)
        for k in range(len(work)):
            for j in range(len(chi2)):
                chi2[j] += (work[k, j] - targets[arm, k]) ** 2


@kernel
def _complete(targets: Array, roots: Array, spread: Array, coordinates: Array) -> Array:
    """Move each row of `coordinates` as far as the data ask, under a prior as wide as the grid.

    Returns each spectrum's typical noise.
    """
    n_arms, size = targets.shape[1:]
    system, move, noise = np.empty((size, size)), np.empty(size), np.empty(len(targets))
    for i in range(len(targets)):
        trace = 0.0
        for arm in range(n_arms):
            own, width = coordinates[i, arm * size :], spread[arm * size :]
            gram(roots[i, arm], system)
            for j in range(size):
                move[j] = 0
                for k in range(size):
                    move[j] += roots[i, arm, j, k] * targets[i, arm, k] - system[j, k] * own[k]
                trace += system[j, j]
                system[j, j] += 1 / max(width[j] ** 2, 1e-30)
            factorise(system, size)
            solve(system, move, size)
            for j in range(size):
                own[j] += move[j] if np.isfinite(move[j]) else 0.0
        noise[i] = (len(spread) / trace) ** 0.5 if trace > 1e-60 else 1e30
    return noise
