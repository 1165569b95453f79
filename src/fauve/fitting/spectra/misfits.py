"""The tests of a poor fit that ask whether the solution makes sense, and not what it leaves."""

import numpy as np

from fauve.kernels.jit import Array
from fauve.models.spectrum.problem import Problem
from fauve.result import Misfit

_PRIOR_SIGMAS = 4.0

# The km/s that very few stars reach at these temperatures, though a galaxy's lines are as broad.
_TEMPERATURES, _FASTEST = (6500.0, 8500.0), (220.0, 300.0)


def senseless(problem: Problem, values: Array, fitted: Array, total: Array) -> Array:
    """Return (n,) bits of `Misfit`, from (n, r) values and variances without and with a floor."""
    tests = np.zeros(problem.n_rows, np.int32)
    r, constraints = problem.n_reported, problem.constraints
    if (has_prior := problem.given.precision > 0).any():
        # The fit lies between the prior and the data, so its move shows how far apart those are.
        precision, move = constraints.precision[:, :r], values - constraints.mean[:, :r]
        learnt = np.maximum(1 - precision * fitted, 1e-6)
        floor = precision * np.where(np.isfinite(total), total - fitted, 0) / learnt
        apart = precision * move**2 > _PRIOR_SIGMAS**2 * (learnt + floor * learnt)
        tests[(has_prior & apart).any(axis=1)] |= Misfit.PRIOR
    if problem.arms[0].prepared.is_stellar and problem.arms[0].prepared.degree >= 0:
        noises, names = [arm.noise for arm in problem.arms], problem.table.names
        tests[sum(np.nan_to_num(noise.snr) * noise.n_used for noise in noises) <= 0] |= (
            Misfit.NO_STAR
        )
        if problem.settings.doubts_width:
            teff, square = (values[:, names.index(name)] for name in ("teff", "vsini"))
            tests[square > np.interp(teff, _TEMPERATURES, _FASTEST) ** 2] |= Misfit.NO_STAR
    return tests
