"""A block of stamps, each with the same number of Gaussians on one flat background."""

from typing import NamedTuple

import numpy as np

from fauve.jit import Array, aligned, aligned_copy, kernel, padded, step
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.model import Stopping
from fauve.likelihood.noise import weigh_counts
from fauve.models.data import Data, DataModel
from fauve.models.gaussian.pixels import add_source, subtract
from fauve.models.gaussian.shapes import PER_SOURCE, pixel_grid
from fauve.products import gram

# Gauss-Legendre with 4 x 4 nodes integrates a source of sigma 0.3 pixel to 0.1% of its peak.
_NODES_A_SIDE = 4

# A search ends when its next step is under 0.1 sigma, as judged from the residuals themselves.
_TOLERANCE = 0.01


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


class _Form(NamedTuple):
    axes: bool
    poisson: bool
    nodes: Array


class GaussianModel(DataModel):
    """The parameters are each source's amplitude, x, y and shape, and then the background."""

    def __init__(self, data: Data, *, axes: bool = False, integrate: bool = False) -> None:
        """Shapes are `axes` and an angle, or else the lecture's. Sources may be `integrate`d."""
        n, self._n_pixels = len(data.values), data.values[0].size
        width, poisson = padded(self._n_pixels), data.noise == "poisson"
        grid = aligned_copy(pixel_grid(data.shape).reshape(2, -1))
        self.stamps = Stamps(aligned(n, width), aligned(n, width), *np.empty((3, n)), grid)
        values, weights = np.require(data.values.reshape(n, -1), requirements="C"), data.weights()
        super().__init__(data, _load(_frozen(values), weights, poisson, self.stamps))
        self._form = _Form(axes, poisson, _nodes(_NODES_A_SIDE if integrate else 1))
        relative = _TOLERANCE / self._n_pixels
        self.stopping = Stopping(tolerance=1e-300, relative=relative, most_evaluations=100)

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        return self._evaluate(rows, parameters, keep=False)[0]

    def linearise(self, rows: Array, parameters: Array) -> Array:
        _, work, scales = self._evaluate(rows, parameters, keep=True)
        return work[:, :-1, : self._n_pixels] * scales[:, :, None]

    def predict(self, rows: Array, parameters: Array) -> Array:
        model = self._evaluate(rows, parameters, keep=True, poisson=False)[1][
            :, -1, : self._n_pixels
        ]
        return model * self.stamps.unit[rows, None] + self.stamps.offset[rows, None]

    def measure(self, parameters: Array, curvature: Array, scatter: Array) -> dict[str, Array]:
        """Return each amplitude over the error that it would have if all shapes and places were known."""
        linear = np.s_[:, ::PER_SOURCE, ::PER_SOURCE]
        shape = parameters[:, ::PER_SOURCE].shape
        filters = error_matrix(
            curvature[linear], np.zeros(shape), np.zeros(shape, bool), shape[1] - 1
        )
        variance = np.einsum("nsj,njk,nsk->ns", filters, scatter[linear], filters)
        return {"significance": np.nan_to_num(parameters[:, :-1:PER_SOURCE] / np.sqrt(variance))}

    def _evaluate(
        self, rows: Array, parameters: Array, *, keep: bool, poisson: bool = True
    ) -> tuple[Array, Array, Array]:
        """Return the normal equations, and if kept, each design above its model, and its scales."""
        k, m = parameters.shape
        systems, scales = np.empty((k, m + 1, m + 1)), np.empty((k if keep else 1, m + 1))
        work = aligned(len(scales), m + 2, self.stamps.values.shape[1])
        form = self._form if poisson else self._form._replace(poisson=False)
        parameters = np.ascontiguousarray(parameters)
        _evaluate(self.stamps, form, self.level, rows, parameters, work, scales, systems)
        return systems, work, scales


def _frozen(array: Array) -> Array:
    """Return a read-only view, so that a kernel is compiled once for users' arrays of both kinds."""
    view = array.view()
    view.flags.writeable = False
    return view


def _nodes(n: int) -> Array:
    """Return the (n x n, 3) x offsets, y offsets and shares of a quadrature over one pixel."""
    if n == 1:
        return np.array([[0.0, 0.0, 1.0]])
    places, shares = np.polynomial.legendre.leggauss(n)
    return np.column_stack(
        [np.tile(places, n) / 2, places.repeat(n) / 2, np.outer(shares, shares).ravel() / 4]
    )


@kernel
def _load(values: Array, weights: Array, poisson: bool, stamps: Stamps) -> Array:
    """Fill in the stamps from (n or 1, n_pixels or 1) weights. Return how many pixels each has."""
    n_used, spread = np.empty(len(values), np.int64), np.empty(values.shape[1])
    for i in range(len(values)):
        given = weights[i if len(weights) > 1 else 0]
        if len(given) == 1 and (i == 0 or len(weights) > 1):
            spread.fill(given[0])
        n_used[i] = _load_one(values[i], spread if len(given) == 1 else given, poisson, stamps, i)
    return n_used


@step
def _load_one(values: Array, weights: Array, poisson: bool, stamps: Stamps, i: int) -> int:
    count, total_weight, total, total_size = 0, 0.0, 0.0, 0.0
    for p in range(len(values)):
        weight = weights[p] if abs(values[p]) < np.inf else 0.0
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
        weight = weights[p] if abs(values[p]) < np.inf else 0.0
        out_values[p] = (values[p] - offset) / unit if weight > 0 else 0.0
        out_weights[p] = weight / weight_unit
    for p in range(len(values), len(out_values)):
        out_values[p] = out_weights[p] = 0
    return count


@kernel
def _evaluate(
    stamps: Stamps,
    form: _Form,
    level: Array,
    rows: Array,
    parameters: Array,
    work: Array,
    scales: Array,
    systems: Array,
) -> None:
    """Form the normal equations in float32, and then restore the user's units."""
    m = parameters.shape[1]
    products = np.empty((m + 1, m + 1), np.float32)
    for slot, i in enumerate(rows):
        design, scale = work[min(slot, len(work) - 1)], scales[min(slot, len(work) - 1)]
        chi2 = _draw(stamps, i, form, parameters[slot], design)
        gram(design[: m + 1], products)
        weight = stamps.weight_unit[i] / level[i]
        for j in range(m + 1):
            scale[j] = weight * (1.0 if j % PER_SOURCE == 0 else stamps.unit[i])
        for j in range(m + 1):
            for k in range(m + 1):
                systems[slot, j, k] = products[j, k] * scale[j] * scale[k]
        systems[slot, m, m] = chi2 * scale[m] ** 2


@step
def _draw(stamps: Stamps, i: int, form: _Form, parameters: Array, design: Array) -> float:
    """Fill (m + 2, n_padded) with derivatives, residuals and the model. Return chi-square."""
    m, unit = len(parameters), stamps.unit[i]
    values, weights, model = stamps.values[i], stamps.weights[i], design[m + 1]
    background = np.float32((parameters[m - 1] - stamps.offset[i]) / unit)
    for p in range(len(model)):
        model[p] = background
    for j in range(0, m - 1, PER_SOURCE):
        for k in range(len(form.nodes)):
            node, rows = form.nodes[k], design[j:]
            add_source(
                parameters[j:], form.axes, unit, node, k > 0, stamps.grid, weights, rows, model
            )
    chi2 = subtract(values, model, weights, design[m - 1 :])
    return weigh_counts(design[: m + 1], values, model, weights) if form.poisson else chi2
