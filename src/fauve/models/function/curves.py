"""A user's function(x, *parameters), fitted to a block of data sets."""

from __future__ import annotations

from copy import copy

import numpy as np

from fauve.kernels.jit import Array, kernel, step
from fauve.likelihood.model import Constraints, Stopping
from fauve.likelihood.noise import weigh_counts
from fauve.models.data import Data, DataModel
from fauve.models.function.calls import Function
from fauve.models.function.differences import Point, differentiate

_ROUNDING = float(np.finfo(float).eps)


class CurveModel(DataModel):
    """Searches by forward differences and the normal equations.

    Its careful form, for the few problems that need it, uses central differences and QR.
    """

    # The last step is then below 1e-4 sigma, and what is left after it is smaller still.
    stopping = Stopping(tolerance=1e-300, relative=1e-10, most_evaluations=40)

    def __init__(
        self,
        data: Data,
        function: Function,
        constraints: Constraints,
        jacobian: Function | None = None,
        epsilon: float = _ROUNDING,
    ) -> None:
        """The function is never called out of bounds. `epsilon` is the precision of its values."""
        values = data.values.reshape(len(data.values), -1).astype(float)
        self._weights = np.where(np.isfinite(values), data.weights(), 0)
        self._values = np.where(self._weights > 0, values, 0)
        super().__init__(data, np.count_nonzero(self._weights, axis=1))
        self._function, self._jacobian, self._epsilon = function, jacobian, epsilon
        self._bounds = constraints.lower, constraints.upper
        self._whiteners: dict[bytes, Array] = {}

    def careful(self) -> CurveModel:
        careful = copy(self)
        careful.by_qr = True
        careful.stopping = Stopping(tolerance=1e-300, relative=1e-11, most_evaluations=2000)
        return careful

    def predict(self, rows: Array, parameters: Array) -> Array:
        return self._function(rows, parameters)

    def linearise(self, rows: Array, parameters: Array) -> Array:
        return self._weigh(rows, parameters, parameters.shape[1])[0]

    def misfit(self, rows: Array, parameters: Array) -> Array:
        return self._weigh(rows, parameters, 0)[1]

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        design, chi2 = self._weigh(rows, parameters, parameters.shape[1])
        systems = np.empty((len(rows), design.shape[1], design.shape[1]))
        _multiply(design, systems)
        systems[:, -1, -1] = chi2
        return systems

    def _weigh(self, rows: Array, parameters: Array, m: int) -> tuple[Array, Array]:
        """Return the design with m derivatives, which is all of them or none, and chi-square."""
        model = self._function(rows, parameters)
        weights = self._weights[rows]
        if self.data.noise == "estimated":
            weights /= self.level[rows, None]
        design = np.empty((len(rows), m + 1, model.shape[1]))
        if m and self._jacobian:
            slopes = self._jacobian(rows, parameters).reshape(len(rows), -1, m).swapaxes(1, 2)
            design[:, :m] = np.where(weights[:, None] > 0, slopes, 0) * weights[:, None]
        elif m:
            lower, upper = (bound[rows] for bound in self._bounds)
            point = Point(np.ascontiguousarray(parameters), lower, upper, model, weights)
            differentiate(
                self._function, rows, point, design, central=self.by_qr, epsilon=self._epsilon
            )
        chi2 = _subtract(self._values, rows, model, weights, self.data.noise == "poisson", design)
        if self.data.covariance is not None:
            with np.errstate(invalid="ignore", over="ignore"):
                for one, used in zip(design, weights > 0, strict=True):
                    one[:, used] = one[:, used] @ self._whitener(self.data.covariance, used)
                chi2 = (design[:, -1] ** 2).sum(axis=1)
        return design, chi2

    def _whitener(self, covariance: Array, used: Array) -> Array:
        """Return the matrix that makes the noise of these pixels white."""
        if (key := used.tobytes()) not in self._whiteners:
            root = np.linalg.cholesky(covariance[np.ix_(used, used)])
            self._whiteners[key] = np.linalg.inv(root).T
        return self._whiteners[key]


@kernel
def _subtract(
    values: Array, rows: Array, models: Array, weights: Array, poisson: bool, design: Array
) -> Array:
    """Put the residuals in the design's last row, and return chi-square or the deviance."""
    chi2, expected = np.empty(len(rows)), np.empty(models.shape[1])
    for i, row in enumerate(rows):
        total = size = 0.0
        for p in range(len(expected)):
            size += abs(values[row, p] * weights[i, p])
        # In an exact fit, what is left at a datum of 0 could otherwise shrink for ever.
        rounding = _ROUNDING * size / len(expected)
        for p in range(len(expected)):
            expected[p] = models[i, p] if weights[i, p] > 0 else 0.0
            residual = (values[row, p] - expected[p]) * weights[i, p]
            design[i, -1, p] = residual = 0.0 if abs(residual) < rounding else residual
            total += residual**2
        chi2[i] = weigh_counts(design[i], values[row], expected, weights[i]) if poisson else total
    return chi2


@step
def _multiply(design: Array, systems: Array) -> None:
    """Set systems = design @ design.T. For a few short rows, BLAS takes longer to be called."""
    for i in range(len(design)):
        for j in range(design.shape[1]):
            for k in range(j + 1):
                total = 0.0
                for p in range(design.shape[2]):
                    total += design[i, j, p] * design[i, k, p]
                systems[i, j, k] = systems[i, k, j] = total
