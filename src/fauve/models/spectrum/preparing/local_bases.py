"""Small bases, each of which holds the models in one part of a large grid.

A grid from M giants to A stars needs over a hundred components, but any part of it needs few. The
coefficients are still interpolated in the whole basis, and then rotated into a local one.
"""

import numpy as np

from fauve.grid.scattered import farthest_first
from fauve.kernels.jit import LANES, Array, aligned_copy, padded
from fauve.models.spectrum.preparing.prepared import PreparedGrid

# With fewer components than this, one basis serves the whole grid.
_WORTH_SPLITTING = 64

_NODES_IN_A_CELL = 48
_MOST_CELLS = 96
_MOST_BYTES = 1 << 27


class LocalBases:
    """The bases of the cells of one prepared grid.

    Attributes:
        components: (cells, k, pixels), laid out as the prepared grid's are.
        rotations: (cells, all components, k) from the whole basis. There are none for one cell.
    """

    def __init__(self, prepared: PreparedGrid) -> None:
        self.components, self.rotations = prepared.components[None], np.empty((0, 0, 0), np.float32)
        self._layout = layout = prepared.emulator.grid.layout
        coefficients, n_nodes = prepared.factors.coefficients.astype(float), len(layout.nodes)
        room = _MOST_BYTES // prepared.components[: 3 * LANES].nbytes
        n_cells = min(n_nodes // _NODES_IN_A_CELL, _MOST_CELLS, room)
        if coefficients.shape[1] < _WORTH_SPLITTING or n_cells < 2 or not prepared.scatter:
            return
        self._cell_of = _cluster(layout.node_places, n_cells)
        self._holds = np.zeros((n_cells, n_nodes), bool)
        self._holds[self._cell_of[:, None], layout.environments(np.arange(n_nodes))] = True
        power, axes = np.linalg.eigh([c.T @ c for c in (coefficients[h] for h in self._holds)])
        lost = np.cumsum(power, axis=1)[:, ::-1] / np.fmax(power.sum(axis=1, keepdims=True), 1e-30)
        size = padded(int(np.sum(np.median(lost, axis=0) > (prepared.scatter / 5) ** 2)))
        if 0 < size <= len(prepared.components) // 2:
            axes = axes[:, :, ::-1][:, :, :size].astype(np.float32)
            self.rotations = np.ascontiguousarray(axes)
            flat = aligned_copy(axes.mT.reshape(n_cells * size, -1) @ prepared.components)
            self.components = flat.reshape(n_cells, size, -1)

    def cells(self, points: Array, present: Array | None = None) -> Array:
        """Return the cell of each point. A `present` one that still holds it is kept.

        A search then meets no jump in its model as it crosses the border of a cell.
        """
        if not len(self.rotations):
            return np.zeros(len(points), int)
        nodes = self._layout.nearest(points)
        own = self._cell_of[nodes]
        return own if present is None else np.where(self._holds[present, nodes], present, own)


def _cluster(places: Array, count: int) -> Array:
    """Return which of `count` compact cells each place is in, by k-means."""
    centres = places[farthest_first(places, count)]
    for _ in range(5):
        cells = (np.sum(centres**2, axis=1) - 2 * places @ centres.T).argmin(axis=1)
        members = cells == np.arange(count)[:, None]
        centres = (members @ places + 1e-6 * centres) / (members.sum(axis=1, keepdims=True) + 1e-6)
    return cells
