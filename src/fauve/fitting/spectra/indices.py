"""Measure each index without its prior, and say which spectra must be fitted again without it."""

from typing import NamedTuple

import numpy as np

from fauve.fitting.spectra.estimate import Estimate
from fauve.kernels.jit import Array
from fauve.models.spectrum.problem import Problem
from fauve.models.spectrum.terms.indices import EMISSION, Veiling

# A prior is lifted where the data are this many sigmas from it. One that is lifted wrongly only
# widens the errors.
_REJECTED_SIGMAS = 2.5

# Emission is flagged from this many sigmas, and this many times the scatter of quiet stars.
_FLAGGED_SIGMAS, _FLAGGED_SIZE = 3.5, 4.0

# The data say nothing of an index if they lower its variance by less than this share.
_LEAST_LEARNT = 1e-6

EMISSION_NAMES = tuple(term.parameters[0].name for term in EMISSION)


class Indices(NamedTuple):
    """The (n, k) indices of a problem's table as the data alone give them, or NaN."""

    values: Array
    errors: Array

    @classmethod
    def of(cls, problem: Problem, estimate: Estimate) -> "Indices":
        columns, variance = problem.table.indices, estimate.covariance.indices
        learnt = 1 - variance * problem.constraints.precision[:, columns]
        learnt = np.where(learnt > _LEAST_LEARNT, learnt, np.nan)
        return cls(estimate.parameters[:, columns] / learnt, np.sqrt(variance / learnt))

    def rejecting(self, problem: Problem) -> Array:
        """Return (n, k), true where the data reject the prior. Emission cannot be negative."""
        sigmas = self.values / np.hypot(self.errors, problem.table.index_sizes)
        return np.where(_is_emission(problem), sigmas, np.abs(sigmas)) > _REJECTED_SIGMAS

    def glowing(self, problem: Problem) -> Array:
        """Tell which rows have significant emission."""
        least = np.maximum(_FLAGGED_SIGMAS * self.errors, _FLAGGED_SIZE * problem.table.index_sizes)
        return np.count_nonzero((self.values > least) & _is_emission(problem), axis=1) > 0

    def columns(self, problem: Problem) -> dict[str, Array]:
        """Return every index and its error, with NaN where these spectra do not show it."""
        names, columns = _names(problem), {}
        for name in (*EMISSION_NAMES, Veiling.parameters[0].name):
            for suffix, array in zip(("", "_error"), self, strict=True):
                found = array[:, names.index(name)] if name in names else np.nan
                columns[name + suffix] = np.full(problem.n_rows, found)
        return columns


def _names(problem: Problem) -> list[str]:
    return [problem.table.parameters[j].name for j in problem.table.indices]


def _is_emission(problem: Problem) -> Array:
    return np.isin(_names(problem), EMISSION_NAMES)
