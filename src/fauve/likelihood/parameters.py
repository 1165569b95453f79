"""One table of named parameters, from which every column, bound, prior and unit follows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints


@dataclass(frozen=True)
class Parameter:
    """One unknown of a fit.

    Attributes:
        bounds: the (lowest, highest) values that it may take.
        prior: the (mean, sigma) of a Gaussian, which holds unless the user gives another.
        transform: "square" for a width, whose square is fitted since the model is linear in that.
            A negative bound lets the square go negative, and the width is then reported as 0.
        reported: whether the result has a column for it. The rest are marginalised.
        index: for one of the rest, the sign with which the data may overrule its prior. The
            result says what they alone make of it.
        flagged: whether its row is flagged if it is on a bound or unconstrained.
    """

    name: str
    unit: str = ""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    prior: tuple[float, float] | None = None
    transform: Literal["square"] | None = None
    reported: bool = True
    index: Literal["positive", "either"] | None = None
    flagged: bool = True


class ParameterTable:
    """The m parameters of a fit, with the r reported ones first. Each name stands once.

    Attributes:
        names: of the reported parameters.
        limits: (2, r) their bounds.
        squared: the columns that are fitted as their squares.
        indices: the columns of the indices, which come next, and `index_sizes`, their priors.
        nuisance: the columns that are not reported and have priors.
    """

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        distinct = {parameter.name: parameter for parameter in parameters}
        self.parameters = rows = sorted(
            distinct.values(), key=lambda p: (not p.reported, not p.index)
        )
        self._columns = {parameter.name: j for j, parameter in enumerate(rows)}
        self.names = tuple(p.name for p in rows if p.reported)
        self.size, self.n_reported = len(rows), len(self.names)
        self._bounds = np.array([p.bounds for p in rows], float).T
        self._priors = np.array([p.prior or (0, np.inf) for p in rows], float).T
        self.limits = self._bounds[:, : self.n_reported]
        self.squared = self.columns(p for p in rows if p.transform)
        self.indices = self.columns(p for p in rows if p.index)
        self.index_sizes = self._priors[1, self.indices]
        self.nuisance = self.columns(p for p in rows if p.prior and not p.reported)

    def columns(self, parameters: Iterable[Parameter]) -> Array:
        """Return where some parameters stand."""
        return np.array([self._columns[parameter.name] for parameter in parameters], int)

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> int:
        return self._columns[name]

    def constrain(self, given: Constraints) -> Constraints:
        """Return (n, m) constraints on the fitted values, from a user's (n, r) on the reported."""
        r, own = self.n_reported, (*self._bounds, self._priors[0], self._priors[1] ** -2)
        whole = Constraints(*(np.tile(row, (len(given.lower), 1)) for row in own))
        lower, upper, mean, precision = (array[:, :r] for array in whole)
        lower[:], upper[:] = given.lower.clip(*self.limits), given.upper.clip(*self.limits)
        replaced = (given.precision > 0) | (lower == upper)
        np.copyto(mean, given.mean, where=replaced)
        np.copyto(precision, given.precision, where=replaced)
        for j in self.squared:
            # A prior on a width becomes one on its square with the same upper one-sigma limit.
            root = np.sqrt(precision[:, j])
            precision[:, j] = (root**2 / (2 * np.abs(mean[:, j]) * root + 1)) ** 2
            for array in (lower, upper, mean):
                array[:, j] *= np.abs(array[:, j])
        return whole

    def to_fitted(self, values: Array) -> Array:
        """Return the fitted form of (..., r or m) values."""
        fitted = values.copy()
        fitted[..., self.squared] *= np.abs(fitted[..., self.squared])
        return fitted

    def to_reported(self, fitted: Array) -> Array:
        """Return the (..., r) reported form of (..., r or m) fitted values."""
        values = fitted[..., : self.n_reported].copy()
        values[..., self.squared] = np.maximum(values[..., self.squared], 0) ** 0.5
        return values

    def jacobian(self, fitted: Array, covariance: Array) -> Array:
        """Return (n, r, r) slopes of the reported values along the fitted ones.

        For a square they are secants across one sigma, which stay finite at zero.
        """
        slopes = np.tile(np.eye(self.n_reported), (len(fitted), 1, 1))
        for j in self.squared:
            square, sigma = np.maximum(fitted[:, j], 0), np.sqrt(np.abs(covariance[:, j, j]))
            roots = np.sqrt(square + sigma) + np.sqrt(np.maximum(square - sigma, 0))
            slopes[:, j, j] = 1 / np.maximum(roots, 1e-9)
        return slopes


def amplitudes(name: str, count: int) -> tuple[Parameter, ...]:
    """Return the parameters of some nuisance vectors, each of which is one sigma in size."""
    return tuple(Parameter(f"{name} {k}", prior=(0, 1), reported=False) for k in range(count))
