"""Judge the fits of a block of spectra: widen their errors where needed, and flag them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fauve.fitting.spectra.estimate import Estimate
from fauve.kernels.jit import Array
from fauve.likelihood.covariance import excess_sigmas
from fauve.models.spectrum.problem import Problem
from fauve.result import Flag, Misfit

# Errors widen once chi-square is this many of its own sigmas too high. The fit is flagged if it is
# also beyond what error bars that are off by a tenth would give.
_WIDEN_SIGMAS = 3.0
_POOR_SIGMAS = 5.0
_POOR_RATIO = 1.25
_POOR_RATIO_IF_CALIBRATED = 1.75  # Reference stars reach this with errors that still hold.
_MOST_REJECTED = 0.1

# Residuals whose sums scatter this many times too much are those of a wrong model. Short of that,
# the errors grow. The fit hides more of a model's faults than it leaves, as real stars show.
_POOR_STRUCTURE = 1.6
_HIDDEN_PER_SHOWN = 12.0

_FEW_PIXELS = 50
_FEW_RESIDUALS = 10

# A bound this many sigmas away has no effect.
_FAR = 3.5

# A flat prior over a range has an error of 0.29 of it, so a wider error tells nothing new.
_UNCONSTRAINED = 1 / 3


class Diagnosis(NamedTuple):
    """The verdict on n fits.

    Attributes:
        chi2, dof: (n,) against the stated errors.
        widening: (n,) the factor for the noise's covariance.
        flags: (n,).
        tests: (n,) bits of `Misfit`.
        failed: (n,) true where there is no result at all.
    """

    chi2: Array
    dof: Array
    widening: Array
    flags: Array
    tests: Array
    failed: Array


def diagnose(problem: Problem, estimate: Estimate) -> Diagnosis:
    """Judge chi-square, the count of pixels and each solution's place within its limits."""
    arms, table, constraints = (
        [arm.noise for arm in problem.arms],
        problem.table,
        problem.constraints,
    )
    count, known = sum(arm.n_used for arm in arms), arms[0].known
    n_free = np.count_nonzero(~constraints.fixed, axis=1) - len(table.nuisance)
    n_free += sum(
        np.minimum(arm.n_knots, arm.noise.n_used // 4).astype(int) for arm in problem.arms
    )
    failed = (count - n_free < np.where(known, 0, 1)) | (count == 0) | ~np.isfinite(estimate.chi2)

    # Correlated noise has fewer independent pixels. So each parameter absorbs more of chi-square,
    # and what is left scatters more.
    inflation = count / np.maximum(sum(arm.n_used / arm.inflation for arm in arms), 1e-9)
    dof = count - np.rint(inflation * n_free)
    redundancy = sum(arm.n_used * arm.redundancy for arm in arms) / np.maximum(count, 1)
    chi2 = np.where(failed, np.nan, estimate.chi2) * inflation
    ratio = chi2 / np.maximum(dof, 1)
    excess = excess_sigmas(ratio, np.maximum(dof, 1) / np.maximum(redundancy, 1))
    # Noise that is measured from few residuals is itself uncertain: Student's t at one sigma.
    student = 1 + 0.5 / np.maximum(dof, 1) + 0.34 / np.maximum(dof, 1) ** 2
    widening = np.where(
        known, np.where(excess > _WIDEN_SIGMAS, ratio, 1), np.fmax(ratio, 0.9) * student**2
    )
    widening = np.ones_like(widening) if estimate.from_residuals else widening
    n_runs = np.maximum(count / max(arms[0].run, 1), 1)
    structure = sum(arm.n_used * arm.structure for arm in arms) / np.maximum(count, 1)
    structure *= np.where(known, np.fmin(ratio, 1), 1)  # What the errors allow is no fault.
    pattern, n_rejected = excess_sigmas(structure, n_runs), sum(arm.n_rejected for arm in arms)
    # Without errors, chi-square tells nothing, and so this test must be the keener.
    widening *= np.where(
        pattern > _WIDEN_SIGMAS - np.where(known, 0, 1), 1 + _HIDDEN_PER_SHOWN * (structure - 1), 1
    )
    poor_ratio = _POOR_RATIO_IF_CALIBRATED if problem.emulator.knows_its_errors else _POOR_RATIO
    failing = {
        Misfit.CHI_SQUARE: (excess > _POOR_SIGMAS) & (ratio > poor_ratio),
        Misfit.OUTLIERS: n_rejected > _MOST_REJECTED * (count + n_rejected),
        Misfit.STRUCTURE: (pattern > _POOR_SIGMAS) & (structure > _POOR_STRUCTURE),
    }

    r, points = problem.n_reported, estimate.parameters[:, problem.labels]
    at_edge = constraints.at_bound(estimate.parameters)
    at_edge[:, table.squared] &= estimate.parameters[:, table.squared] > 0
    # A star that was held outside the grid is fitted on its edge.
    held_outside = (problem.given.lower > table.limits[1]) | (problem.given.upper < table.limits[0])
    variance = _diagonal(estimate.covariance.noise) * widening[:, None] + _diagonal(
        estimate.covariance.systematic
    )
    vague = (
        variance > (_UNCONSTRAINED * np.ptp(table.to_fitted(table.limits), axis=0)) ** 2
    ) | np.isinf(variance)
    too_few = (count < min(_FEW_PIXELS, problem.grid.n_pixels / 4)) | (
        ~known & (dof < _FEW_RESIDUALS)
    )
    flagged = np.array([p.flagged for p in table.parameters[:r]])
    raised = {
        Flag.AT_EDGE: (at_edge[:, :r] & flagged | held_outside).any(axis=1),
        Flag.IN_HOLE: problem.grid.layout.in_hole(points),
        Flag.TOO_FEW_PIXELS: too_few,
        Flag.UNCONSTRAINED: (vague & flagged).any(axis=1),
    }
    flags = estimate.flags | _bits(raised)
    flags = np.where(failed, np.where(dof < 1, Flag.TOO_FEW_PIXELS, Flag.NOT_CONVERGED), flags)
    dof = np.maximum(dof, 0).astype(np.int32)
    return Diagnosis(chi2, dof, widening, flags, _bits(failing), failed)


def _bits(raised: Mapping[Flag, Array] | Mapping[Misfit, Array]) -> Array:
    return np.asarray(sum(int(bit) * where for bit, where in raised.items()))


def _diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=1, axis2=2)


def narrowing(covariance: Array, values: Array, lower: Array, upper: Array) -> Array:
    """Return (n, r) factors that make each error hold 68% of what lies within the bounds.

    The truth cannot lie past a bound, so near one the plain error covers it too often. The first d
    parameters, those of the (n, d) `values`, lose a fifth at most to a single bound.
    """
    factor, sigma = np.ones(covariance.shape[:2]), np.sqrt(np.abs(_diagonal(covariance)))
    nearer, sigma = np.minimum(values - lower, upper - values), sigma[:, : values.shape[1]]
    close = np.nonzero((nearer < _FAR * sigma) & np.isfinite(sigma))
    if len(close[0]):
        from scipy.special import ndtr, ndtri

        near, far = (ndtr(gap[close] / sigma[close]) for gap in (nearer, upper - lower - nearer))
        wanted = (2 * ndtr(1) - 1) * (near + far - 1)
        factor[close] = ndtri(np.maximum((1 + wanted) / 2, 1 + wanted - near))
    return factor
