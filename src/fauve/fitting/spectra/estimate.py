"""The steps that every method of fitting spectra shares, and what each one hands back."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.velocity import find_velocities
from fauve.models.spectrum.weights import set_aside_spikes, settle_at

# Broadening starts at this many lattice pixels, where lines respond to it almost linearly.
_FIRST_BROADENING = 1.0

MOST_REVIEWS = 4
"""How often a spectrum's pixels may be weighed afresh."""


@dataclass(eq=False)
class Estimate:
    """What a method found for a block of n spectra, in the model's own m parameters.

    Attributes:
        parameters: (n, m).
        noise: (n, r, r) covariance of the r reported parameters that is due to the stated noise.
            It is widened later if the fit is poor.
        systematic: (n, r, r) the rest: from priors, nuisance vectors and regularisation.
        chi2: (n,) the sum of the weighted residuals' squares and the nuisance amplitudes' squares.
        flags: (n,) those that the method itself raises.
        n_rejected: (n,) outlying pixels.
        columns, arrays: anything more for the `Result`.
        from_residuals: whether `noise` was measured from the residuals, and so needs no widening.
        sampled: (n, m, m) the covariance that any MCMC chain in `arrays` was drawn with.
    """

    parameters: Array
    noise: Array
    systematic: Array
    chi2: Array
    flags: Array
    n_rejected: Array
    columns: dict[str, Array] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    from_residuals: bool = False
    sampled: Array | None = None


class Method(Protocol):
    """A way to estimate the parameters of a block of spectra."""

    def __call__(self, model: SpectrumModel, constraints: Constraints) -> Estimate: ...


def begin(model: SpectrumModel, constraints: Constraints) -> tuple[Array, Array]:
    """Find each spectrum's velocity, and settle which pixels are in use.

    Returns the row that each candidate belongs to, and its (candidates, m) parameters, of which the
    grid's and the continuum's are still to be found. The first n are the best of rows 0 to n - 1.
    Any after them are at other velocities that score nearly as well.
    """
    if model.options.robust:
        for arm in model.arms:
            set_aside_spikes(arm)
    rows, parameters = np.arange(model.n_rows), np.zeros((model.n_rows, model.size))
    parameters[:, model.broadenings] = (_FIRST_BROADENING * model.arms[0].optics.pixel_size) ** 2
    if model.options.velocities:
        rows, parameters = _velocities(model, constraints, parameters)
    settle_at(model, parameters[: model.n_rows])
    return rows, np.clip(parameters, constraints.lower[rows], constraints.upper[rows])


def _velocities(
    model: SpectrumModel, constraints: Constraints, parameters: Array
) -> tuple[Array, Array]:
    peaks = {}
    for j in range(model.velocities.start, model.velocities.stop):
        arms = [arm for i, arm in enumerate(model.arms) if model.velocity_of(i).start == j]
        if arms:
            peaks[j] = find_velocities(arms, constraints.lower[:, j], constraints.upper[:, j])
            parameters[:, j] = peaks[j][:, 0]
    owners, candidates = [np.arange(model.n_rows)], [parameters]
    for j, found in peaks.items():
        rows, rank = np.nonzero(np.isfinite(found[:, 1:]))
        owners.append(rows)
        candidates.append(parameters[rows])
        candidates[-1][:, j] = found[rows, rank + 1]
    return np.concatenate(owners), np.concatenate(candidates)


def best_of_each(rows: Array, chi2: Array, n_rows: int) -> Array:
    """Return which of the candidates for `rows` is the lowest of each."""
    order = np.lexsort((chi2, rows))
    return order[np.searchsorted(rows[order], np.arange(n_rows))]


def needs_review(model: SpectrumModel) -> Array:
    """Tell which rows have weights that depend on their fit."""
    always = model.options.robust or model.options.velocities or model.grid.calibration
    return ~model.arms[0].pixels.known | bool(always)
