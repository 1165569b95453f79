"""Check a grid before trusting it: its sampling, interpolation, holes and bad models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fauve.grid import Grid
from fauve.grid.nodes import Nodes
from fauve.kernels.jit import Array
from fauve.kernels.parallel import one_blas_thread
from fauve.projection.checks import check_threshold
from fauve.projection.kernel import Correlations

THRESHOLD = 0.995
"""The correlation at which the MATISSE paper counts a model's environment."""

# A model stands out if the others miss it this many times more than they miss its neighbours, and
# by enough to be seen in real data.
_STANDS_OUT = 8.0
_VISIBLE = 2e-3
_MOST_ROUNDS = 5
_MENDING_STEPS = 3
_MOST_NEIGHBOURS = 65


@dataclass(frozen=True, eq=False)
class GridCheck:
    """What `check_grid` found. Arrays have a row for each of the grid's n models, in its order.

    Attributes:
        names: the d parameters.
        parameters: (n, d).
        threshold: the correlation that defines an environment.
        environment_sizes: (n,) the models above it, the model itself included. Where there are d or
            fewer, the grid is too coarse for kernel regression at this threshold.
        interpolation_errors: (n,) the rms by which the other models miss each one, relative to its
            flux. The gap is then twice the grid's step, so a fit's error is several times smaller.
        on_edge: (n,) true where a parameter is at the end of its range, so that they extrapolate.
        holes: (n_holes, d) points of the lattice that have no model.
        outliers: the rows of the models that stand out from their neighbours, the worst first.
    """

    names: tuple[str, ...]
    parameters: Array
    threshold: float
    environment_sizes: Array
    interpolation_errors: Array
    on_edge: Array
    holes: Array
    outliers: Array

    @property
    def sparse(self) -> Array:
        """The rows of the models that have too few others around them to span every parameter."""
        needed = 1 + np.count_nonzero(np.ptp(self.parameters, axis=0))
        rows = np.argsort(self.environment_sizes, kind="stable")
        return rows[self.environment_sizes[rows] < needed]

    def columns(self) -> dict[str, Array]:
        """Return a table with a row for each model."""
        return dict(zip(self.names, self.parameters.T, strict=True)) | {
            "environment_size": self.environment_sizes,
            "interpolation_error": self.interpolation_errors,
            "on_edge": self.on_edge,
            "stands_out": np.isin(np.arange(len(self.parameters)), self.outliers),
        }


def check_grid(grid: Any = "rvs", *, threshold: float = THRESHOLD) -> GridCheck:
    """Check a `Grid`, a path or a bundled grid. Any calibration is left out of account."""
    check_threshold(threshold)
    if not isinstance(grid, Grid):
        from fauve.formats import read_grid

        grid = read_grid(grid)
    factors, layout = grid.factors, grid.layout
    with one_blas_thread():
        correlations = Correlations(
            factors.coefficients, np.zeros(grid.n_pixels), factors.components
        )
        sizes = correlations.sizes(2 * (1 - threshold), np.arange(len(grid)))
        values, lengths = _comparable(grid)
        outliers, mended = _find_outliers(layout, values, lengths)
        # Each model is compared with what the sound ones predict.
        misses = layout.left_out(mended)[0] + values - mended
    errors = np.linalg.norm(misses, axis=1) / lengths
    on_edge = (grid.parameters == grid.bounds[:, None]).any(axis=0)[:, layout.varying].any(axis=1)
    outliers = outliers[np.argsort(-errors[outliers])]
    return GridCheck(
        grid.names, grid.parameters, float(threshold), sizes, errors, on_edge, grid.holes, outliers
    )


def _comparable(grid: Grid) -> tuple[Array, Array]:
    """Return the values that the grid interpolates, in an orthonormal basis, and their lengths."""
    factors = grid.factors
    shapes = factors.coefficients @ np.linalg.qr(factors.components.T.astype(float)).R.T
    lengths = np.linalg.norm(shapes, axis=1)
    if grid.has_log_scale:
        brightness = np.log(factors.scale * lengths)
        values = np.column_stack([shapes / lengths[:, None], brightness - brightness.mean()])
        return values, np.ones(len(grid))
    relative = factors.scale / np.median(factors.scale)
    return shapes * relative[:, None], lengths * relative


def _find_outliers(layout: Nodes, values: Array, lengths: Array) -> tuple[Array, Array]:
    """Return the models that stand out, and the values with those replaced by their predictions.

    A bad model spoils its neighbours' predictions too. So each local peak of the misses is replaced
    on trial, and is guilty only if its neighbours are then predicted far better than it was.
    """
    mended, guilty = values, np.zeros(0, int)
    for _ in range(_MOST_ROUNDS):
        misses, weights = layout.left_out(mended)
        sizes = np.linalg.norm(misses, axis=1)
        visible = np.flatnonzero(sizes > _VISIBLE * lengths)
        peaks = (sizes * weights)[_around(layout, visible)].argmax(axis=1) == 0
        suspects, trial = np.union1d(guilty, visible[peaks]), mended.copy()
        for _ in range(_MENDING_STEPS):
            trial[suspects] -= misses[suspects]
            misses, weights = layout.left_out(trial)
        sizes = np.linalg.norm(misses + values - trial, axis=1)
        usual = np.quantile((sizes * weights)[_around(layout, suspects)[:, 1:]], 0.75, axis=1)
        bar = np.maximum(_STANDS_OUT * usual / weights[suspects], _VISIBLE * lengths[suspects])
        found = suspects[sizes[suspects] > bar]
        if np.array_equal(found, guilty):
            break
        mended, guilty = values.copy(), found
        mended[found] = trial[found]
    return guilty, mended


def _around(layout: Nodes, nodes: Array) -> Array:
    count = min(layout.environment_size, _MOST_NEIGHBOURS)
    return layout.index.nearest(layout.node_places[nodes], count)[0]
