"""The paper's test of an estimate: does the spectrum that it restores resemble the observed one?"""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, kernel, step
from fauve.kernels.products import TILE, combine
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.problem import Problem
from fauve.projection.coordinates import Observed, ReducedModels

# Chi-square is doubtful when it is this many of its own sigmas too high.
_DOUBTFUL_SIGMAS = 4.0
_REDUCED_SIGMAS = 6.0

# Weights, the sums of the data and of the residuals, and the three products of those two.
_N_SUMS = 6


class Likeness(NamedTuple):
    """How n observed spectra compare with the restored ones.

    Attributes:
        chi2: (n,).
        correlation: (n,) Pearson's, over the weighted pixels, without the continuum.
        without_noise: (n,) the most that it could be for the same spectra if they had no noise.
        doubtful: (n,) true where the noise cannot explain the difference.
    """

    chi2: Array
    correlation: Array
    without_noise: Array
    doubtful: Array


def compare(
    problem: Problem, rows: Array, parameters: Array, observed: Observed | None = None
) -> Likeness:
    """Compare some rows with the grid's models at their (k, m) parameters.

    `observed`, if it is up to date, sharpens the test and may spare a pass over the pixels.
    """
    reduced, totals, misfit = (
        ReducedModels.of(problem),
        np.zeros((6, len(rows))),
        np.zeros(len(rows)),
    )
    if observed:
        restored = reduced.interpolate(parameters[:, problem.labels])
        _misfit(observed.coordinates, restored, observed.noise, misfit)
    for arm in problem.arms:
        if reduced.shortcut and observed:
            sums = reduced.shortcut.sums(observed.uniform, restored)
            if len(others := np.flatnonzero(observed.uniform.weight == 0)):
                sums[:, others] = _pixel_sums(problem, arm, rows[others], parameters[others])
        else:
            sums = _pixel_sums(problem, arm, rows, parameters)
        noise = arm.noise.n_used / arm.noise.inflation
        scatter = 2 * noise * arm.noise.redundancy / arm.noise.inflation
        _add_centred(sums, noise[rows], scatter[rows], totals)
    if len(problem.arms[0].noise.ripples.gains) or problem.arms[0].n_knots:
        # With ripples or a spline, chi-square is no plain sum of squares.
        totals[3] = problem.misfit(rows, parameters)
    n = len(rows)
    likeness = Likeness(totals[3], np.empty(n), np.empty(n), np.empty(n, bool))
    _correlate(totals, *likeness[1:])
    # In the reduced basis, a wrong solution is not lost among the noise of a thousand pixels.
    size = len(reduced.spread)
    likeness.doubtful[misfit > size + _REDUCED_SIGMAS * (2 * size) ** 0.5] = True
    return likeness


def _pixel_sums(problem: Problem, arm: Arm, rows: Array, parameters: Array) -> Array:
    pixels, prepared = arm.pixels, arm.prepared
    data, sums = (rows, pixels.flux, arm.noise.weight), np.empty((_N_SUMS, len(rows)))
    if problem.size == problem.labels.stop and prepared.is_bare:
        coefficients = np.ascontiguousarray(prepared.interpolator(parameters)[:, 0])
        work = aligned(TILE, pixels.flux.shape[1])
        _expand_and_sum(*data, coefficients, prepared.components, work, sums)
        return sums
    restored, is_flat = problem.predict(arm, rows, parameters), len(arm.terms) + arm.n_knots < 2
    bare = restored if is_flat else problem.predict(arm, rows, parameters, continuum=False)
    _normalise_and_sum(*data, restored, bare, sums)
    return sums


@kernel
def _misfit(observed: Array, restored: Array, noise: Array, misfit: Array) -> None:
    for i in range(len(misfit)):
        total = np.float32(0)
        for k in range(observed.shape[1]):
            total += (observed[i, k] - restored[i, k]) ** 2
        misfit[i] = total / noise[i] ** 2


@kernel
def _add_centred(sums: Array, noise: Array, scatter: Array, totals: Array) -> None:
    """Add one arm's three products about their means, its chi-square, and what noise would give."""
    for i in range(len(noise)):
        weight, flux, residual = max(sums[0, i], 1e-300), sums[1, i], sums[2, i]
        totals[0, i] += sums[3, i] - flux * flux / weight
        totals[1, i] += sums[4, i] - flux * residual / weight
        totals[2, i] += sums[5, i] - residual * residual / weight
        totals[3, i] += sums[5, i]
        totals[4, i] += noise[i]
        totals[5, i] += scatter[i]


@kernel
def _correlate(totals: Array, correlation: Array, without_noise: Array, doubtful: Array) -> None:
    for i in range(len(correlation)):
        observed, mixed, residual = max(totals[0, i], 1e-30), totals[1, i], totals[2, i]
        restored = max(observed - 2 * mixed + residual, 1e-30)
        correlation[i] = min(max((observed - mixed) / (observed * restored) ** 0.5, -1.0), 1.0)
        most_noise = totals[4, i] + _DOUBTFUL_SIGMAS * totals[5, i] ** 0.5
        signal = 1 - most_noise / observed
        without_noise[i] = min(correlation[i] / signal**0.5, 1.0) if signal > 0 else 1.0
        doubtful[i] = totals[3, i] > most_noise


@kernel
def _expand_and_sum(
    rows: Array,
    flux: Array,
    root_weight: Array,
    coefficients: Array,
    components: Array,
    work: Array,
    sums: Array,
) -> None:
    """Restore four spectra at a time, which share each load of the components."""
    for first in range(0, len(rows), TILE):
        combine(coefficients[first : first + TILE], components, work)
        for i in range(first, min(first + TILE, len(rows))):
            _sum(flux[rows[i]], root_weight[rows[i]], work[i - first], sums, i)


@kernel
def _normalise_and_sum(
    rows: Array, flux: Array, root_weight: Array, restored: Array, bare: Array, sums: Array
) -> None:
    """Divide the data by the continuum, which is the restored spectrum over the bare model."""
    values, weights = np.empty(flux.shape[1], np.float32), np.empty(flux.shape[1], np.float32)
    for i, row in enumerate(rows):
        for p in range(len(values)):
            continuum = restored[i, p] / bare[i, p]
            if not np.float32(1e-6) < abs(continuum) < np.float32(1e30):
                continuum = np.float32(1)
            values[p], weights[p] = flux[row, p] / continuum, root_weight[row, p] * continuum
        _sum(values, weights, bare[i], sums, i)


@step
def _sum(flux: Array, root_weight: Array, restored: Array, sums: Array, i: int) -> None:
    # Measuring from a typical flux keeps the digits that float32 would lose in the mean.
    level = restored[len(restored) // 4]
    w = f = r = ff = fr = rr = np.float32(0)
    for p in range(len(flux)):
        root = root_weight[p]
        data, residual = root * (flux[p] - level), root * (flux[p] - restored[p])
        w, f, r = w + root * root, f + root * data, r + root * residual
        ff, fr, rr = ff + data * data, fr + data * residual, rr + residual * residual
    for j, total in enumerate((w, f, r, ff, fr, rr)):
        sums[j, i] = total
