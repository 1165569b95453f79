"""A block of stamps, each with the same number of Gaussians on one flat background."""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, step
from fauve.kernels.products import gram
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.model import Stopping
from fauve.likelihood.noise import weigh_counts
from fauve.models.data import Data, DataModel
from fauve.models.gaussian.moments import MOST_PIXELS, products_from_moments
from fauve.models.gaussian.pixels import add_source, f32, frame, subtract
from fauve.models.gaussian.shapes import PER_SOURCE
from fauve.models.gaussian.stamps import Stamps, load_stamps

# Gauss-Legendre with 4 x 4 nodes integrates a source of sigma 0.3 pixel to 0.1% of its peak.
_NODES_A_SIDE = 4

# A search ends when its next step is under 0.1 sigma, as judged from the residuals themselves.
_TOLERANCE = 0.01


class _Form(NamedTuple):
    axes: bool
    poisson: bool
    nodes: Array


class GaussianModel(DataModel):
    """The parameters are each source's amplitude, x, y and shape, and then the background."""

    def __init__(self, data: Data, *, axes: bool = False, integrate: bool = False) -> None:
        """Shapes are `axes` and an angle, or else the lecture's. Sources may be `integrate`d."""
        self.stamps, n_used = load_stamps(data)
        super().__init__(data, n_used)
        self._n_pixels = data.values[0].size
        self._form = _Form(axes, data.noise == "poisson", _nodes(_NODES_A_SIDE if integrate else 1))
        self._plain = not integrate and not self._form.poisson and self._n_pixels <= MOST_PIXELS
        relative = _TOLERANCE / self._n_pixels
        self.stopping = Stopping(
            tolerance=1e-300, relative=relative, last_step=30, most_evaluations=100
        )

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        k, m = parameters.shape
        plain = self._plain and m == PER_SOURCE + 1
        work = self._workspace(1, m)[0]
        products, systems = aligned(m + 1, m + 1), np.empty((k, m + 1, m + 1))
        points = rows, np.ascontiguousarray(parameters)
        _evaluate(self.stamps, self._form, plain, self.level, *points, work, products, systems)
        return systems

    def linearise(self, rows: Array, parameters: Array) -> Array:
        m = parameters.shape[1]
        units = np.where(np.arange(m + 1) % PER_SOURCE, self.stamps.unit[rows, None], 1)
        units *= (self.stamps.weight_unit / self.level)[rows, None]
        return self._draw(rows, parameters, self._form)[:, : m + 1] * units[:, :, None]

    def predict(self, rows: Array, parameters: Array) -> Array:
        drawn = self._draw(rows, parameters, self._form._replace(poisson=False))
        model = drawn[:, parameters.shape[1] + 1]
        return model * self.stamps.unit[rows, None] + self.stamps.offset[rows, None]

    def measure(self, parameters: Array, curvature: Array, scatter: Array) -> dict[str, Array]:
        """Return each amplitude over the error that it would have at known places and shapes."""
        linear = np.s_[:, ::PER_SOURCE, ::PER_SOURCE]
        shape = parameters[:, ::PER_SOURCE].shape
        filters = error_matrix(
            curvature[linear], np.zeros(shape), np.zeros(shape, bool), shape[1] - 1
        )
        variance = np.einsum("nsj,njk,nsk->ns", filters, scatter[linear], filters)
        return {"significance": np.nan_to_num(parameters[:, :-1:PER_SOURCE] / np.sqrt(variance))}

    def _workspace(self, k: int, m: int) -> Array:
        return aligned(k, m + 2 + PER_SOURCE, self.stamps.values.shape[1])

    def _draw(self, rows: Array, parameters: Array, form: _Form) -> Array:
        work = self._workspace(*parameters.shape)
        _draw_each(self.stamps, form, rows, np.ascontiguousarray(parameters), work)
        return work[:, :, : self._n_pixels]


def _nodes(n: int) -> Array:
    """Return the (n x n, 3) x offsets, y offsets and shares of a quadrature over one pixel."""
    if n == 1:
        return np.array([[0.0, 0.0, 1.0]])
    places, shares = np.polynomial.legendre.leggauss(n)
    return np.column_stack(
        [np.tile(places, n) / 2, places.repeat(n) / 2, np.outer(shares, shares).ravel() / 4]
    )


@step
def _evaluate(
    stamps: Stamps,
    form: _Form,
    plain: bool,
    level: Array,
    rows: Array,
    parameters: Array,
    work: Array,
    products: Array,
    systems: Array,
) -> None:
    """Form the normal equations: from moments for a `plain` source, or else from the design."""
    for slot, i in enumerate(rows):
        given, unit = parameters[slot], stamps.unit[i]
        if plain:
            background = f32((given[6] - stamps.offset[i]) / unit)
            source = f32(given[0] / unit), f32(given[1]), f32(given[2]), background
            pixels = stamps.grid, stamps.values[i], stamps.weights[i]
            chi2 = products_from_moments(source, frame(given, form.axes), *pixels, work, products)
        else:
            chi2 = _draw(stamps, i, form, given, work)
            gram(work[: len(products)], products)
        _restore_units(products, chi2, unit, stamps.weight_unit[i] / level[i], systems[slot])


@step
def _restore_units(products: Array, chi2: float, unit: float, weight: float, system: Array) -> None:
    """Scale float32 products to the user's units. Derivatives by a brightness have none."""
    for j in range(len(system)):
        scale = weight**2 * (unit if j % PER_SOURCE else 1.0)
        for k in range(len(system)):
            system[j, k] = products[j, k] * scale * unit
        for k in range(0, len(system), PER_SOURCE):
            system[j, k] = products[j, k] * scale
    system[-1, -1] = chi2 * (weight * unit) ** 2


@step
def _draw_each(stamps: Stamps, form: _Form, rows: Array, parameters: Array, work: Array) -> None:
    for slot, i in enumerate(rows):
        _draw(stamps, i, form, parameters[slot], work[slot])


@step
def _draw(stamps: Stamps, i: int, form: _Form, parameters: Array, design: Array) -> float:
    """Fill m derivatives, the residuals, the model and six spare rows. Return chi-square."""
    m, unit = len(parameters), stamps.unit[i]
    values, weights, model = stamps.values[i], stamps.weights[i], design[m + 1]
    background = np.float32((parameters[m - 1] - stamps.offset[i]) / unit)
    for p in range(len(model)):
        model[p] = background
    for j in range(0, m - 1, PER_SOURCE):
        height, shape = f32(parameters[j] / unit), frame(parameters[j:], form.axes)
        for k, node in enumerate(form.nodes):
            x, y = f32(parameters[j + 1] - node[0]), f32(parameters[j + 2] - node[1])
            rows = design[m + 2 if k else j :]
            add_source((height, x, y, f32(node[2])), shape, stamps.grid, weights, rows, model)
            for row in range(PER_SOURCE if k else 0):
                for p in range(len(model)):
                    design[j + row, p] += rows[row, p]
    chi2 = subtract(values, model, weights, design[m - 1 :])
    return weigh_counts(design[: m + 1], values, model, weights) if form.poisson else chi2
