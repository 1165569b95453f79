"""Complete an estimate that a projection made: its velocity, continuum, outliers and errors."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fauve.fitting.spectra.estimate import Covariance, Estimate, begin, best_of_each
from fauve.fitting.spectra.propagation import propagate
from fauve.kernels.jit import Array
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Model, Stopping
from fauve.models.spectrum.problem import Problem
from fauve.projection.estimators import Estimator, estimate

ONE_STEP = Stopping(tolerance=1e30, most_evaluations=1)
"""Take one Gauss-Newton step, which solves a linear problem."""


def by_projection(problem: Problem, estimator: Estimator) -> Estimate:
    """Kernel regression, or the nearest model, for a block of spectra."""
    rows, found = begin(problem)
    found[:, problem.labels] = estimate(estimator, problem, rows, found)
    problem.fit_continuum(rows, found)
    if len(rows) > problem.n_rows:
        found = found[best_of_each(rows, problem.misfit(rows, found), problem.n_rows)]
    rows = np.flatnonzero(needs_polish(problem))
    polish(problem, rows, found, partial(project_again, estimator, problem))
    return Estimate(found, *errors_of_any(problem, found), np.zeros(problem.n_rows, int))


def project_again(estimator: Estimator, problem: Problem, rows: Array, parameters: Array) -> None:
    """Estimate some rows' labels in place, at a better velocity and with the latest weights."""
    if problem.settings.velocities:
        _fit_the_rest(problem, rows, parameters)
    parameters[rows, problem.labels] = estimate(estimator, problem, rows, parameters[rows])


def needs_polish(problem: Problem) -> Array:
    """Tell which rows have unknowns besides the labels, or weights to be settled."""
    return problem.unsettled() | (problem.size + problem.arms[0].n_knots > problem.labels.stop)


def polish(
    problem: Problem, rows: Array, parameters: Array, update: Callable[[Array, Array], None]
) -> None:
    """Have `update` estimate some rows' labels, and fit the rest, until the weights settle.

    `update` leaves the rest near their best, so one step takes them there.
    """
    curvature = np.zeros((problem.n_rows * bool(len(rows)), problem.size, problem.size))

    def refit(some: Array) -> None:
        update(some, parameters)
        if problem.size > problem.labels.stop:
            curvature[some] = _fit_the_rest(problem, some, parameters, ONE_STEP)

    if len(rows):
        problem.classify(rows, parameters[rows])
        refit(rows)
        problem.settle(rows, parameters, refit, curvature)


def _fit_the_rest(
    problem: Problem, rows: Array, parameters: Array, stopping: Stopping | None = None
) -> Array:
    """Fit all but the labels for some rows, in place. Return the curvature."""
    held, labels = problem.constraints.select(rows), problem.labels
    held.lower[:, labels] = held.upper[:, labels] = parameters[rows, labels]
    found = minimise(problem, parameters[rows], held, rows=rows, stopping=stopping)
    parameters[rows] = found.parameters
    return found.curvature


def errors_of_any(problem: Problem, parameters: Array) -> tuple[Covariance, Array]:
    """Return the `covariance` and `chi2` of an `Estimate`, however it was made.

    Given the data, the truth scatters about the likelihood's peak. So any other estimate is off by
    that scatter, plus its own distance from the peak, which one Gauss-Newton step measures.
    """
    here = _Linearised(problem.normal_equations(np.arange(problem.n_rows), parameters))
    peak = minimise(here, parameters, problem.constraints, stopping=ONE_STEP)
    found = propagate(problem, peak)
    move = (peak.parameters - parameters)[:, : problem.n_reported]
    chi2 = here.systems[:, -1, -1] + problem.nuisance_penalty(parameters)
    return found._replace(systematic=found.systematic + move[:, :, None] * move[:, None]), chi2


class _Linearised(Model):
    """Normal equations that are already known, for a search of one step."""

    def __init__(self, systems: Array) -> None:
        self.systems = systems

    def linearise(self, rows: Array, parameters: Array) -> Array:
        values, axes = np.linalg.eigh(self.systems[rows])
        return axes * np.sqrt(np.maximum(values, 0))[:, None]

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        return self.systems[rows]
