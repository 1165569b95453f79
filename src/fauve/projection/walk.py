"""Move from one environment to the next until the estimate stays in its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fauve.grid.nodes import Nodes
from fauve.kernels.jit import Array, kernel

# Nearly all spectra settle in three turns. A long way along a valley may take a dozen.
_MOST_TURNS = 24


class Walk(NamedTuple):
    """Where n spectra ended.

    Attributes:
        points: (n, d) estimates.
        nodes: (n,) whose environment was the last.
        settled: (n,) false where the turns ran out.
    """

    points: Array
    nodes: Array
    settled: Array


def settle(layout: Nodes, starts: Array, project: Callable[[Array, Array], Array]) -> Walk:
    """Walk from (n, d) starts. project(rows, nodes) gives those rows' estimates at those nodes.

    A star on the border of two environments can be sent back and forth between them. As soon as a
    walk returns to a node, it ends with the mean of the estimates around the loop.
    """
    n = len(starts)
    walk = Walk(np.empty(starts.shape), layout.nearest(starts), np.zeros(n, bool))
    visited, history = np.empty((_MOST_TURNS, n), np.int64), np.empty((_MOST_TURNS, *starts.shape))
    active, nodes = np.arange(n), walk.nodes.copy()
    for turn in range(_MOST_TURNS):
        if not len(active):
            break
        estimates = np.ascontiguousarray(project(active, nodes))
        following = layout.nearest(estimates)
        count = _advance(turn, active, nodes, estimates, following, visited, history, walk)
        active, nodes = active[:count], nodes[:count]
    return walk


@kernel
def _advance(
    turn: int,
    active: Array,
    nodes: Array,
    estimates: Array,
    following: Array,
    visited: Array,
    history: Array,
    walk: Walk,
) -> int:
    """Record a turn. Move the walks that go on to the front, and return how many they are."""
    count = 0
    for slot, i in enumerate(active):
        visited[turn, i] = walk.nodes[i] = nodes[slot]
        loop = turn
        for earlier in range(turn + 1):
            if visited[earlier, i] == following[slot]:
                loop, walk.settled[i] = earlier, True
        for a in range(estimates.shape[1]):
            history[turn, i, a] = here = estimates[slot, a]
            # Summing offsets keeps an estimate that is on an edge exactly there.
            total = 0.0
            for earlier in range(loop, turn):
                total += history[earlier, i, a] - here
            walk.points[i, a] = here + total / (turn + 1 - loop)
        if not walk.settled[i]:
            active[count], nodes[count] = i, following[slot]
            count += 1
    return count
