"""The steps that every method of fitting spectra shares, and what each one hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array
from fauve.models.spectrum.guessing.velocity import find_velocities
from fauve.models.spectrum.problem import Problem
from fauve.spectra.wavelengths import SPEED_OF_LIGHT

# Broadening starts at this many of the models' pixels, where lines respond to it almost linearly.
_FIRST_BROADENING = 1.0


class Covariance(NamedTuple):
    """That of the r reported parameters of n fits, by its causes.

    Attributes:
        noise: (n, r, r) due to the stated noise. It is widened later if the fit is poor.
        systematic: (n, r, r) the rest: from priors, nuisance vectors and regularisation.
        indices: (n, k) the whole variance of each of the table's indices.
        inverse: (n, r, r) of the curvature, where the method has one.
    """

    noise: Array
    systematic: Array
    indices: Array
    inverse: Array | None = None

    @property
    def total(self) -> Array:
        return self.noise + self.systematic


@dataclass(eq=False)
class Estimate:
    """What a method found for a block of n spectra, in its m parameters as they are fitted.

    Attributes:
        parameters: (n, m).
        chi2: (n,) the sum of the weighted residuals' squares and the nuisance amplitudes' squares.
        flags: (n,) those that the method itself raises.
        columns, arrays: anything more for the `Result`.
        from_residuals: whether the noise was measured from the residuals, and so needs no widening.
        sampled: (n, m, m) the covariance that any MCMC chain in `arrays` was drawn with.
    """

    parameters: Array
    covariance: Covariance
    chi2: Array
    flags: Array
    columns: dict[str, Array] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    from_residuals: bool = False
    sampled: Array | None = None


Method = Callable[[Problem], Estimate]

Guess = Callable[[Problem, Array, Array], tuple[Array, Array]]
"""A first guess at the labels, called as `refine_seeds` is."""


def begin(problem: Problem) -> tuple[Array, Array]:
    """Find each spectrum's velocity, and settle which pixels are in use.

    Returns the row that each candidate belongs to, and its (candidates, m) parameters, of which the
    labels and the continuum are still to be found. The first n are the best of rows 0 to n - 1.
    Any after them are at other velocities that score nearly as well.
    """
    best, (lower, upper, *_) = np.zeros((problem.n_rows, problem.size)), problem.constraints
    width = _FIRST_BROADENING * problem.arms[0].prepared.pixel_size * SPEED_OF_LIGHT
    best[:, problem.table.columns(problem.settings.broadenings)] = width**2
    peaks, signal = {}, np.zeros(problem.n_rows)
    for velocity in dict.fromkeys(v for arm in problem.arms for v in arm.star.velocity):
        (j,), arms = (
            problem.table.columns([velocity]),
            [a for a in problem.arms if velocity in a.star.velocity],
        )
        fluxes = [arm.pixels.flux for arm in arms]
        peaks[j], scores = find_velocities(arms, lower[:, j], upper[:, j], fluxes)
        signal = signal + scores
        best[:, j] = peaks[j][:, 0]
    problem.place(best, signal)
    owners, candidates = [np.arange(problem.n_rows)], [best]
    for j, found in peaks.items():
        rows, rank = np.nonzero(np.isfinite(found[:, 1:]))
        owners.append(rows)
        candidates.append(best[rows])
        candidates[-1][:, j] = found[rows, rank + 1]
    rows = np.concatenate(owners)
    return rows, np.concatenate(candidates).clip(lower.take(rows, 0), upper.take(rows, 0))


def best_of_each(rows: Array, chi2: Array, n_rows: int) -> Array:
    """Return which of the candidates for `rows` is the lowest of each."""
    order = np.lexsort((chi2, rows))
    return order[np.searchsorted(rows[order], np.arange(n_rows))]
