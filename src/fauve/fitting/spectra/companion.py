"""The quick test for a second star, and the starts of a fit of two.

A pair that is close in velocity passes for one star that rotates, and a wide pair leaves a second
set of lines in the residuals. Either way, sharp copies of the fitted star at other velocities then
explain much of what the fit has left.
"""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array
from fauve.kernels.products import products
from fauve.likelihood.covariance import error_matrix
from fauve.models.spectrum.guessing.velocity import find_velocities
from fauve.models.spectrum.problem import Problem, add_into
from fauve.models.spectrum.terms.operators import VARIANCE_PER_SQUARE
from fauve.spectra.wavelengths import SPEED_OF_LIGHT

# A star is a suspect if its lines have this share more variance than the instrument's, or if a
# template lowers chi-square this much in its residuals, beyond what errors of the models would.
_BROAD, _SECOND_LINES = 0.8, 8.0

LEAST_FALL = 15.0
"""In chi-square. Under one real single star in a hundred passes it."""

# The errors of the models, or of the wavelengths, can pass for a copy with this share of the light.
_SPURIOUS = 0.02

_DESIGN_VALUES = 1 << 20


class _Signs(NamedTuple):
    """What the fit of one star to each of n spectra shows of a second.

    Attributes:
        close: the rms km/s that its broadenings amount to.
        distant: km/s from it to the likeliest lines in its residuals.
        score: the fall in chi-square that those give.
    """

    close: Array
    distant: Array
    score: Array

    @classmethod
    def of(cls, problem: Problem, parameters: Array) -> "_Signs":
        arms, broadenings = problem.arms, problem.settings.broadenings
        variances = [VARIANCE_PER_SQUARE[broadening.name] for broadening in broadenings]
        variance = parameters[:, problem.table.columns(broadenings)] @ variances
        j = problem.velocities[0]
        low, high = (np.full(problem.n_rows, end) for end in problem.table.limits[:, j])
        peaks, score = find_velocities(arms, low, high, [arm.unexplained for arm in arms])
        return cls(np.sqrt(np.maximum(variance, 0)), peaks[:, 0] - parameters[:, j], score)


def companion_fall(problem: Problem, parameters: Array) -> Array:
    """Return (n,) the fall in chi-square that a companion would give, or 0 if there is no sign."""
    signs, fall = _Signs.of(problem, parameters), np.zeros(problem.n_rows)
    line = min(arm.prepared.width.mean() for arm in problem.arms) * SPEED_OF_LIGHT
    least = _SECOND_LINES + (2 * _SPURIOUS) ** 2 * problem.line_signal
    close = np.where(signs.close**2 > _BROAD * line**2, signs.close, 0)
    rows = np.flatnonzero((close > 0) | (signs.score > least))
    n_values = problem.size * sum(arm.pixels.flux.shape[1] for arm in problem.arms)
    size = max(_DESIGN_VALUES // n_values, 8)
    for some in (rows[first : first + size] for first in range(0, len(rows), size)):
        fall[some] = _fall(problem, some, parameters[some], close[some], signs.distant[some])
    return fall


def _fall(problem: Problem, rows: Array, parameters: Array, close: Array, distant: Array) -> Array:
    """Return the fall in chi-square that three close copies and a distant one give."""
    m, sharp = problem.size, parameters.copy()
    sharp[:, problem.table.squared] = np.minimum(sharp[:, problem.table.squared], 0)
    offsets = np.column_stack([-1.5 * close, 0 * close, 1.5 * close, distant])
    some, k = np.nonzero((close[:, None] > 0) | [False, False, False, True])
    moved = sharp[some]
    moved[:, problem.velocities] += offsets[some, k, None]
    # The copies come first, so that only their rows of the inverse are needed.
    system = np.zeros((len(rows), 4 + m + 1, 4 + m + 1))
    for arm in problem.arms:
        design, columns = problem.linearise_arm(arm, rows, parameters)
        copies = np.zeros((len(rows), 4, design.shape[2]), np.float32)
        copies[some, k] = design[some, -1] - problem.residuals(arm, rows[some], moved)
        part = products(np.concatenate([copies, design], axis=1))
        add_into(part, np.r_[:4, 4 + columns], system)
    # No copy can hold more than all the light, which keeps those that coincide apart.
    precision = np.hstack([np.ones((len(rows), 4)), problem.constraints.precision[rows]])
    fixed = np.hstack([np.zeros((len(rows), 4), bool), problem.constraints.select(rows).fixed])
    inverse = error_matrix(system[:, :-1, :-1], precision, fixed, 4)[:, :, :4]
    # A star cannot take light away. Holding the distant copy at none conditions the others.
    dark = np.einsum("nj,nj->n", inverse[:, -1], system[:, -1, :4]) < 0
    last = inverse[dark, -1]
    inverse[dark] -= last[:, :, None] * last[:, None] / last[:, -1:, None]
    shares = np.einsum("nij,nj->ni", inverse, system[:, -1, :4])
    doubted = np.linalg.solve(inverse + _SPURIOUS**2 * np.eye(4), shares[:, :, None])
    return np.sum(shares * doubted[:, :, 0], axis=1)


def pair_starts(single: Problem, parameters: Array) -> tuple[Array, Array, Array]:
    """Return (starts, n) offsets in km/s of two stars from the fitted one, and light ratios."""
    close, distant, _ = _Signs.of(single, parameters)
    ratio = np.array([[0.9], [0.3], [0.3], [0.3]]) * np.ones(single.n_rows)
    # Two stars with these shares of the light have the centre and the spread that were fitted.
    apart = np.array([[1], [1], [-1]]) * np.maximum(close, 1) * (1 + ratio[:3]) / np.sqrt(ratio[:3])
    first = np.vstack([-apart * ratio[:3] / (1 + ratio[:3]), 0 * distant])
    return first, np.vstack([first[:3] + apart, distant]), ratio
