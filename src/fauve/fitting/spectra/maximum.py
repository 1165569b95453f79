"""Maximum likelihood for a block of spectra."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fauve.fitting.spectra.estimate import MOST_REVIEWS, Estimate, begin, best_of_each, needs_review
from fauve.fitting.spectra.propagation import propagate
from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Solution
from fauve.likelihood.optimisers import Record, optimise
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.weights import review
from fauve.projection.guess import refine_seeds
from fauve.result import Flag

Guess = Callable[[SpectrumModel, Array, Array, Constraints], tuple[Array, Array]]
"""A first guess at the grid's parameters, called as `refine_seeds` is."""


# A second solution is this close in chi-square, and more than four sigmas away.
_NEARLY_EQUAL = 6.0
_DISTANT = 4.0**2


@dataclass(frozen=True, kw_only=True)
class MaximumLikelihood:
    """Search from every likely start, keep the best, and refit until the pixels' weights settle."""

    guess: Guess = refine_seeds
    optimiser: str = "lm"
    starts: int = 1
    steps: int | None = None
    seed: int = 0
    keep_path: bool = False
    errors: str = "curvature"

    def __call__(self, model: SpectrumModel, constraints: Constraints) -> Estimate:
        rows, starts = begin(model, constraints)
        owners, guesses = self.guess(model, rows, starts, constraints)
        rows, starts = rows[owners], starts[owners]
        starts[:, model.leading] = guesses
        model.fit_continuum(rows, starts)
        tried = minimise(model, starts, constraints.select(rows), rows=rows)
        winners = best_of_each(rows, tried.chi2, model.n_rows)
        best = tried.select(winners)
        n_rejected = _settle_weights(model, best, constraints)

        record = Record(self.keep_path)
        if self.optimiser != "lm" or self.starts > 1 or self.steps or self.keep_path:
            best = self._search_again(model, starts[winners], best, constraints, record)
        noise, systematic = propagate(model, best, constraints, self.errors == "sandwich")
        flags: Array = np.where(best.converged, 0, int(Flag.NOT_CONVERGED)) | record.flags
        flags[_rivalled(model, rows, tried, winners, noise + systematic)] |= int(
            Flag.SECOND_SOLUTION
        )
        reported = Constraints(*(array[:, : model.n_reported] for array in constraints))
        chi2 = np.maximum(best.chi2 - reported.penalty(best.parameters[:, : model.n_reported]), 0)
        return Estimate(
            best.parameters,
            noise,
            systematic,
            chi2,
            flags,
            n_rejected,
            record.columns,
            record.arrays,
            from_residuals=self.errors == "sandwich",
            sampled=error_matrix(best.curvature, constraints.precision, constraints.fixed)
            if self.optimiser == "mcmc"
            else None,
        )

    def _search_again(
        self,
        model: SpectrumModel,
        starts: Array,
        best: Solution,
        constraints: Constraints,
        record: Record,
    ) -> Solution:
        """Run the chosen optimiser from the first guess, now that the weights are final."""
        settings: dict[str, Any] = {"seed": self.seed, "starts": self.starts, "steps": self.steps}
        start = best.parameters if self.optimiser == "mcmc" else starts
        solution = optimise(model, start, constraints, self.optimiser, record=record, **settings)
        record.arrays = {name: a[..., : model.n_reported] for name, a in record.arrays.items()}
        return solution


def _settle_weights(model: SpectrumModel, best: Solution, constraints: Constraints) -> Array:
    """Reject outliers and measure unknown noise, refitting in place. Return the rejected counts."""
    n_rejected = np.zeros(model.n_rows, np.int64)
    rows = np.flatnonzero(needs_review(model))
    for _ in range(MOST_REVIEWS):
        if not len(rows):
            break
        changed, n_rejected[rows] = review(model, rows, best.parameters[rows])
        rows = rows[changed]
        best.update(
            rows, minimise(model, best.parameters[rows], constraints.select(rows), rows=rows)
        )
    return n_rejected


def _rivalled(
    model: SpectrumModel, rows: Array, tried: Solution, winners: Array, covariance: Array
) -> Array:
    """Return the rows for which some other search ended far away, but nearly as low."""
    leader = winners[rows]
    count = np.sum([arm.pixels.count for arm in model.arms], axis=0)
    misfit = np.maximum(tried.chi2[leader] / np.maximum(count[rows], 1), 1)
    close = tried.chi2 < tried.chi2[leader] + _NEARLY_EQUAL * misfit
    others = np.flatnonzero(close & (leader != np.arange(len(rows))))
    offsets = (tried.parameters[others] - tried.parameters[leader[others]])[:, : model.n_reported]
    variance = np.diagonal(covariance[rows[others]], axis1=1, axis2=2)
    return rows[others[(offsets**2 > _DISTANT * variance).any(axis=1)]]
