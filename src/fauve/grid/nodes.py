"""What every layout knows of its nodes: which is nearest to a point, and which surround each."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from fauve.grid.interpolator import Layout
from fauve.grid.neighbours import Neighbours
from fauve.kernels.jit import Array

# A quadratic in 25 parameters has 351 terms, which this many models still determine well.
_LARGEST_ENVIRONMENT = 1000


class Nodes(Layout):
    """A `Layout` whose (n, d) nodes can be searched.

    Attributes:
        varying: the parameters that have more than one value.
        environment_size: the number of nodes in an environment. Inside a lattice of up to three
            axes that is the box of 3 x 3 x 3. With more axes it leaves out the far corners.
    """

    def __init__(self, nodes: Array) -> None:
        self.nodes, self.varying = nodes, np.flatnonzero(np.ptp(nodes, axis=0))
        d = len(self.varying)
        self.environment_size = min(3**d, 4 * d**2 + 1, _LARGEST_ENVIRONMENT, len(nodes))

    @abstractmethod
    def places(self, points: Array) -> Array:
        """Return (n, d) points in units of the usual step between nodes."""

    @abstractmethod
    def left_out(self, values: Array) -> tuple[Array, Array]:
        """Return by how much the other nodes miss each node's (n_nodes, k) values.

        Also returns (n_nodes,) weights that put the misses on one scale: they are low on the
        edges, where the others must extrapolate.
        """

    @cached_property
    def node_places(self) -> Array:
        """(n_nodes, d) the places of the nodes themselves."""
        return self.places(self.nodes)

    @cached_property
    def index(self) -> Neighbours:
        """The nodes, by their places."""
        return Neighbours(self.node_places)

    def nearest(self, points: Array) -> Array:
        """Return the node that is nearest to each of (n, d) points."""
        return self.index.around(self.places(points)).closest

    def environments(self, nodes: Array, multiple: int = 1) -> Array:
        """Return the (n, multiple x environment_size) nodes around some, each itself first.

        At an edge or beside a hole, an environment reaches further the other way.
        """
        count = min(multiple * self.environment_size, _LARGEST_ENVIRONMENT)
        return self.index.nearest(self.node_places[nodes], count, margin=3.0 * multiple**0.7)[0]
