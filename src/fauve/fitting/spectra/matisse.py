"""MATISSE for a block of spectra: by stored projections where they apply, and by fits elsewhere."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fauve.fitting.spectra.estimate import Covariance, Estimate, Guess, begin, best_of_each
from fauve.fitting.spectra.local import LocalFits
from fauve.fitting.spectra.projected import errors_of_any, needs_polish, polish, project_again
from fauve.kernels.jit import Array
from fauve.models.spectrum.problem import Problem
from fauve.projection.coordinates import Observed, ReducedModels
from fauve.projection.estimators import nearest_model
from fauve.projection.matisse import Matisse, Projector
from fauve.projection.restored import Likeness, compare
from fauve.projection.walk import Walk
from fauve.result import Flag


class Attempts(NamedTuple):
    """Walks of some rows, with their (k, m) parameters and how well those restore the spectra."""

    rows: Array
    parameters: Array
    observed: Observed
    walk: Walk
    likeness: Likeness


def matisse(problem: Problem, settings: Matisse, guess: Guess | None) -> Estimate:
    """MATISSE, from B0 or from another first guess."""
    _, parameters, observed, walk, likeness = locate(problem, settings, guess)
    stored, slots = ReducedModels.of(problem).cached(Projector, settings).used(observed, walk)
    n, d, r = problem.n_rows, problem.labels.stop, problem.n_reported
    noise, systematic = np.zeros((2, n, r, r))
    covariance = Covariance(noise, systematic, np.zeros((n, len(problem.table.indices))))
    noise[:, :d, :d] = stored.gain.take(slots, axis=0) * observed.noise[:, None, None] ** 2
    systematic[:, :d, :d] = stored.bias.take(slots, axis=0)

    rows = np.flatnonzero(~observed.is_uniform | needs_polish(problem) | _is_special(problem))
    if len(rows):
        if settings.is_tuned:
            fits = LocalFits(problem, settings, observed.noise, walk.settled)
            polish(problem, rows, parameters, fits.update)
            errors = fits.errors()
        else:
            polish(problem, rows, parameters, partial(project_again, settings, problem))
            errors = errors_of_any(problem, parameters)[0]
        _assign(covariance, rows, _select(errors, rows))
        _assign(likeness, rows, compare(problem, rows, parameters[rows]))

    flags = np.where(walk.settled, 0, int(Flag.NOT_CONVERGED))
    flags[likeness.without_noise < settings.threshold] |= Flag.REJECTED
    chi2 = likeness.chi2 + problem.nuisance_penalty(parameters)
    return Estimate(parameters, covariance, chi2, flags, {"correlation": likeness.correlation})


def locate(problem: Problem, settings: Matisse, guess: Guess | None) -> Attempts:
    """Return each row's best walk through the stored projections."""
    projector = ReducedModels.of(problem).cached(Projector, settings)
    rows, parameters = begin(problem)
    if guess:
        owners, starts = guess(problem, rows, parameters)
        rows, parameters = rows[owners], parameters[owners]
    observed = projector.reduced.observe(problem, rows, parameters)
    walk = projector.walk(observed, starts if guess else projector.first(observed))
    best = _judged(problem, rows, parameters, observed, walk)
    if not np.array_equal(rows, np.arange(problem.n_rows)):
        best = _select(best, best_of_each(rows, best.likeness.chi2, problem.n_rows))
    if settings.retry and settings.local:
        _retry(problem, projector, best)
    return best


def _judged(
    problem: Problem, rows: Array, parameters: Array, observed: Observed, walk: Walk
) -> Attempts:
    """Restore each spectrum from where its walk ended, and compare."""
    parameters[:, problem.labels] = walk.points
    parameters = parameters.clip(*(bound.take(rows, axis=0) for bound in problem.constraints[:2]))
    problem.fit_continuum(rows, parameters)
    return Attempts(rows, parameters, observed, walk, compare(problem, rows, parameters, observed))


def _retry(problem: Problem, projector: Projector, best: Attempts) -> None:
    """Walk the doubtful rows again from the nearest model, and put what fits better in `best`."""
    rows = np.flatnonzero(best.likeness.doubtful | ~best.walk.settled)
    if not len(rows):
        return
    observed = projector.reduced.observe(problem, rows, best.parameters[rows], nearest=True)
    walk = projector.walk(observed, nearest_model(projector.reduced, observed))
    moved = np.flatnonzero(walk.nodes != best.walk.nodes[rows])
    if len(moved):
        rows, observed, walk = (_select(part, moved) for part in (rows, observed, walk))
        again = _judged(problem, rows, best.parameters[rows], observed, walk)
        better = np.flatnonzero(again.likeness.chi2 < best.likeness.chi2[rows])
        _assign(best, rows[better], _select(again, better))


def _is_special(problem: Problem) -> Array:
    """Tell which rows have what no stored projection knows of: constraints or correlated noise."""
    lower, upper, _, precision = (array[:, problem.labels] for array in problem.constraints)
    bounds, special = problem.grid.bounds, np.zeros(problem.n_rows, bool)
    special[np.nonzero((lower > bounds[0]) | (upper < bounds[1]) | (precision > 0))[0]] = True
    return special | problem.arms[0].noise.correlated


def _select(nested: Any, rows: Array) -> Any:
    if isinstance(nested, np.ndarray):
        return nested[rows]
    return nested and nested._make(_select(part, rows) for part in nested)


def _assign(nested: Any, rows: Array, values: Any) -> None:
    if isinstance(nested, np.ndarray):
        nested[rows] = values
    elif nested is not None and values is not None:
        for part, value in zip(nested, values, strict=True):
            _assign(part, rows, value)
