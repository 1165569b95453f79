"""What the engine asks of a model, and what it may be told about the parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array


@dataclass(frozen=True, kw_only=True)
class Stopping:
    """When the search for a minimum ends.

    Attributes:
        tolerance: the search has converged when its next step promises a smaller fall in
            chi-square than this. That step is still taken.
        relative: this share of chi-square is added to the tolerance, which makes the search
            independent of the scale of the errors.
        last_step: the last step is not checked, and in a nearly flat valley it may be too long to
            trust. The search goes on while that step's moves, each made alone, would raise
            chi-square by more than this many tolerances.
        most_evaluations: it gives up after this many.
    """

    tolerance: float = 0.01
    relative: float = 0.0
    last_step: float = np.inf
    most_evaluations: int = 50


class Model(ABC):
    """A block of n independent least-squares problems, each with the same m parameters.

    Methods take `rows`, (k,) numbers of the problems that are asked about, and their (k, m)
    `parameters`. A row's answer never depends on which other rows are asked about.

    Attributes:
        stopping: when a search ends.
        by_qr: find steps by QR, not from the normal equations. That is slower, but loses half as
            many digits, and so can follow long narrow valleys.
    """

    stopping = Stopping()
    by_qr = False

    @abstractmethod
    def linearise(self, rows: Array, parameters: Array) -> Array:
        """Return (k, m + 1, n_pixels): the Jacobian's m rows, and then the residuals.

        Residuals are (data - model) / error, and the Jacobian is d(model / error)/d(parameter).
        Both are 0 at pixels that are left out.
        """

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        """Return float64 (k, m + 1, m + 1): the products of the rows of `linearise`.

        The curvature is [:m, :m], the downhill gradient [m, :m] and chi-square [m, m]. A model may
        override this with a faster way to the same numbers.
        """
        design = self.linearise(rows, parameters).astype(np.float64, copy=False)
        return design @ design.swapaxes(1, 2)

    def misfit(self, rows: Array, parameters: Array) -> Array:
        """Return (k,) chi-square. A model may override this to skip the derivatives."""
        return self.normal_equations(rows, parameters)[:, -1, -1]

    def careful(self) -> Model | None:
        """Return a slower, more precise form of the model for hard problems, if it has one."""
        return None


class Constraints(NamedTuple):
    """Bounds and Gaussian priors, each (n, m). Equal bounds fix a parameter.

    A prior adds precision x (parameter - mean)^2 to chi-square, so a precision of 0 is no prior.
    """

    lower: Array
    upper: Array
    mean: Array
    precision: Array

    @classmethod
    def none(cls, n: int, m: int) -> Constraints:
        """Return constraints that leave everything free, in arrays that can be filled in."""
        return cls(*(np.full((n, m), value) for value in (-np.inf, np.inf, 0.0, 0.0)))

    def select(self, rows: Array | slice) -> Constraints:
        """Return the constraints of some rows."""
        return Constraints(*(array[rows] for array in self))

    @property
    def fixed(self) -> Array:
        """(n, m) true where a parameter cannot move."""
        return self.lower == self.upper

    def penalty(self, parameters: Array) -> Array:
        """Return (n,) what the priors add to chi-square."""
        return (self.precision * (parameters - self.mean) ** 2).sum(axis=1)

    def at_bound(self, parameters: Array) -> Array:
        """Return (n, m), true where a parameter that could move lies on a bound."""
        return (parameters <= self.lower) != (parameters >= self.upper)


class Solution(NamedTuple):
    """Where the searches of n problems ended.

    Attributes:
        parameters: (n, m).
        chi2: (n,), including the priors' terms.
        curvature: (n, m, m) Jacobian^T Jacobian, without the priors.
        converged: (n,).
        evaluations: (n,) how many each search took.
    """

    parameters: Array
    chi2: Array
    curvature: Array
    converged: Array
    evaluations: Array

    def select(self, rows: Array | slice) -> Solution:
        """Return the solutions of some rows."""
        return Solution(*(array[rows] for array in self))

    def update(self, rows: Array, other: Solution) -> None:
        """Overwrite some rows with the rows of another solution."""
        for mine, theirs in zip(self, other, strict=True):
            mine[rows] = theirs
