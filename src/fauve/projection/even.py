"""The paper's own case, and the fastest: whole spectra on the models' pixels, with even noise.

One pass over the pixels gives the coordinates. Where the errors are exactly equal, a few more sums
from that pass give chi-square and the correlation too, so the pixels are not read again.
"""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import LANES, Array, aligned, aligned_copy, kernel, step
from fauve.kernels.products import TILE
from fauve.kernels.vectors import fill, load, multiply_add, prefetch, store
from fauve.models.spectrum.pixels import Pixels
from fauve.models.spectrum.prepared import PreparedGrid
from fauve.models.spectrum.sketch import Sketch

# Errors count as even where ignoring their differences raises the variance of a mean by less.
_EVEN = 1.1

# What the sketch leaves out of the models may add this share to chi-square before it must be seen.
_NEGLIGIBLE = 0.005


class Moments(NamedTuple):
    """Of n spectra, with D for the flux less the mean model M.

    Attributes:
        noise: (n,) the error of a coordinate, or 0 where the errors are not even.
        weight: (n,) 1 / error^2 where the sums can stand in for the pixels, or else 0.
        sums: (n, 3) of D, of D^2, and of D times M less its own mean.
    """

    noise: Array
    weight: Array
    sums: Array


class _Profiles(NamedTuple):
    """On the pixels: the mean model, the same less its mean, and each one's share of the basis."""

    mean: Array
    lines: Array
    leverage: Array


class EvenPixels:
    """The sketch of one prepared grid, laid out for spectra with even errors."""

    def __init__(self, prepared: PreparedGrid) -> None:
        self.sketch = sketch = prepared.part(Sketch, True)
        mean, basis = sketch.mean[: len(prepared.axis)], sketch.basis[:, : len(prepared.axis)]
        leverage = np.sum(basis**2, axis=0)
        self.profiles = _Profiles(mean, mean - mean.mean(), leverage / leverage.sum())
        self.columns = aligned_copy(basis.T)
        self.overlaps = np.array([basis.sum(axis=1), basis @ self.profiles.lines], float)
        self.line_power = float(np.sum(self.profiles.lines**2, dtype=float))
        sample = np.random.default_rng(0).permutation(len(prepared.grid))[:512]
        models = sketch.models(sample) - mean
        # Float32 sums lose as much again as a millionth of the models' power.
        lost = (models - models @ basis.T @ basis) ** 2 + 1e-6 * models**2
        brightness = prepared.factors.scale[sample] ** 2
        self.highest_weight = _NEGLIGIBLE / max(
            float(np.mean(lost.mean(axis=1) * brightness)), 1e-30
        )

    @staticmethod
    def suits(prepared: PreparedGrid) -> bool:
        """Tell whether spectra meet these models as they are."""
        return not (prepared.pixel_size or prepared.degree >= 0 or prepared.grid.calibration)

    def project(self, pixels: Pixels, rows: Array) -> tuple[Array, Moments]:
        """Return the (n, k) coordinates of some rows, which hold where their noise is not 0."""
        n, coordinates = len(rows), aligned(len(rows), self.columns.shape[1])
        moments = Moments(np.empty(n), np.empty(n), np.empty((n, 3)))
        data, work = (rows, pixels.flux, pixels.root_weight), aligned(TILE, pixels.flux.shape[1])
        _project(*data, self.profiles, self.columns, work, coordinates, moments)
        moments.weight[moments.weight > self.highest_weight] = 0
        return coordinates, moments

    def sums(self, coordinates: Array, moments: Moments, restored: Array) -> Array:
        """Return what `restored.compare` would sum over the pixels, from (n, k) coordinates."""
        sizes = len(self.columns), self.line_power
        return _sums(coordinates, moments, restored, self.overlaps, *sizes)


@kernel
def _project(
    rows: Array,
    flux: Array,
    root_weight: Array,
    profiles: _Profiles,
    columns: Array,
    work: Array,
    coordinates: Array,
    moments: Moments,
) -> None:
    for first in range(0, len(rows), TILE):
        for i in range(first, min(first + TILE, len(rows))):
            _centre(flux[rows[i]], profiles, work[i - first], moments.sums[i])
            moments.noise[i], moments.weight[i] = _judge(root_weight[rows[i]], profiles.leverage)
        following = rows[min(first + TILE, len(rows) - 1)]
        _multiply(work, columns, flux[following:], root_weight[following:], coordinates[first:])


@step
def _multiply(four: Array, columns: Array, flux: Array, weights: Array, out: Array) -> None:
    """Set out[:4] = four @ columns, while the next four rows of `flux` and `weights` are fetched.

    Memory and arithmetic take about as long as each other, and `combine` would do them in turn.
    """
    width = columns.shape[1]
    for k in range(0, width, 2 * LANES):
        second = min(k + LANES, width - LANES)
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = fill(0)
        for p in range(len(columns)):
            prefetch(flux, TILE * p)
            prefetch(weights, TILE * p)
            x0, x1 = load(columns, p * width + k), load(columns, p * width + second)
            a, b, c, d = fill(four[0, p]), fill(four[1, p]), fill(four[2, p]), fill(four[3, p])
            a0, a1 = multiply_add(a, x0, a0), multiply_add(a, x1, a1)
            b0, b1 = multiply_add(b, x0, b0), multiply_add(b, x1, b1)
            c0, c1 = multiply_add(c, x0, c0), multiply_add(c, x1, c1)
            d0, d1 = multiply_add(d, x0, d0), multiply_add(d, x1, d1)
        for i, (low, high) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
            if i < len(out):
                store(out, i * width + k, low)
                store(out, i * width + second, high)


@step
def _centre(flux: Array, profiles: _Profiles, out: Array, sums: Array) -> None:
    total = squares = along_lines = np.float32(0)
    for p in range(len(profiles.mean)):
        out[p] = difference = flux[p] - profiles.mean[p]
        total += difference
        squares += difference * difference
        along_lines += difference * profiles.lines[p]
    sums[0], sums[1], sums[2] = total, squares, along_lines


@step
def _judge(root_weight: Array, leverage: Array) -> tuple[float, float]:
    """Return the `noise` and the `weight` of `Moments`."""
    first, others = root_weight[0], 0
    for p in range(len(leverage)):
        others |= root_weight[p] != first
    if first > 0 and not others:
        return 1 / first, float(first) ** 2
    weights = variances = where_it_counts = np.float32(0)
    for p in range(len(leverage)):
        weight = root_weight[p] * root_weight[p]
        variance = np.float32(1) / weight
        weights, variances = weights + weight, variances + variance
        where_it_counts += leverage[p] * variance
    is_even = weights * variances < _EVEN * len(leverage) ** 2
    return float(where_it_counts) ** 0.5 if is_even else 0.0, 0.0


@kernel
def _sums(
    coordinates: Array,
    moments: Moments,
    restored: Array,
    overlaps: Array,
    n_pixels: int,
    line_power: float,
) -> Array:
    sums = np.empty((6, len(coordinates)))
    for i in range(len(coordinates)):
        total, squares, along_lines = moments.sums[i, 0], moments.sums[i, 1], moments.sums[i, 2]
        residual, mixed, chi2 = total, squares + along_lines, squares
        for k in range(coordinates.shape[1]):
            model, observed = float(restored[i, k]), float(coordinates[i, k])
            residual -= model * overlaps[0, k]
            mixed -= model * (observed + overlaps[1, k])
            chi2 += model * (model - 2 * observed)
        power = squares + 2 * along_lines + line_power
        for j, value in enumerate((float(n_pixels), total, residual, power, mixed, max(chi2, 0.0))):
            sums[j, i] = moments.weight[i] * value
    return sums
