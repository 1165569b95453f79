"""Nodes on a rectangular lattice, whose axes may be uneven and which may have holes."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from fauve.grid.spline import Spline
from fauve.jit import Array

MOST_AXES = 7
"""A cubic spline reads 4^d nodes for each value, which is too slow beyond this."""

# With fewer of the lattice's points filled than this, the nodes count as scattered.
_LEAST_FILLED = 0.2

# Holes are filled so that differences of these orders are small. The third keeps the curvature
# of the surroundings. The others only decide what the third leaves open.
_SMOOTHNESS = {3: 1.0, 2: 0.1, 1: 1e-3}


class Lattice:
    """The layout of nodes that lie on a product of axes.

    Attributes:
        axes: the rising values of each parameter.
        node_at: for each point of the lattice, its node's number, or -1 at a hole.
    """

    def __init__(self, nodes: Array) -> None:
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
        missing = self.node_at.ravel() < 0
        table = values[self.node_at.ravel()].astype(np.float32, copy=False)
        if missing.any():
            normal, coupling = self._filling
            table[missing] = _solve(normal, -(coupling @ table[~missing]))
        return Spline(self.axes, table.reshape(*self.node_at.shape, -1))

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
