"""Where the projection methods work: the reduced bases of an instrument's arms, side by side.

A dot product of two spectra is that of their coordinates here, so the paper's sums over a thousand
pixels become sums over 16 or 32 components.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, aligned_copy, kernel, step
from fauve.kernels.products import combine, gram
from fauve.likelihood.cholesky import factorise, solve
from fauve.models.spectrum.guessing.reduced_basis import ReducedBasis
from fauve.models.spectrum.preparing.cleaning import LEAST_NOISE
from fauve.models.spectrum.preparing.prepared import Built, PreparedGrid
from fauve.models.spectrum.problem import Problem
from fauve.models.spectrum.uniform import Shortcut, Uniform

_NODES_AT_ONCE = 256

# The error of the grid's compression is smooth, so it counts as this much more noise.
_COHERENCE = 8.0


class Observed(NamedTuple):
    """n spectra, at rest and without their continua.

    Attributes:
        coordinates: (n, k).
        noise: (n,) the typical error of a coordinate.
        uniform: what the shortcut found.
        nearest: (n,) the node of least chi-square, if asked for and the row is not uniform.
    """

    coordinates: Array
    noise: Array
    uniform: Uniform
    nearest: Array

    @property
    def is_uniform(self) -> Array:
        """(n,) true where every pixel counts alike, as the paper assumes."""
        return self.uniform.noise > 0


class ReducedModels:
    """The models of one instrument, in the reduced bases of its arms.

    Attributes:
        coordinates: (n_nodes, k) of the models.
        spread: (k,) their rms.
        least_noise: no projection is tuned to less, or it would amplify the models' own errors.
    """

    def __init__(self, *arms: PreparedGrid) -> None:
        self.arms, self.grid = arms, arms[0].emulator.grid
        self.bases = [arm.cached(ReducedBasis) for arm in arms]
        self.shortcut = arms[0].cached(Shortcut) if len(arms) == 1 and arms[0].is_bare else None
        self.coordinates = np.hstack([s.coordinates for s in self.bases], dtype=np.float32)
        self.spread = np.sqrt(np.mean(self.coordinates**2, axis=0, dtype=float))
        flux = max(np.sqrt(np.mean(s.models(np.arange(1)) ** 2)) for s in self.bases)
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
    def of(problem: Problem) -> "ReducedModels":
        """Return those of a problem's arms, which are made once."""
        first, *others = (arm.prepared for arm in problem.arms)
        # Made beforehand, so that no thread waits for one arm's lock while it holds another's.
        for other in others:
            other.cached(ReducedBasis)
        return first.cached(ReducedModels, *others)

    def cached(self, build: Callable[..., Built], *settings: Hashable) -> Built:
        """Return build(self, *settings), which is made once, as `PreparedGrid.cached` does."""
        return self.arms[0].cached(_build, build, self, *settings)

    def interpolate(self, points: Array) -> Array:
        """Return the (n, k) coordinates of the models at (n, d) points."""
        return np.hstack([basis.interpolator(points)[:, 0] for basis in self.bases])

    def pixels(self) -> tuple[Array, Array]:
        """Return `mean` and (k, pixels) `basis`, where a spectrum is mean + coordinates @ basis."""
        from scipy.linalg import block_diag

        sizes = [(basis, basis.components.shape[1]) for basis in self.bases]
        mean = np.concatenate([basis.mean[:size] for basis, size in sizes], dtype=float)
        return mean, block_diag(*(basis.basis[:, :size] for basis, size in sizes)).astype(float)

    def observe(
        self, problem: Problem, rows: Array, parameters: Array, nearest: bool = False
    ) -> Observed:
        """Project some rows, at the velocities in their (n, m) `parameters`.

        Masks, uneven errors, the continuum and nuisance vectors leave some mixtures of the
        coordinates poorly known. Those are filled in from the mean model, or the `nearest`.
        """
        n, first = len(rows), problem.arms[0]
        if self.shortcut:
            uniform = self.shortcut.project(first.pixels, first.noise, rows)
            uniform.weight[:] *= not first.parameters
        else:
            none = np.zeros(n)
            uniform = Uniform(aligned(n, len(self.spread)), none, none, none, np.zeros((n, 3)))
        observed = Observed(uniform.coordinates, uniform.noise.copy(), uniform, np.full(n, -1))
        if len(uneven := np.flatnonzero(~observed.is_uniform)):
            targets, roots = self._weigh(problem, rows[uneven], parameters[uneven])
            found = np.zeros((len(uneven), len(self.spread)), np.float32)
            if nearest:
                work = aligned(targets.shape[2], _NODES_AT_ONCE)
                observed.nearest[uneven] = _find_nearest(targets, roots, self._batches, work)
                found = self.coordinates[observed.nearest[uneven]]
            observed.noise[uneven] = _complete(targets, roots, self.spread, found)
            observed.coordinates[uneven] = found
        return observed

    def _weigh(self, problem: Problem, rows: Array, parameters: Array) -> tuple[Array, Array]:
        """Return the (n, arms, ...) targets and roots of each arm's `Reduced`."""
        parts = []
        for basis, arm in zip(self.bases, problem.arms, strict=True):
            shifts, n_vectors = problem.shifts(arm, parameters), len(arm.prepared.amplitudes)
            parts.append(
                basis.reduce(arm.pixels, arm.noise.weight, rows, shifts, n_vectors, 0 * shifts)
            )
        return np.stack([p.target for p in parts], 1), np.stack([p.root for p in parts], 1)


def _build(_: PreparedGrid, build: Callable[..., Built], *arguments: Hashable) -> Built:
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
