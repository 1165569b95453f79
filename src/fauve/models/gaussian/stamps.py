"""A block of stamps in the form that the kernels work on."""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, aligned_copy, padded, read_only, step
from fauve.models.data import Data
from fauve.models.gaussian.shapes import pixel_grid

# A row of scratch space must hold the 30 sums of moments.py.
_LEAST_WIDTH = 30


class Stamps(NamedTuple):
    """Stamps scaled to suit float32, whatever their units.

    Attributes:
        values: (n, n_padded) (data - offset) / unit, and 0 where a pixel is left out.
        weights: (n, n_padded) 1 / (error x weight_unit), and 0 there.
        offset, unit, weight_unit: (n,).
        grid: (2, n_padded) x and y.
    """

    values: Array
    weights: Array
    offset: Array
    unit: Array
    weight_unit: Array
    grid: Array


def load_stamps(data: Data) -> tuple[Stamps, Array]:
    """Return the stamps, and how many usable pixels each has."""
    n, n_pixels = len(data.values), data.values[0].size
    width = padded(max(n_pixels, _LEAST_WIDTH))
    grid = aligned_copy(pixel_grid(data.shape).reshape(2, -1), width=width)
    stamps = Stamps(
        aligned(n, width), aligned(n, width), np.empty(n), np.empty(n), np.empty(n), grid
    )
    values, weights = read_only(data.values, data.values.dtype).reshape(n, -1), data.weights()
    weights = np.broadcast_to(weights, (len(weights), n_pixels)).copy()
    n_used = np.empty(n, np.int64)
    _load(values, weights, data.noise == "poisson", stamps, n_used)
    return stamps, n_used


@step
def _load(values: Array, weights: Array, poisson: bool, stamps: Stamps, n_used: Array) -> None:
    for i in range(len(values)):
        n_used[i] = _load_one(values[i], weights[min(i, len(weights) - 1)], poisson, stamps, i)


@step
def _load_one(values: Array, weights: Array, poisson: bool, stamps: Stamps, i: int) -> int:
    count, total_weight, total, total_size = 0, 0.0, 0.0, 0.0
    for p in range(len(values)):
        weight = _usable(values[p], weights[p])
        value = values[p] * weight if weight > 0 else 0.0
        count += weight > 0
        total_weight, total, total_size = (
            total_weight + weight,
            total + value,
            total_size + abs(value),
        )
    # Counts keep their zero, since their noise depends on it.
    scaled = total_size > 0 and not poisson
    offset, unit = (total / total_weight, total_size / total_weight) if scaled else (0.0, 1.0)
    weight_unit = total_weight / count if count else 1.0
    stamps.offset[i], stamps.unit[i], stamps.weight_unit[i] = offset, unit, weight_unit
    out_values, out_weights = stamps.values[i], stamps.weights[i]
    for p in range(len(values)):
        weight = _usable(values[p], weights[p])
        out_values[p] = (values[p] - offset) / unit if weight > 0 else 0.0
        out_weights[p] = weight / weight_unit
    for p in range(len(values), len(out_values)):
        out_values[p] = out_weights[p] = 0
    return count


@step
def _usable(value: float, weight: float) -> float:
    """Taking the weight as an argument spares the loop a masked load."""
    return weight if abs(value) < np.inf else 0.0
