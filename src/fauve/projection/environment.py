"""The local environment of MATISSE: which models count at a node, and for how much."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fauve.grid.nodes import Nodes
from fauve.kernels.jit import Array

# A star that settles at a node lies in its cell, give or take its errors. So a tapered environment
# is a Gaussian whose covariance is this share of a step squared, plus this multiple of the errors'.
# Against a flat 3 x 3 x 3 box, that takes a tenth off the errors at any S/N.
_TAPER_CELL = 0.18
_TAPER_ERRORS = 4.0
_TAPER_REACH = 3
_TAPER_PASSES = 2

# A little over one, to stand for the later terms of the series that would make up the whole.
_MADE_UP = 1.4

# The rms, in steps, of the move that a walk's last projection leaves untaken. It was chosen so that
# the errors cover two stars in three at low S/N. At high S/N it plays no part.
_UNTAKEN = 1.2


class Environments(NamedTuple):
    """The models around n nodes.

    Attributes:
        members: (n, J) nodes, the central one first.
        roots: (n, J, 1) the roots of their weights.
        steps: (n, d) the local distance between nodes.
    """

    members: Array
    roots: Array
    steps: Array

    def offsets(self, values: Array) -> Array:
        """Return the members' (n, J, k) weighted offsets from their central node's values."""
        return self.roots * (values[self.members].astype(float) - values[self.members[:, :1]])

    def precision(self, parameters: Array) -> Array:
        """Return the (n, d, d) inverse of the members' second moments, in steps."""
        offsets = self.offsets(parameters) / self.steps[:, None]
        return np.linalg.inv(offsets.mT @ offsets + 1e-6 * np.eye(parameters.shape[1]))


def surround(
    layout: Nodes, nodes: Array, errors: Callable[[Environments, Array], Array] | None = None
) -> Environments:
    """Return the environments of some nodes: flat, or else tapered to the size of the errors.

    errors(environments, parameters) gives the (n, d, d) covariance with which those environments
    would estimate the nodes' (n_nodes, d) parameters.
    """
    members, places = layout.environments(nodes, _TAPER_REACH if errors else 1), layout.node_places
    roots = np.full((*members.shape, 1), members.shape[1] ** -0.5)
    around = Environments(members, roots, np.ones((len(nodes), places.shape[1])))
    if errors:
        apart = places[members] - places[members[:, :1]]
        # Scattered nodes in many dimensions are all several steps apart.
        cell = np.sum(apart[:, min(len(layout.varying), members.shape[1] - 1)] ** 2, axis=1)
        cell = _TAPER_CELL * np.maximum(cell, 1)[:, None, None] * np.eye(places.shape[1])
        for _ in range(_TAPER_PASSES):
            precision = np.linalg.inv(cell + _TAPER_ERRORS * errors(around, places))
            weights = np.exp(-np.sum(apart @ precision * apart, axis=2, keepdims=True) / 2)
            around = around._replace(roots=np.sqrt(weights / weights.sum(axis=1, keepdims=True)))
    in_units, in_steps = (np.linalg.norm(around.offsets(v), axis=1) for v in (layout.nodes, places))
    return around._replace(steps=np.divide(in_units, in_steps, around.steps, where=in_steps > 0))


def stretching(covariance: Array, precision: Array, steps: Array) -> Array:
    """Return (n, d, d) matrices that undo most of the pull of regularisation towards the node.

    A projection falls short of the star by covariance @ precision times its offset. Left so, the
    estimates would be twice as dense at the nodes as between them. `precision` is in steps.
    """
    shortfall = covariance @ (precision / (steps[:, :, None] * steps[:, None]))
    return np.eye(steps.shape[1]) + _MADE_UP * shortfall


def stalling(covariance: Array, precision: Array, steps: Array, span: Array) -> Array:
    """Return the (n, d, d) covariance that comes of a walk's ending short of its goal.

    A regularised projection goes only part of the way from its node to the star, and the walk stops
    once that part is under half a step. Along a direction of which the data say nothing, the star
    could be anywhere in the grid's (d,) `span`. `precision` is the environment's, in steps.
    """
    units, identity = steps[:, :, None] * steps[:, None], np.eye(len(span))
    shortfall = covariance / units @ precision
    taken, anywhere = identity - shortfall, (2 * steps / np.where(span > 0, span, 1)) ** 2
    distance = np.linalg.inv(taken.mT @ taken / _UNTAKEN**2 + identity * anywhere[:, None])
    # `stretching` makes up the first order of the shortfall.
    left = shortfall @ shortfall
    return left @ distance @ left.mT * units
