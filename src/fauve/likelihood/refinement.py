"""A second, careful search for the problems that the quick one may have got wrong."""

from dataclasses import replace

import numpy as np

from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix, inflation
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Model, Solution

# Beyond these, forward differences and the stopping rule cost the sixth digit.
_MANY_EVALUATIONS = 15
_ILL_CONDITIONED = 1e4

# Dampings from which to begin again, where the first undamped steps led to a plateau or a ridge.
_CAUTIOUS_DAMPINGS = (1.0, 1e4)
_DEGENERATE = 1e12

_MOST_LAST_STEPS = 25


def refine(
    careful: Model,
    solution: Solution,
    start: Array,
    constraints: Constraints,
    rows: Array,
    path: list[Array] | None = None,
) -> None:
    """Improve a solution in place with a careful model, where it was slow or ill-conditioned."""

    def search(which: Array, begin: Array, damping: float = 0.0, **limit: int) -> Solution:
        steps: list[Array] = []
        found = minimise(
            careful,
            begin[which],
            constraints.select(which),
            rows=rows[which],
            stopping=replace(careful.stopping, **limit),
            damping=damping,
            path=None if path is None else steps,
        )
        if path is not None:
            for points in steps:
                path.append(path[-1].copy())
                path[-1][which] = points
        return found

    def doubtful(which: Array, worst_inflation: float) -> Array:
        found, limits = solution.select(which), constraints.select(which)
        covariance = error_matrix(found.curvature, limits.precision, limits.fixed)
        return ~found.converged | (inflation(found.curvature, covariance) > worst_inflation)

    which = np.flatnonzero(np.isfinite(solution.chi2))
    slow = solution.evaluations[which] > _MANY_EVALUATIONS
    which = which[slow | doubtful(which, _ILL_CONDITIONED)]
    if not len(which):
        return
    found = search(which, solution.parameters)
    solution.update(which[np.isfinite(found.chi2)], found.select(np.isfinite(found.chi2)))
    for damping in _CAUTIOUS_DAMPINGS:
        lost = which[doubtful(which, _DEGENERATE)]
        found = search(lost, start, damping)
        better = found.chi2 < solution.chi2[lost] * (1 - careful.stopping.relative)
        solution.update(lost[better], found.select(better))

    # Chi-square is now too flat to judge a step, but the gradient is still accurate. So take
    # single steps for as long as they shrink.
    which = which[solution.converged[which]]
    last = np.full(len(which), np.inf)
    for _ in range(_MOST_LAST_STEPS):
        found = search(which, solution.parameters, most_evaluations=1)
        move = found.parameters - solution.parameters[which]
        size = np.einsum("nj,njj,nj->n", move, found.curvature, move)
        shrank = found.converged & (size < last)
        solution.update(which[shrank], found.select(shrank))
        going_on = shrank & (size > np.finfo(float).eps ** 1.25 * found.chi2)
        which, last = which[going_on], size[going_on]
        if not len(which):
            break
    if path is not None:
        path.append(solution.parameters.copy())
