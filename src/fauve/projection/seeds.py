"""Choose where to start: the nearest of a few hundred models, and any rival basins.

The number of seeds is fixed, so a finer grid costs no more to search.
"""

from collections.abc import Sequence

import numpy as np

from fauve.kernels.jit import Array, Real, aligned, aligned_copy, kernel, row_length, step
from fauve.kernels.products import combine
from fauve.models.spectrum.guessing.reduced_basis import Reduced, ReducedBasis
from fauve.models.spectrum.preparing.prepared import PreparedGrid

MOST_SEEDS = 512
MOST_STARTS = 4

RIVAL = 25.0
"""A basin is followed while it may come this close to the best in chi-square."""

_COMPONENTS = 16
_MOST_NEIGHBOURS = 14


class Seeds:
    """The seeds of one prepared grid. All arms have the same ones.

    Attributes:
        parameters: (s, d).
        neighbours: (s, few) of the seeds that are near in parameters, those with the most
            similar spectra. They follow the valleys of chi-square, which run across the axes.
        coordinates: (16, s) in the reduced basis.
        squares: (2, s) the squared length of each, and the squared radius of its cell.
    """

    def __init__(self, prepared: PreparedGrid) -> None:
        nodes = prepared.emulator.grid.parameters
        chosen = np.sort(np.random.default_rng(0).permutation(len(nodes))[:MOST_SEEDS])
        self.parameters = nodes[chosen]
        ranks = np.column_stack([np.unique(c, return_inverse=True)[1] for c in self.parameters.T])
        apart = sum((column[:, None] - column) ** 2 for column in ranks.T)
        count = min(3 ** nodes.shape[1] - 1, _MOST_NEIGHBOURS, len(chosen) - 1)
        nearby = np.argsort(apart, axis=1, kind="stable")[
            :, 1 : 1 + count * nodes.shape[1] * 3 // 2
        ]
        coordinates = prepared.cached(ReducedBasis).coordinates[chosen, :_COMPONENTS]
        steps = np.sum((coordinates[nearby] - coordinates[:, None]) ** 2, axis=2)
        alike = np.argsort(steps, axis=1)[:, :count]
        self.neighbours = np.take_along_axis(nearby, alike, 1)
        steps = np.take_along_axis(steps, alike[:, : nodes.shape[1] + 1], 1)
        self.coordinates = aligned_copy(coordinates.T, width=row_length(len(chosen)))
        self.squares = aligned_copy(
            np.array([np.sum(coordinates**2, axis=1), steps.mean(axis=1) / 2])
        )


def choose_starts(seeds: Sequence[Seeds], spectra: Sequence[Reduced]) -> tuple[Array, Array]:
    """Return the spectrum that each start belongs to, in rising order, and its parameters."""
    stacked = Reduced(*(_stack(arrays) for arrays in zip(*spectra, strict=True)))
    coordinates, squares = (
        _stack([s.coordinates for s in seeds]),
        _stack([s.squares for s in seeds]),
    )
    chosen = np.full((len(spectra[0].uniform), MOST_STARTS), -1)
    work = aligned(_COMPONENTS + 2, coordinates.shape[2])
    _choose(stacked, coordinates, squares, seeds[0].neighbours, work, chosen)
    return np.nonzero(chosen >= 0)[0], seeds[0].parameters[chosen[chosen >= 0]]


def _stack(arrays: Sequence[Array]) -> Array:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


@kernel
def _choose(
    arms: Reduced,
    coordinates: Array,
    squares: Array,
    neighbours: Array,
    work: Array,
    chosen: Array,
) -> None:
    distance, slack = work[-1, : len(neighbours)], work[-2, : len(neighbours)]
    weights, bits = np.empty((_COMPONENTS, _COMPONENTS), np.float32), distance.view(np.int32)
    for i in range(len(chosen)):
        for s in range(len(distance)):
            distance[s] = slack[s] = 0
        for arm in range(len(coordinates)):
            target, weight = arms.target[arm, i], arms.uniform[arm, i]
            if weight:
                _add_uniform(
                    target,
                    np.float32(weight),
                    coordinates[arm],
                    squares[arm, 0],
                    weights,
                    work,
                    distance,
                )
            else:
                weight = _add_weighted(
                    target, arms.root[arm, i], coordinates[arm], weights, work, distance
                )
            for s in range(len(slack)):
                slack[s] += np.float32(weight**2) * squares[arm, 1, s]
        _pick_basins(distance, bits, slack, neighbours, chosen[i])


@step
def _add_uniform(
    target: Array,
    weight: Real,
    coordinates: Array,
    lengths: Array,
    weights: Array,
    work: Array,
    distance: Array,
) -> None:
    length = np.float32(0)
    for k in range(_COMPONENTS):
        weights[0, k] = -2 * weight * target[k]
        length += target[k] * target[k]
    combine(weights[:1], coordinates, work)
    for s in range(len(distance)):
        distance[s] += abs(length + work[0, s] + weight * weight * lengths[s])


@step
def _add_weighted(
    target: Array, root: Array, coordinates: Array, weights: Array, work: Array, distance: Array
) -> float:
    """Add the distances under a full root, and return the typical size of that root."""
    total = 0.0
    for k in range(_COMPONENTS):
        for j in range(_COMPONENTS):
            weights[k, j] = root[j, k]
            total += root[j, k] ** 2
    combine(weights, coordinates, work)
    for k in range(_COMPONENTS):
        for s in range(len(distance)):
            distance[s] += (work[k, s] - target[k]) ** 2
    return (total / _COMPONENTS) ** 0.5


@step
def _pick_basins(
    distance: Array, bits: Array, slack: Array, neighbours: Array, chosen: Array
) -> None:
    """List the nearest seeds that are lower than their neighbours, and may rival the best."""
    # Floats that are not negative sort as their bits do, and a minimum of integers vectorises.
    lowest = np.int32(0x7FFFFFFF)
    for s in range(len(bits)):
        lowest = min(lowest, np.int32((bits[s] & -MOST_SEEDS) | s))
    chosen[0] = best = lowest & (MOST_SEEDS - 1)
    reach, count = np.sqrt(distance[best] + np.float32(RIVAL)), 1
    for s in range(len(distance)):
        slack[s] = np.sqrt(distance[s]) - np.sqrt(slack[s])
    for s in range(len(distance)):
        if slack[s] < reach and s != best and _is_lowest(distance, s, neighbours[s]):
            place = min(count, len(chosen) - 1)
            if count < len(chosen) or distance[s] < distance[chosen[place]]:
                while place > 1 and distance[s] < distance[chosen[place - 1]]:
                    chosen[place] = chosen[place - 1]
                    place -= 1
                chosen[place], count = s, count + 1


@step
def _is_lowest(distance: Array, seed: int, neighbours: Array) -> bool:
    for other in neighbours:
        if distance[other] < distance[seed] or (distance[other] == distance[seed] and other < seed):
            return False
    return True
