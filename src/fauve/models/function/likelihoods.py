"""A user's own log-likelihood, in the terms that the engine asks for."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints, Stopping
from fauve.models.data import Data, DataModel
from fauve.models.function.calls import call

# A step should bend the function by this share of its size: far above rounding, but still local.
_BEND = 1e-7
_MOST_ATTEMPTS = 8

# How many such steps one move may span, where the function does not bend.
_LONGEST_MOVE = 1e4


class LikelihoodModel(DataModel):
    """One problem whose chi-square is -2 log L, and whose curvature is the observed information."""

    stopping = Stopping(tolerance=1e-9, relative=1e-13, most_evaluations=200)

    def __init__(
        self, log_likelihood: Callable[..., Any], n_terms: int, constraints: Constraints
    ) -> None:
        super().__init__(Data(np.zeros((1, n_terms)), np.ones((1, 1)), "own"), np.array([n_terms]))
        self._function = log_likelihood
        self._lower, self._upper = constraints.lower[0], constraints.upper[0]
        self._free = np.flatnonzero(self._lower < self._upper)

    def misfit(self, rows: Array, parameters: Array) -> Array:
        return np.array([self._chi2(point) for point in parameters])

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.array([self._system(point) for point in parameters])

    def linearise(self, rows: Array, parameters: Array) -> Array:
        """Return each term's score, with residuals of 1, so that their product is the gradient."""
        design = np.zeros((len(rows), parameters.shape[1] + 1, self.n_used[0]))
        design[:, -1] = 1
        for scores, point in zip(design, parameters, strict=True):
            centre, moves = self._stencil(point)
            for j, move in zip(self._free, moves, strict=True):
                scores[j] = (self._terms(centre + move) - self._terms(centre - move)) / (
                    2 * move[j]
                )
        return design

    def _terms(self, point: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.ravel(call(self._function, *np.clip(point, self._lower, self._upper)))

    def _chi2(self, point: Array) -> float:
        terms = self._terms(point)
        return -2 * float(terms.sum()) if np.isfinite(terms).all() else np.inf

    def _system(self, point: Array) -> Array:
        system = np.zeros((len(point) + 1, len(point) + 1))
        system[-1, -1] = self._chi2(point)
        if not np.isfinite(system[-1, -1]) or not len(self._free):
            return system
        centre, moves = self._stencil(point)
        steps, middle = moves.sum(axis=1), self._chi2(centre)
        up, down = (np.array([self._chi2(centre + s * move) for move in moves]) for s in (1, -1))
        bends = np.diag(up + down - 2 * middle)
        for a, b in combinations(range(len(moves)), 2):
            both = sum(self._chi2(centre + sign * (moves[a] + moves[b])) for sign in (1, -1))
            bends[a, b] = bends[b, a] = (both - 2 * middle - bends[a, a] - bends[b, b]) / 2
        if not np.isfinite(bends).all():
            return system + np.inf
        slopes = (up - down) / 2 + bends @ ((point - centre)[self._free] / steps)
        # Where the function is straight or curves the wrong way, a step should still go downhill.
        least = np.abs(slopes) / _LONGEST_MOVE
        bends += np.diag(np.where(np.abs(bends.diagonal()) < least, least, 0))
        values, axes = np.linalg.eigh(bends)
        if values[0] < 0:
            bends = axes * np.abs(values) @ axes.T
        system[np.ix_(self._free, self._free)] = bends / np.outer(steps, steps) / 2
        system[-1, self._free] = system[self._free, -1] = -slopes / steps / 2
        return system

    def _stencil(self, point: Array) -> tuple[Array, Array]:
        """Return a centre a step from every bound, and each free parameter's step from it."""
        moves = np.zeros((len(self._free), len(point)))
        for move, j in zip(moves, self._free, strict=True):
            move[j] = self._step(point, int(j))
        reach = moves.sum(axis=0)
        return np.clip(point, self._lower + reach, self._upper - reach), moves

    def _step(self, point: Array, j: int) -> float:
        """Return the step in a parameter that bends the function by the right amount."""
        lower, upper, axis = self._lower[j], self._upper[j], np.eye(len(point))[j]
        step = 1e-4 * (abs(point[j]) or 1)
        for _ in range(_MOST_ATTEMPTS):
            step = min(step, (upper - lower) / 4)
            shift = np.clip(point[j], lower + step, upper - step) - point[j]
            down, middle, up = (self._chi2(point + (shift + s * step) * axis) for s in (-1, 0, 1))
            if not np.isfinite(down + middle + up):
                step /= 100
                continue
            # Where it is nearly straight, its slope sets the step instead.
            size = 1 + abs(middle)
            bend = abs(down + up - 2 * middle) / size + ((up - down) / size) ** 2 / 100
            factor = min((_BEND / bend) ** 0.5, 1e4) if bend else 1e4
            if 0.3 < factor < 3:
                break
            step *= factor
        return min(step, (upper - lower) / 4)
