"""Levenberg-Marquardt with bounds and priors, on a block of problems at once.

Each round evaluates the model for all problems that are still searching. Every decision is made
for one problem alone, so its result does not depend on the rest of the block.
"""

from typing import NamedTuple

import numpy as np

from fauve.jit import Array, kernel, step
from fauve.likelihood.cholesky import factorise, solve
from fauve.likelihood.model import Constraints, Model, Solution, Stopping

# The search starts undamped, as Gauss-Newton, and takes up this damping at its first failure.
_FIRST_DAMPING = 1e-3
_MOST_DAMPING = 1e16

# A step that gains this share of what it promised shows that the linear model can be trusted.
_GOOD_GAIN = 0.75
_POOR_GAIN = 0.25


class _Search(NamedTuple):
    """The state of n searches. `system` holds the normal equations at `best`, without priors."""

    best: Array
    trial: Array
    chi2: Array
    system: Array
    damping: Array
    promised: Array
    converged: Array


def minimise(
    model: Model,
    start: Array,
    constraints: Constraints,
    *,
    rows: Array | None = None,
    stopping: Stopping | None = None,
) -> Solution:
    """Minimise chi-square from (n, m) starting values.

    Search i works on the model's problem rows[i], so several searches can share a problem.
    """
    n, m = start.shape
    rows = np.arange(n) if rows is None else rows
    stopping = stopping or model.stopping
    trial = np.clip(start, constraints.lower, constraints.upper, order="C")
    search = _Search(
        best=trial.copy(),
        trial=trial,
        chi2=np.full(n, np.inf),
        system=np.zeros((n, m + 1, m + 1)),
        damping=np.zeros(n),
        promised=np.zeros(n),
        converged=np.zeros(n, bool),
    )
    evaluations = np.zeros(n, np.int64)
    active = np.arange(n)
    for evaluation in range(1, stopping.most_evaluations + 1):
        if not len(active):
            break
        systems = model.normal_equations(rows[active], trial.take(active, axis=0))
        evaluations[active] = evaluation
        active = _advance(active, systems, search, constraints, stopping.tolerance)
    return Solution(
        search.best, search.chi2, search.system[:, :m, :m], search.converged, evaluations
    )


@kernel
def _advance(
    active: Array, systems: Array, search: _Search, constraints: Constraints, tolerance: float
) -> Array:
    """Judge each trial, and propose the next. Return the searches that go on."""
    m = search.best.shape[1]
    matrix, vectors, free = np.empty((m, m)), np.empty((3, m)), np.empty(m, np.int64)
    going_on, count = np.empty_like(active), 0
    for slot, i in enumerate(active):
        gain = _judge(systems[slot], i, search, constraints)
        if not np.isfinite(search.chi2[i]):
            continue
        while True:
            promised = _propose(i, search, constraints, matrix, vectors, free)
            if promised < -tolerance and search.damping[i] < _MOST_DAMPING:
                search.damping[i] = max(10 * search.damping[i], _FIRST_DAMPING)
            elif promised < tolerance and search.damping[i] > 0 and gain > _GOOD_GAIN:
                # The step may be short only because it is damped.
                search.damping[i], gain = 0.0, 0.0
            else:
                break
        search.promised[i] = promised
        if promised >= tolerance:
            going_on[count] = i
            count += 1
        elif promised > -tolerance:
            search.converged[i] = True
            search.chi2[i] = max(search.chi2[i] - promised, 0.0)
            for j in range(m):
                search.best[i, j] = search.trial[i, j]
    return going_on[:count]


@step
def _judge(system: Array, i: int, search: _Search, constraints: Constraints) -> float:
    """Keep the trial if it is better, and adapt the damping. Return gained / promised."""
    m = len(system) - 1
    chi2 = system[m, m]
    for j in range(m):
        chi2 += constraints.precision[i, j] * (search.trial[i, j] - constraints.mean[i, j]) ** 2
        if not np.isfinite(system[j, j]):
            chi2 = np.inf
    if not chi2 < search.chi2[i]:
        search.damping[i] = max(10 * search.damping[i], _FIRST_DAMPING)
        return 0.0
    gain = (search.chi2[i] - chi2) / search.promised[i]
    if gain > _GOOD_GAIN:
        search.damping[i] /= 5
    elif gain < _POOR_GAIN:
        search.damping[i] = max(3 * search.damping[i], _FIRST_DAMPING)
    search.chi2[i] = chi2
    for j in range(m + 1):
        for k in range(m + 1):
            search.system[i, j, k] = system[j, k]
    for j in range(m):
        search.best[i, j] = search.trial[i, j]
    return gain


@step
def _propose(
    i: int, search: _Search, constraints: Constraints, matrix: Array, vectors: Array, free: Array
) -> float:
    """Set the next trial to the damped step within the bounds. Return the fall that it promises."""
    best, trial, system = search.best[i], search.trial[i], search.system[i]
    lower, upper, precision = constraints.lower[i], constraints.upper[i], constraints.precision[i]
    gradient, diagonal, move = vectors[0], vectors[1], vectors[2]
    m, n_free = len(best), 0
    for j in range(m):
        trial[j] = best[j]
        gradient[j] = system[m, j] - precision[j] * (best[j] - constraints.mean[i, j])
        # The last term keeps a parameter that has no effect from leaping between its bounds.
        diagonal[j] = (system[j, j] + precision[j]) * (1 + search.damping[i])
        diagonal[j] += 0.1 / (upper[j] - lower[j]) ** 2
        if (best[j] > lower[j] or gradient[j] > 0) and (best[j] < upper[j] or gradient[j] < 0):
            free[n_free] = j
            n_free += lower[j] < upper[j]
    while n_free:
        _solve_free(system, gradient, diagonal, best, trial, free[:n_free], matrix, move)
        if not _pin_first_to_leave(best, trial, lower, upper, free[:n_free], move):
            break
        n_free -= 1
    promised = 0.0
    for j in range(m):
        pull = 2 * gradient[j] - precision[j] * (trial[j] - best[j])
        for k in range(m):
            pull -= system[j, k] * (trial[k] - best[k])
        promised += pull * (trial[j] - best[j])
    return promised


@step
def _solve_free(
    system: Array,
    gradient: Array,
    diagonal: Array,
    best: Array,
    trial: Array,
    free: Array,
    matrix: Array,
    move: Array,
) -> None:
    """Solve for the free parameters' `move`, given how far `trial` has moved the pinned ones."""
    for a, j in enumerate(free):
        move[a] = gradient[j]
        if len(free) < len(best):
            for k in range(len(best)):
                move[a] -= system[j, k] * (trial[k] - best[k])
        for b in range(a):
            matrix[a, b] = system[j, free[b]]
        matrix[a, a] = diagonal[j]
    factorise(matrix, len(free))
    solve(matrix, move, len(free))


@step
def _pin_first_to_leave(
    best: Array, trial: Array, lower: Array, upper: Array, free: Array, move: Array
) -> bool:
    """Take the move if it stays within bounds. If not, pin the parameter that leaves first."""
    first, share = -1, 1.0
    for a, j in enumerate(free):
        room = (upper[j] if move[a] > 0 else lower[j]) - best[j]
        if abs(room) < share * abs(move[a]):
            first, share = a, room / move[a]
    if first < 0:
        for a, j in enumerate(free):
            trial[j] = min(max(best[j] + move[a], lower[j]), upper[j])
        return False
    j = free[first]
    trial[j] = upper[j] if move[first] > 0 else lower[j]
    free[first] = free[-1]
    return True
