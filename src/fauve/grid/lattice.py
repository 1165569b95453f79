"""Nodes on a rectangular lattice, whose axes may be uneven and which may have holes."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from fauve.grid.nodes import Nodes
from fauve.grid.spline import Spline
from fauve.kernels.jit import Array, kernel

MOST_AXES = 7
"""A cubic spline reads 4^d nodes for each value, which is too slow beyond this."""

# With fewer of the lattice's points filled than this, the nodes count as scattered.
_LEAST_FILLED = 0.2

# Holes are filled so that differences of these orders are small. The third keeps the curvature
# of the surroundings. The others only decide what the third leaves open.
_SMOOTHNESS = {3: 1.0, 2: 0.1, 1: 1e-3}


class Lattice(Nodes):
    """The layout of nodes that lie on a product of axes.

    Attributes:
        axes: the rising values of each parameter.
        node_at: for each point of the lattice, its node's number, or -1 at a hole.
    """

    def __init__(self, nodes: Array) -> None:
        super().__init__(nodes)
        found = [np.unique(column, return_inverse=True) for column in nodes.T]
        self.axes = [axis for axis, _ in found]
        self.node_at = np.full([len(axis) for axis in self.axes], -1)
        self.node_at[tuple(index for _, index in found)] = np.arange(len(nodes))

    @staticmethod
    def suits(nodes: Array) -> bool:
        """Tell whether (n, d) nodes fill enough of a lattice for splines."""
        sizes = [len(np.unique(column)) for column in nodes.T]
        varying = sum(size > 1 for size in sizes)
        return varying <= MOST_AXES and len(nodes) >= _LEAST_FILLED * math.prod(sizes)

    def interpolator(self, values: Array) -> Spline:
        """Return the cubic spline through (n_nodes, k) values, with the holes filled smoothly."""
        return Spline(self.axes, self._filled(values))

    def _filled(self, values: Array) -> Array:
        missing = self.node_at.ravel() < 0
        table = values[self.node_at.ravel()].astype(np.float32, copy=False)
        if missing.any():
            normal, coupling = self._filling
            table[missing] = _solve(normal, -(coupling @ table[~missing]))
        return table.reshape(*self.node_at.shape, -1)

    def left_out(self, values: Array) -> tuple[Array, Array]:
        """Compare each node with what would fill its place if it were one more hole."""
        table = self._filled(values)
        pull, stiffness = np.zeros(table.shape), np.zeros(self.node_at.shape)
        for i, axis in enumerate(self.axes):
            form = _roughness(axis)
            pull += np.moveaxis(np.tensordot(form, table, (1, i)), 0, i)
            stiffness += np.diagonal(form).reshape(-1, *[1] * (len(self.axes) - 1 - i))
        at_nodes = tuple(self.node_places.astype(int).T)
        return pull[at_nodes] / stiffness[at_nodes][:, None], np.sqrt(stiffness[at_nodes])

    def places(self, points: Array) -> Array:
        """Return (n, d) points as fractional indices along the axes, held within the lattice."""
        columns = zip(points.T, self.axes, strict=True)
        return np.column_stack([np.interp(x, axis, np.arange(len(axis))) for x, axis in columns])

    def nearest(self, points: Array) -> Array:
        cells = np.empty(len(points), np.int64)
        _round(np.ascontiguousarray(points), *self._borders, cells)
        return self._nearest_node[cells]

    @cached_property
    def _borders(self) -> tuple[Array, Array]:
        """The values halfway between the nodes of each axis, and the axes' lengths."""
        sizes = np.array(self.node_at.shape)
        borders = np.zeros((len(sizes), sizes.max()))
        for row, axis in zip(borders, self.axes, strict=True):
            row[: len(axis) - 1] = (axis[1:] + axis[:-1]) / 2
        return borders, sizes

    @cached_property
    def _nearest_node(self) -> Array:
        """`node_at`, flattened, with the nearest node in place of each hole."""
        nearest = self.node_at.flatten()
        if nearest.min() < 0:
            nearest[nearest < 0] = super().nearest(self.holes())
        return nearest

    def holes(self) -> Array:
        """Return the (n_holes, d) points of the lattice that have no model."""
        indices = np.nonzero(self.node_at < 0)
        return np.column_stack([axis[i] for axis, i in zip(self.axes, indices, strict=True)])

    def in_hole(self, points: Array) -> Array:
        """Tell which of (n, d) points lie in a cell that has a missing corner."""
        if self.node_at.min() >= 0:
            return np.zeros(len(points), bool)
        # Twice the index of a node that a point lies on, or the odd number between two nodes.
        places = (
            np.searchsorted(axis, column) + np.searchsorted(axis, column, "right") - 1
            for axis, column in zip(self.axes, points.T, strict=True)
        )
        cells = self._touches_hole
        return cells.ravel()[np.ravel_multi_index(tuple(places), cells.shape, mode="clip")]

    @cached_property
    def _touches_hole(self) -> Array:
        """The holes, on a lattice that also has a point between each two nodes."""
        touches = self.node_at < 0
        for axis, size in enumerate(self.node_at.shape):
            places = np.arange(2 * size - 1)
            touches = touches.take(places // 2, axis) | touches.take((places + 1) // 2, axis)
        return np.ascontiguousarray(touches)

    @cached_property
    def _filling(self) -> tuple[Any, Any]:
        """The roughness's normal matrix among the holes, and between the holes and the nodes."""
        from scipy import sparse

        shape, missing = self.node_at.shape, self.node_at.ravel() < 0
        roughness = sparse.csr_array((missing.sum(), missing.size))
        for i, axis in enumerate(self.axes):
            before, after = (sparse.eye_array(math.prod(s)) for s in (shape[:i], shape[i + 1 :]))
            along = sparse.kron(before, sparse.csr_array(_roughness(axis)), "csr")
            roughness += sparse.kron(along, after, "csr")[missing]
        return roughness[:, missing].tocsc(), roughness[:, ~missing]


@kernel
def _round(points: Array, borders: Array, sizes: Array, cells: Array) -> None:
    """Find the flat index of the point of the lattice that is nearest to each point."""
    for i in range(len(points)):
        cell = 0
        for axis in range(len(sizes)):
            cell *= sizes[axis]
            for j in range(sizes[axis] - 1):
                cell += borders[axis, j] < points[i, axis]
        cells[i] = cell


def _roughness(axis: Array) -> Array:
    """Return the quadratic form that sums the squared divided differences along one axis."""
    form, differences = np.zeros((len(axis), len(axis))), np.eye(len(axis))
    for order in range(1, min(max(_SMOOTHNESS), len(axis) - 1) + 1):
        differences = np.diff(differences, axis=0) / (axis[order:] - axis[:-order])[:, None]
        unit = differences / np.linalg.norm(differences, axis=1, keepdims=True)
        form += _SMOOTHNESS[order] ** 2 * unit.T @ unit
    return form


def _solve(normal: Any, right: Array) -> Array:
    """Solve the sparse, positive-definite system of the holes for all columns at once."""
    from scipy.sparse.linalg import splu

    return splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0).solve(right)
