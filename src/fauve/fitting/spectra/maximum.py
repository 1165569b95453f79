"""Maximum likelihood for a block of spectra."""

import numpy as np

from fauve.fitting.spectra.estimate import Estimate, Guess, begin, best_of_each
from fauve.fitting.spectra.propagation import propagate
from fauve.fitting.spectra.settings import Settings
from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Solution, Stopping
from fauve.likelihood.optimisers import Record, optimise
from fauve.models.spectrum.problem import Problem
from fauve.result import Flag

# Real stars nearly always have their weights revised, so their first search need only come near.
# And their errors have a floor, so the last may stop sooner than the usual one.
_ROUGH = Stopping(tolerance=100.0, most_evaluations=40)
_WITHIN_FLOOR = Stopping(tolerance=0.7, most_evaluations=40)

# A second solution is this close in chi-square, and more than four sigmas away.
_NEARLY_EQUAL = 6.0
_DISTANT = 4.0**2


def maximum_likelihood(problem: Problem, guess: Guess, settings: Settings) -> Estimate:
    """Search from every likely start, keep the best, and refit until the pixels' weights settle."""
    rows, starts = begin(problem)
    owners, guesses = guess(problem, rows, starts)
    rows, starts = rows[owners], starts[owners]
    starts[:, problem.labels] = guesses
    return search_from(problem, rows, starts, settings)


def search_from(
    problem: Problem, rows: Array, starts: Array, settings: Settings, tried: Solution | None = None
) -> Estimate:
    """Finish a fit from (k, m) starts, at least one for each row and with its likeliest first.

    `tried` holds any rough searches that have already been made from them.
    """
    constraints, r = problem.constraints, problem.n_reported
    is_real = problem.emulator.knows_its_errors
    first, last = (_ROUGH, _WITHIN_FLOOR) if is_real else (None, None)
    unfinished = np.full(problem.n_rows, is_real or tried is not None)
    if tried is None:
        problem.classify(np.arange(problem.n_rows), starts[np.unique(rows, return_index=True)[1]])
        problem.fit_continuum(rows, starts)
        tried = minimise(problem, starts, constraints.select(rows), rows=rows, stopping=first)
    winners = best_of_each(rows, tried.chi2, problem.n_rows)
    best = tried.select(winners)

    def refit(some: Array) -> None:
        start, limits, unfinished[some] = best.parameters[some], constraints.select(some), False
        best.update(some, minimise(problem, start, limits, rows=some, stopping=last))

    problem.settle(np.arange(problem.n_rows), best.parameters, refit, best.curvature, rough=is_real)
    # Where elements are still to be fitted, this is only their start.
    is_start = bool(settings.elements)
    if len(rough := np.flatnonzero(unfinished)) and not is_start:
        refit(rough)
        lifted = rough[problem.lift_priors(rough, best.parameters[rough], best.curvature[rough])]
        if len(lifted):
            refit(lifted)
            problem.settle(lifted, best.parameters, refit, best.curvature)
    record, sampling = Record(settings.keep_path), settings.optimiser == "mcmc"
    if settings.optimiser != "lm" or settings.starts > 1 or settings.steps or settings.keep_path:
        # The chosen optimiser runs from the first guess, now that the weights are final.
        start = best.parameters if sampling else starts[winners]
        search = {name: getattr(settings, name) for name in ("seed", "starts", "steps")}
        best = optimise(problem, start, constraints, settings.optimiser, record=record, **search)
    from_residuals = settings.errors == "sandwich"
    covariance = propagate(problem, best, from_residuals, rough=is_start)
    flags: Array = np.where(best.converged, 0, int(Flag.NOT_CONVERGED)) | record.flags
    flags[_rivalled(problem, rows, tried, winners, covariance.total)] |= int(Flag.SECOND_SOLUTION)
    priors = Constraints(*(array[:, :r] for array in constraints)).penalty(best.parameters[:, :r])
    found = best.parameters, covariance, np.maximum(best.chi2 - priors, 0), flags
    arrays = {name: array[..., :r] for name, array in record.arrays.items()}
    sampled = (
        error_matrix(best.curvature, constraints.precision, constraints.fixed) if sampling else None
    )
    return Estimate(*found, record.columns, arrays, from_residuals, sampled)


def _rivalled(
    problem: Problem, rows: Array, tried: Solution, winners: Array, covariance: Array
) -> Array:
    """Return the rows for which some other search ended far away, but nearly as low."""
    leader = winners[rows]
    count = np.sum([arm.noise.n_used for arm in problem.arms], axis=0)
    misfit = np.maximum(tried.chi2[leader] / np.maximum(count[rows], 1), 1)
    close = tried.chi2 < tried.chi2[leader] + _NEARLY_EQUAL * misfit
    others = np.flatnonzero(close & (leader != np.arange(len(rows))))
    offsets = (tried.parameters[others] - tried.parameters[leader[others]])[:, : problem.n_reported]
    variance = np.diagonal(covariance[rows[others]], axis1=1, axis2=2)
    return rows[others[(offsets**2 > _DISTANT * variance).any(axis=1)]]
