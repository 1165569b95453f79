"""Levenberg-Marquardt with bounds and priors, on a block of problems at once.

Each round evaluates the model for all problems that are still searching. Every decision is made
for one problem alone, so its result does not depend on the rest of the block.
"""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, step
from fauve.likelihood.model import Constraints, Model, Solution, Stopping
from fauve.likelihood.moves import pin_first_to_leave, solve_free, solve_free_by_qr

# The search starts undamped, as Gauss-Newton, and takes up this damping at its first failure.
_FIRST_DAMPING = 1e-3
_MOST_DAMPING = 1e16

# A step that gains this share of what it promised shows that the linear model can be trusted.
_GOOD_GAIN = 0.75
_POOR_GAIN = 0.25

# This much curvature across its range keeps a parameter that has no effect from leaping between
# its bounds.
_STIFFNESS = 0.1

# One without bounds may leap any distance, as a round source's angle does. That shows in its
# curvature, which is then this many times what the step assumed.
_LEAP = 1e4


class _Search(NamedTuple):
    """The state of n searches. `system` holds the normal equations at `best`, without priors."""

    best: Array
    trial: Array
    chi2: Array
    system: Array
    damping: Array
    promised: Array
    converged: Array


class _Roots(NamedTuple):
    """What steps by QR need besides: R, where R^T R is the system, at the trials and at `best`.

    Damping is in proportion to `steepest`, the largest curvature yet met in each parameter, so
    that a parameter whose effect fades does not run away (Moré 1978).
    """

    trial: Array
    best: Array
    steepest: Array


def minimise(
    model: Model,
    start: Array,
    constraints: Constraints,
    *,
    rows: Array | None = None,
    stopping: Stopping | None = None,
    damping: float = 0.0,
    path: list[Array] | None = None,
) -> Solution:
    """Minimise chi-square from (n, m) starting values.

    Search i works on the model's problem rows[i], so several searches can share a problem. An
    initial `damping` makes the first steps cautious. The (n, m) best points of each round are
    appended to `path`.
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
        damping=np.full(n, damping),
        promised=np.zeros(n),
        converged=np.zeros(n, bool),
    )
    roots = None
    if model.by_qr:
        roots = _Roots(np.zeros_like(search.system), np.zeros_like(search.system), np.zeros((n, m)))
    tolerances = float(stopping.tolerance), float(stopping.relative), float(stopping.last_step)
    scratch = np.empty((m, m + 1)), np.empty((3, m + 1)), np.empty(m, np.uint64)
    evaluations = np.zeros(n, np.int64)
    active = np.arange(n)
    for evaluation in range(1, stopping.most_evaluations + 1):
        if not len(active):
            break
        points = rows[active], trial.take(active, axis=0)
        if roots is None:
            systems = model.normal_equations(*points)
        else:
            systems, roots.trial[active] = _factorise(model, *points)
        evaluations[active] = evaluation
        active = active[
            : _advance(active, systems, search, roots, constraints, tolerances, scratch)
        ]
        if path is not None:
            path.append(search.best.copy())
    return Solution(
        search.best, search.chi2, search.system[:, :m, :m], search.converged, evaluations
    )


def _factorise(model: Model, rows: Array, parameters: Array) -> tuple[Array, Array]:
    """Return the (k, m + 1, m + 1) normal equations, and their roots R by QR."""
    design, size = model.linearise(rows, parameters), parameters.shape[1] + 1
    root = np.zeros((len(rows), size, size))
    root[:, : design.shape[2]] = np.linalg.qr(design.astype(float).swapaxes(1, 2), mode="r")
    systems = root.swapaxes(1, 2) @ root
    systems[:, -1, -1] = model.misfit(rows, parameters)
    return systems, root


@step
def _advance(
    active: Array,
    systems: Array,
    search: _Search,
    roots: _Roots | None,
    constraints: Constraints,
    tolerances: tuple[float, float, float],
    scratch: tuple[Array, Array, Array],
) -> int:
    """Judge each trial, and propose the next. Return how many go on, which now lead `active`.

    Where `roots` is None, numba compiles none of the code that uses it.
    """
    (absolute, relative, last_step), m, count = tolerances, search.best.shape[1], 0
    for slot, i in enumerate(active):
        gain = _judge(systems[slot], i, search, roots, constraints)
        if not np.isfinite(search.chi2[i]):
            continue
        tolerance = absolute + relative * abs(search.chi2[i])
        stiffness = 10 * tolerance if relative else _STIFFNESS
        while True:
            promised = _propose(i, search, roots, constraints, stiffness, scratch)
            if promised < -tolerance and search.damping[i] < _MOST_DAMPING:
                search.damping[i] = max(10 * search.damping[i], _FIRST_DAMPING)
            elif promised < tolerance and search.damping[i] > 0 and gain > _GOOD_GAIN:
                # The step may be short only because it is damped.
                search.damping[i], gain = 0.0, 0.0
            else:
                break
        search.promised[i] = promised
        length = 0.0
        for j in range(m):
            length += search.system[i, j, j] * (search.trial[i, j] - search.best[i, j]) ** 2
        if promised >= tolerance or length > last_step * tolerance:
            active[count] = i
            count += 1
        elif promised > -tolerance:
            search.converged[i] = True
            search.chi2[i] -= min(promised, abs(search.chi2[i]))
            for j in range(m):
                search.best[i, j] = search.trial[i, j]
    return count


@step
def _judge(
    system: Array, i: int, search: _Search, roots: _Roots | None, constraints: Constraints
) -> float:
    """Keep the trial if it is better, and adapt the damping. Return gained / promised."""
    m = len(system) - 1
    chi2 = system[m, m]
    for j in range(m):
        chi2 += constraints.precision[i, j] * (search.trial[i, j] - constraints.mean[i, j]) ** 2
        if not np.isfinite(system[j, j]):
            chi2 = np.inf
    # A narrow valley needs far less damping than a search by the normal equations can use.
    least = _FIRST_DAMPING if roots is None or search.damping[i] == 0 else 0.0
    if not chi2 < search.chi2[i] or _restrain_leaps(system, i, search, roots, constraints):
        search.damping[i] = max(10 * search.damping[i], least)
        return 0.0
    gain = (search.chi2[i] - chi2) / search.promised[i]
    if gain > _GOOD_GAIN:
        search.damping[i] /= 5
    elif gain < _POOR_GAIN:
        search.damping[i] = max(3 * search.damping[i], least)
    search.chi2[i] = chi2
    _copy(system, search.system[i])
    if roots is not None:
        _copy(roots.trial[i], roots.best[i])
    for j in range(m):
        search.best[i, j] = search.trial[i, j]
        if roots is not None:
            roots.steepest[i, j] = max(roots.steepest[i, j], system[j, j])
    return gain


@step
def _restrain_leaps(
    system: Array, i: int, search: _Search, roots: _Roots | None, constraints: Constraints
) -> bool:
    """Tell whether a parameter moved far only because it had next to no effect before the step.

    If so, give it the curvature that it has now, which keeps it still while the others move.
    """
    leapt = False
    for j in range(len(system) - 1):
        curvature, move = system[j, j], search.trial[i, j] - search.best[i, j]
        assumed = search.system[i, j, j] if roots is None else roots.steepest[i, j]
        if (
            curvature > _LEAP * (assumed + constraints.precision[i, j])
            and curvature * move**2 > search.chi2[i]
            and constraints.upper[i, j] - constraints.lower[i, j] == np.inf
        ):
            leapt = True
            if roots is None:
                search.system[i, j, j] = curvature
            else:
                roots.steepest[i, j] = curvature
    return leapt


@step
def _copy(matrix: Array, into: Array) -> None:
    for j in range(len(matrix)):
        for k in range(len(matrix)):
            into[j, k] = matrix[j, k]


@step
def _propose(
    i: int,
    search: _Search,
    roots: _Roots | None,
    constraints: Constraints,
    stiffness: float,
    scratch: tuple[Array, Array, Array],
) -> float:
    """Set the next trial to the damped step within the bounds. Return the fall that it promises."""
    best, trial, system = search.best[i], search.trial[i], search.system[i]
    lower, upper, precision = constraints.lower[i], constraints.upper[i], constraints.precision[i]
    matrix, vectors, free = scratch
    gradient, added, move = vectors[0], vectors[1], vectors[2]
    m, n_free = len(best), 0
    for j in range(m):
        trial[j] = best[j]
        gradient[j] = system[m, j] - precision[j] * (best[j] - constraints.mean[i, j])
        curvature = system[j, j] if roots is None else roots.steepest[i, j]
        added[j] = precision[j] + search.damping[i] * (curvature + precision[j])
        added[j] += stiffness / (upper[j] - lower[j]) ** 2
        if (best[j] > lower[j] or gradient[j] > 0) and (best[j] < upper[j] or gradient[j] < 0):
            free[n_free] = j
            n_free += lower[j] < upper[j]
    while n_free:
        if roots is None:
            solve_free(system, gradient, added, best, trial, free[:n_free], matrix, move)
        else:
            pulls = gradient, system[m], added
            solve_free_by_qr(roots.best[i], pulls, best, trial, free[:n_free], matrix, move)
        if not pin_first_to_leave(best, trial, lower, upper, free[:n_free], move):
            break
        n_free -= 1
    promised = 0.0
    for j in range(m):
        moved, row = trial[j] - best[j], system[j] if roots is None else roots.best[i, j]
        change = 0.0
        for k in range(m):
            change += row[k] * (trial[k] - best[k])
        promised += moved * (2 * gradient[j] - precision[j] * moved)
        promised -= change * (moved if roots is None else change)
    return promised
