"""The shortcut for spectra with much the same error in all pixels, and bare models.

An orthonormal basis keeps such noise white, so one pass over the pixels gives coordinates that can
stand in for them. Roughly uniform errors will do for a first guess, and nearly uniform ones for
MATISSE. Where they are exactly equal, so are the normal equations and chi-square.
"""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, Real, aligned, aligned_copy, kernel, padded, step
from fauve.kernels.products import TILE, combine, combine_four, gram
from fauve.models.spectrum.guessing.reduced_basis import ReducedBasis
from fauve.models.spectrum.noise.noise import Noise
from fauve.models.spectrum.preparing.pixels import Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid

# Errors are roughly uniform where they leave this share of the pixels' worth, and few are bad.
_ROUGH_WORTH, _ROUGH_USED = 0.3, 0.85

# They are nearly uniform where ignoring their differences raises the variance of a mean by less.
_NEARLY = 1.1

# The part of chi-square outside the components is a difference of float32 sums, which must be
# smaller than this to leave it good to a few tenths.
_LARGEST_SUM = 3e5

# What the reduced basis leaves out of the models may add this share to chi-square unseen.
_NEGLIGIBLE = 0.005


class Uniform(NamedTuple):
    """n spectra, with D for the flux less the mean model M. A bad pixel counts as M.

    Attributes:
        coordinates: (n, k) of D. The first are those in the reduced basis.
        rough: (n,) the mean of 1 / error where the errors are roughly uniform, or else 0.
        noise: (n,) the error of a coordinate where they are nearly uniform, or else 0.
        weight: (n,) 1 / error^2 where the coordinates and sums are exact, or else 0.
        sums: (n, 3) of D, of D^2, and of D times M less its own mean.
    """

    coordinates: Array
    rough: Array
    noise: Array
    weight: Array
    sums: Array


class Shortcut:
    """The reduced basis of a bare prepared grid, extended until it holds the models exactly."""

    def __init__(self, prepared: PreparedGrid) -> None:
        reduced, size = prepared.cached(ReducedBasis), len(prepared.axis)
        mean, basis = reduced.mean[:size], reduced.basis[:, :size].astype(float)
        components, lines = prepared.factors.components, mean - mean.mean()
        rest = np.linalg.svd(components - components @ basis.T @ basis, full_matrices=False).Vh
        whole = np.vstack([basis, rest[: len(components) - np.count_nonzero(basis.any(axis=1))]])
        self.columns = {False: aligned_copy(basis.T), True: aligned_copy(whole.T)}
        self.mixing = aligned_copy(components @ whole.T)
        self.centre = aligned_copy(mean[None] @ whole.T)[0]
        leverage = np.sum(basis**2, axis=0) / np.sum(basis**2)
        self.profiles = np.array([mean, lines, leverage], np.float32)
        self.overlaps = np.array([basis.sum(axis=1), basis @ lines])
        self.line_power = float(np.sum(lines**2, dtype=float))
        sample = np.random.default_rng(0).permutation(len(prepared.emulator.grid))[:512]
        models = reduced.models(sample) - mean
        # Float32 sums lose as much again as a millionth of the models' power.
        lost = np.mean((models - models @ basis.T @ basis) ** 2 + 1e-6 * models**2, axis=1)
        self.highest_weight = _NEGLIGIBLE / max(
            np.mean(lost * prepared.factors.scale[sample] ** 2), 1e-30
        )

    def project(self, pixels: Pixels, noise: Noise, rows: Array, whole: bool = False) -> Uniform:
        """Project some rows on the reduced basis, or on the `whole` extended one."""
        columns = self.columns[whole]
        n, work = len(rows), aligned(TILE, pixels.flux.shape[1])
        coordinates = aligned(padded(n, TILE), columns.shape[1])
        found = Uniform(coordinates[:n], np.empty(n), np.empty(n), np.empty(n), np.empty((n, 3)))
        _project(rows, pixels.flux, noise.weight, self.profiles, columns, work, coordinates, found)
        if whole:
            found.weight[:] *= noise.known[rows] & (found.weight * found.sums[:, 1] < _LARGEST_SUM)
        else:
            found.weight[found.weight > self.highest_weight] = 0
        return found

    def normal_equations(
        self, found: Uniform, rows: Array, coefficients: Array, out: Array
    ) -> Array:
        """Fill `out` as `Arm.normal_equations` would, and return which of them it could not."""
        work = aligned(coefficients.shape[1] + 1, len(self.centre))
        _equations(found, rows, coefficients, self.mixing, self.centre, work, out)
        return np.flatnonzero(found.weight[rows] == 0)

    def sums(self, found: Uniform, restored: Array) -> Array:
        """Return what `restored.compare` would sum over the pixels, from (n, k) reduced models."""
        return _sums(found, restored, self.overlaps, self.profiles.shape[1], self.line_power)


@kernel
def _project(
    rows: Array,
    flux: Array,
    weight: Array,
    profiles: Array,
    columns: Array,
    work: Array,
    coordinates: Array,
    found: Uniform,
) -> None:
    for first in range(0, len(rows), TILE):
        for i in range(first, min(first + TILE, len(rows))):
            is_equal = _centre(
                flux[rows[i]], weight[rows[i]], profiles, work[i - first], found.sums[i]
            )
            root = float(weight[rows[i], 0])
            found.weight[i] = root**2 * is_equal
            found.rough[i], found.noise[i] = (
                (root, 1 / root) if is_equal else _judge(weight[rows[i]], profiles[2])
            )
        # Memory and arithmetic take about as long as each other, so they are made to overlap.
        following = rows[min(first + TILE, len(rows) - 1)]
        ahead = flux[following:], weight[following:]
        combine_four(work, columns, coordinates[first:], 0, columns.shape[1], ahead)


@step
def _centre(flux: Array, weight: Array, profiles: Array, out: Array, sums: Array) -> bool:
    """Set `out` to D, and its `sums`. Return whether all the weights are equal."""
    total = squares = along_lines = np.float32(0)
    first, others = weight[0], 0
    for p in range(profiles.shape[1]):
        out[p] = difference = flux[p] - profiles[0, p] if weight[p] > 0 else np.float32(0)
        total += difference
        squares += difference * difference
        along_lines += difference * profiles[1, p]
        others |= weight[p] != first
    sums[0], sums[1], sums[2] = total, squares, along_lines
    return first > 0 and not others


@step
def _judge(weight: Array, leverage: Array) -> tuple[Real, Real]:
    """Return the `rough` and the `noise` of `Uniform`."""
    count = total = squares = variances = where_it_counts = np.float32(0)
    for p in range(len(leverage)):
        square = weight[p] * weight[p]
        variance = np.float32(1) / square
        count, total, squares = (
            count + np.float32(weight[p] > 0),
            total + weight[p],
            squares + square,
        )
        variances, where_it_counts = variances + variance, where_it_counts + leverage[p] * variance
    roughly = count > _ROUGH_USED * len(weight) and total * total > _ROUGH_WORTH * squares * count
    nearly = squares * variances < _NEARLY * len(leverage) ** 2
    return total / count if roughly else 0.0, float(where_it_counts) ** 0.5 if nearly else 0.0


@kernel
def _equations(
    found: Uniform,
    rows: Array,
    coefficients: Array,
    mixing: Array,
    centre: Array,
    work: Array,
    systems: Array,
) -> None:
    last = len(work) - 1
    for slot, i in enumerate(rows):
        if not found.weight[i]:
            continue
        combine(coefficients[slot], mixing, work)
        outside = found.sums[i, 1]
        for k in range(len(centre)):
            work[last, k] = found.coordinates[i, k] - (work[0, k] - centre[k])
            outside -= float(found.coordinates[i, k]) ** 2
        gram(work[1:], systems[slot])
        systems[slot, last - 1, last - 1] += max(outside, 0.0)
        for a in range(last):
            for b in range(last):
                systems[slot, a, b] *= found.weight[i]


@kernel
def _sums(
    found: Uniform, restored: Array, overlaps: Array, n_pixels: int, line_power: float
) -> Array:
    sums = np.empty((6, len(restored)))
    for i in range(len(restored)):
        total, squares, along_lines = found.sums[i, 0], found.sums[i, 1], found.sums[i, 2]
        residual, mixed, chi2 = total, squares + along_lines, squares
        for k in range(restored.shape[1]):
            model, observed = float(restored[i, k]), float(found.coordinates[i, k])
            residual -= model * overlaps[0, k]
            mixed -= model * (observed + overlaps[1, k])
            chi2 += model * (model - 2 * observed)
        power = squares + 2 * along_lines + line_power
        for j, value in enumerate((float(n_pixels), total, residual, power, mixed, max(chi2, 0.0))):
            sums[j, i] = found.weight[i] * value
    return sums
