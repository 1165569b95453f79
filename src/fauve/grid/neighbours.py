"""The one neighbour index: an exact search among points, be they parameters or spectra.

It is a k-d tree with only two levels and wide leaves, so that every step is a vector loop. Models
lie on a thin sheet in the space of spectra, so few boxes come near a query however many components
there are. SciPy's tree is several times slower here, and cannot measure from the nearest point.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, aligned_copy, kernel, padded, step

_LEAF = 64
_LEAVES_PER_BRANCH = 32
_QUERIES_AT_ONCE = 256

# Spare places in the tree hold this coordinate, whose square float32 can still sum.
_FAR = 1e17

# A box's distance is rounded differently from its points', so it is lowered by this factor.
_ROUNDING = 1 - 1e-5


class Found(NamedTuple):
    """The neighbours of n queries. Those of query i are at starts[i]:starts[i + 1].

    Attributes:
        starts: (n + 1,).
        numbers: which point each neighbour is.
        squares: its squared distance.
        closest: (n,) the nearest point of each query, which is the first of any that tie.
        least: (n,) its squared distance.
    """

    starts: Array
    numbers: Array
    squares: Array
    closest: Array
    least: Array


class _Tree(NamedTuple):
    """Points (leaves, k, 64), their numbers, and boxes as (2, k, boxes) lows and highs."""

    points: Array
    numbers: Array
    leaf_boxes: Array
    branch_boxes: Array


class Neighbours:
    """An index of (n, k) points."""

    def __init__(self, points: Array) -> None:
        self.n_points, self._width = len(points), padded(points.shape[1], 4)
        points = aligned_copy(points, width=self._width)
        order = np.concatenate(list(_leaves(points, np.arange(len(points)))))
        size = padded(len(order), _LEAF * _LEAVES_PER_BRANCH)
        filled = np.full((size, self._width), np.nan, np.float32)
        filled[: len(order)] = points[order]
        leaves = filled.reshape(-1, _LEAF, self._width)
        branches = leaves.reshape(-1, _LEAVES_PER_BRANCH, _LEAF, self._width)
        self._tree = _Tree(
            _stored(leaves[: -(-len(order) // _LEAF)]),
            np.pad(order, (0, size - len(order))).reshape(-1, _LEAF).astype(np.int32),
            _stored(np.stack([np.fmin.reduce(branches, 2), np.fmax.reduce(branches, 2)], axis=1)),
            _stored(np.stack([np.fmin.reduce(branches, (1, 2)), np.fmax.reduce(branches, (1, 2))])),
        )

    def around(self, queries: Array, margin: float | Array = 0.0) -> Found:
        """Find the points whose squared distance is within `margin` of the nearest one's."""
        n = len(queries)
        queries = aligned_copy(np.nan_to_num(queries).clip(-1e12, 1e12), width=self._width)
        margins = np.full(n, margin, np.float32)
        starts, closest, least = np.zeros(n + 1, int), np.empty(n, int), np.empty(n, np.float32)
        numbers, squares = _search(self._tree, queries, margins, starts, closest, least)
        return Found(starts, numbers, squares, closest, least)

    def nearest(self, queries: Array, count: int, margin: float = 1.0) -> tuple[Array, Array]:
        """Return the (n, count) nearest points, nearest first, and their squared distances.

        `margin` is a guess at how far they reach, which affects only the speed.
        """
        count = min(count, self.n_points)
        numbers, squares = np.empty((len(queries), count), int), np.empty((len(queries), count))
        for first in range(0, len(queries), _QUERIES_AT_ONCE):
            some = slice(first, first + _QUERIES_AT_ONCE)
            self._widen(queries[some], margin, numbers[some], squares[some])
        return numbers, squares

    def _widen(self, queries: Array, margin: float, numbers: Array, squares: Array) -> None:
        """Search ever further around each query, until its rows can be filled."""
        rows, count = np.arange(len(queries)), numbers.shape[1]
        while len(rows):
            found = self.around(queries[rows], margin)
            sizes = np.diff(found.starts)
            owners = np.repeat(np.arange(len(rows)), sizes)
            order = np.lexsort((found.numbers, found.squares, owners))
            enough = sizes >= count
            chosen = order[found.starts[:-1][enough, None] + np.arange(count)]
            numbers[rows[enough]], squares[rows[enough]] = (
                found.numbers[chosen],
                found.squares[chosen],
            )
            rows, margin = rows[~enough], 1.5 * margin


def _leaves(points: Array, numbers: Array) -> Iterator[Array]:
    """Halve the points across their widest coordinate, in whole branches and then whole leaves."""
    if len(numbers) <= _LEAF:
        yield numbers
        return
    unit = _LEAF * (_LEAVES_PER_BRANCH if len(numbers) > _LEAF * _LEAVES_PER_BRANCH else 1)
    half, some = padded(len(numbers) // 2, unit), points[numbers]
    numbers = numbers[np.argpartition(some[:, some.var(axis=0).argmax()], half)]
    yield from _leaves(points, numbers[:half])
    yield from _leaves(points, numbers[half:])


def _stored(array: Array) -> Array:
    """Swap the last two axes, so that one coordinate of many points lies in a row."""
    swapped = np.nan_to_num(array, nan=_FAR).swapaxes(-1, -2)
    stored = aligned(*swapped.shape)
    stored[:] = swapped
    return stored


@kernel
def _search(
    tree: _Tree, queries: Array, margins: Array, starts: Array, closest: Array, least: Array
) -> tuple[Array, Array]:
    capacity = tree.numbers.size + 32 * len(queries)
    numbers, squares = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    work = (
        np.empty(tree.branch_boxes.shape[2], np.float32),
        np.empty(_LEAVES_PER_BRANCH, np.float32),
        np.empty(_LEAF, np.float32),
    )
    for i in range(len(queries)):
        first = starts[i]
        if first + tree.numbers.size > len(numbers):
            numbers, squares = (
                np.concatenate((numbers, numbers)),
                np.concatenate((squares, squares)),
            )
        found = numbers[first:], squares[first:]
        count, least[i] = _collect(tree, queries[i], margins[i], work, *found)
        count, closest[i] = _sift(count, least[i], margins[i], *found)
        starts[i + 1] = first + count
    return numbers[: starts[-1]], squares[: starts[-1]]


@step
def _collect(
    tree: _Tree,
    query: Array,
    margin: float,
    work: tuple[Array, ...],
    numbers: Array,
    squares: Array,
) -> tuple[int, float]:
    """Open the boxes, nearest first, while they may hold a neighbour. List what they do hold."""
    to_branches, to_leaves, to_points = work
    count = 0
    least: Any = np.float32(_FAR * _FAR / 2)
    _box_distances(tree.branch_boxes, query, to_branches)
    for _ in range(len(to_branches)):
        branch = _take_nearest(to_branches, least + margin)
        if branch < 0:
            break
        _box_distances(tree.leaf_boxes[branch], query, to_leaves)
        for _ in range(len(to_leaves)):
            place = _take_nearest(to_leaves, least + margin)
            if place < 0:
                break
            leaf = branch * _LEAVES_PER_BRANCH + place
            _distances(tree.points[leaf], query, to_points)
            for j in range(_LEAF):
                numbers[count], squares[count] = tree.numbers[leaf, j], to_points[j]
                least = min(least, to_points[j])
                count += to_points[j] <= least + margin
    return count, least


@step
def _sift(
    count: int, least: float, margin: float, numbers: Array, squares: Array
) -> tuple[int, int]:
    """Drop what was listed before the nearest point was known. Return the count and that point."""
    kept, closest = 0, 1 << 31
    for j in range(count):
        numbers[kept], squares[kept] = numbers[j], squares[j]
        kept += squares[j] <= least + margin
        if squares[j] == least:
            closest = min(closest, numbers[j])
    return kept, closest


@step
def _take_nearest(distances: Array, limit: float) -> int:
    """Strike out the nearest box and return it, or -1 if none is within the limit."""
    best, lowest = -1, np.float32(limit / _ROUNDING)
    for j in range(len(distances)):
        if distances[j] <= lowest:
            best, lowest = j, distances[j]
    if best >= 0:
        distances[best] = np.inf
    return best


@step
def _box_distances(boxes: Array, query: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = 0
    for k in range(len(query)):
        x, low, high = query[k], boxes[0, k], boxes[1, k]
        for j in range(len(out)):
            below, above = low[j] - x, x - high[j]
            gap = below if below > above else above
            out[j] += gap * gap if gap > 0 else np.float32(0)


@step
def _distances(points: Array, query: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = 0
    for k in range(0, len(query), 4):
        a, b, c, d = points[k], points[k + 1], points[k + 2], points[k + 3]
        w, x, y, z = query[k], query[k + 1], query[k + 2], query[k + 3]
        for j in range(len(out)):
            out[j] += (a[j] - w) ** 2 + (b[j] - x) ** 2 + (c[j] - y) ** 2 + (d[j] - z) ** 2
