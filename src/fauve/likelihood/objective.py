"""One problem of a block, as the plain function that outside optimisers expect."""

import numpy as np

from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.model import Constraints, Model

# SciPy's optimisers cope with a very large value, but not with infinity or NaN.
_WALL = 1e100


def search_ranges(
    model: Model, rows: Array, start: Array, constraints: Constraints
) -> tuple[Array, Array, Array]:
    """Return each parameter's scale, and the lowest and highest values worth trying, all (n, m).

    The scale is the move that adds 1 to chi-square at the start. A bound is used where there is
    one. Elsewhere the range is a few times the move by which a linear model could explain the
    whole misfit at the start.
    """
    systems = np.nan_to_num(model.normal_equations(rows, start), posinf=0, neginf=0)
    curvature, lower, upper = systems[:, :-1, :-1], constraints.lower, constraints.upper
    steepness = np.diagonal(curvature, axis1=1, axis2=2) + constraints.precision
    covariance = error_matrix(curvature, constraints.precision, constraints.fixed)
    sigmas = 3 + 2 * np.sqrt(np.abs(systems[:, -1, -1:]))
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.where(steepness > 0, steepness**-0.5, np.where(start == 0, 1, np.abs(start)))
        reach = sigmas * np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        # Nearly degenerate parameters would otherwise range over values that mean nothing.
        reach = np.fmin(reach, 3 * np.maximum(np.abs(start), sigmas * scale))
        reach = np.fmin(
            reach, 5 / np.sqrt(constraints.precision) + np.abs(start - constraints.mean)
        )
    return (
        np.where(constraints.fixed, 1.0, np.minimum(scale, upper - lower)),
        np.where(np.isfinite(lower), lower, start - reach),
        np.where(np.isfinite(upper), upper, start + reach),
    )


class Objective:
    """Chi-square as a function of the free parameters, each counted in its scale from the start.

    Beyond a bound it is the value on the bound plus the squared distance from it, which leads back
    the optimisers that know nothing of bounds.

    Attributes:
        origin: the start, which is all zeros.
        box: (2, n_free) the ranges for a global search.
        path: the parameters each time that chi-square reached a new low.
    """

    def __init__(self, model: Model, row: int, start: Array, constraints: Constraints) -> None:
        """Take one row of a model, its (m,) start and its (1, m) constraints."""
        self._model, self._row, self._start, self._constraints = model, row, start, constraints
        self._free = np.flatnonzero(~constraints.fixed[0])
        scale, low, high = search_ranges(model, np.array([row]), start[None], constraints)
        self._scale = scale[0, self._free]
        self.box = self.locate(np.concatenate([low, high]))
        self.origin = np.zeros(len(self._free))
        self.path, self._lowest = [start], np.inf

    def locate(self, parameters: Array) -> Array:
        """Return the (k, n_free) points of (k, m) parameters."""
        return (parameters - self._start)[:, self._free] / self._scale

    def parameters(self, points: Array) -> Array:
        """Return the (k, m) parameters of (k, n_free) points, bounds aside."""
        parameters = np.tile(self._start, (len(points), 1))
        parameters[:, self._free] += points * self._scale
        return parameters

    def values(self, points: Array, *, strict: bool = False) -> Array:
        """Return chi-square at (k, n_free) points. If `strict`, it is infinite out of bounds."""
        parameters, outside = self._clip(points)
        chi2 = self._model.misfit(np.full(len(points), self._row), parameters)
        chi2 = self._with_penalties(chi2, parameters, outside)
        return np.where(outside.any(axis=1) | (chi2 >= _WALL), np.inf, chi2) if strict else chi2

    def value(self, point: Array) -> float:
        """Return chi-square at one point."""
        return float(self.values(point[None])[0])

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        """Return chi-square and its gradient at one point."""
        parameters, outside = self._clip(point[None])
        system = self._model.normal_equations(np.array([self._row]), parameters)
        _, _, mean, precision = self._constraints
        uphill = (precision * (parameters - mean) - system[:, -1, :-1])[:, self._free]
        gradient = 2 * np.where(outside == 0, uphill * self._scale, outside)
        chi2 = self._with_penalties(system[:, -1, -1], parameters, outside)
        return float(chi2[0]), np.nan_to_num(gradient[0], posinf=0, neginf=0)

    def _clip(self, points: Array) -> tuple[Array, Array]:
        wanted = self.parameters(points)
        parameters = np.clip(wanted, self._constraints.lower, self._constraints.upper)
        return parameters, (wanted - parameters)[:, self._free] / self._scale

    def _with_penalties(self, chi2: Array, parameters: Array, outside: Array) -> Array:
        """Add the priors and the distance out of bounds, and extend the path."""
        chi2 = np.fmin(chi2 + self._constraints.penalty(parameters), _WALL)
        best = chi2.argmin()
        if chi2[best] < self._lowest:
            if self._lowest < np.inf or (parameters[best] != self._start).any():
                self.path.append(parameters[best].copy())
            self._lowest = chi2[best]
        return chi2 + (outside**2).sum(axis=1)
