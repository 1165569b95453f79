"""Asymmetric intervals from the profile of the likelihood."""

import numpy as np

from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Model

_MOST_ROUNDS = 8
_PRECISION = 0.03


def profile_intervals(model: Model, best: Array, constraints: Constraints, errors: Array) -> Array:
    """Return the (2, n, r) lower and upper one-sigma limits of the first r parameters.

    A limit lies where chi-square, minimised over all else, has risen by one, or else on the bound.
    Where the (n, r) `errors` are wider than the curvature says, the rise grows in proportion.
    """
    solution = minimise(model, best, constraints)
    r = errors.shape[1]
    inverse = error_matrix(solution.curvature, constraints.precision, constraints.fixed, r)
    variance = np.diagonal(inverse, axis1=1, axis2=2)
    limits = np.stack([best[:, :r], best[:, :r]])
    for j in range(r):
        rows = np.flatnonzero((errors[:, j] > 0) & np.isfinite(errors[:, j] + variance[:, j]))
        rise = np.maximum(errors[rows, j] ** 2 / variance[rows, j], 1)
        valley = inverse[rows, j] / variance[rows, j, None]
        for side, sign in enumerate((-1, 1)):
            search = model, rows, best[rows], solution.chi2[rows], constraints.select(rows)
            limits[side, rows, j] = _walk(*search, j, sign * valley, errors[rows, j].copy(), rise)
        unknown = np.isinf(errors[:, j] + variance[:, j])
        limits[:, unknown, j] = constraints.lower[unknown, j], constraints.upper[unknown, j]
    return limits


def _walk(
    model: Model,
    rows: Array,
    best: Array,
    chi2: Array,
    constraints: Constraints,
    j: int,
    valley: Array,
    distance: Array,
    rise: Array,
) -> Array:
    """Find how far along the `valley` parameter j can go, by bracketed secants in sigmas."""
    sign = valley[:, j]
    room = np.where(
        sign > 0, constraints.upper[:, j] - best[:, j], best[:, j] - constraints.lower[:, j]
    )
    inside, outside = np.zeros(len(rows)), np.full(len(rows), np.inf)
    active = np.flatnonzero(room > 0)
    distance = np.minimum(distance, room)
    for _ in range(_MOST_ROUNDS):
        if not len(active):
            break
        here, pinned = distance[active], constraints.select(active)
        start = best[active] + here[:, None] * valley[active]
        pinned.lower[:, j] = pinned.upper[:, j] = start[:, j]
        found = minimise(model, start, pinned, rows=rows[active])
        sigmas = np.sqrt(np.maximum(found.chi2 - chi2[active], 1e-2) / rise[active])
        inside[active] = np.where(sigmas < 1, here, inside[active])
        outside[active] = np.where(sigmas < 1, outside[active], here)
        secant, low, high = here / sigmas, inside[active], outside[active]
        secant = np.where(
            (secant >= low) & (secant <= high), secant, (low + np.minimum(high, 4 * here)) / 2
        )
        distance[active] = np.minimum(secant, room[active])
        active = active[np.abs(distance[active] - here) > _PRECISION * here]
    return best[:, j] + sign * distance
