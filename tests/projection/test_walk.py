import numpy as np

from fauve.grid.lattice import Lattice
from fauve.projection.walk import settle

LINE = Lattice(np.arange(100.0)[:, None])


def walk_by(rule, *starts):
    return settle(LINE, np.array(starts)[:, None], lambda rows, nodes: rule(nodes)[:, None])


def test_a_walk_ends_where_the_estimate_stays_in_its_own_environment():
    walk = walk_by(lambda nodes: nodes + 0.75 * (40.2 - nodes), 3.0, 90.0)
    assert walk.nodes.tolist() == [40, 40] and walk.settled.all()
    np.testing.assert_allclose(walk.points, 40.15)


def test_an_oscillation_ends_with_the_mean_of_the_loop_from_either_side():
    walk = walk_by(lambda nodes: np.where(nodes <= 10, 10.8, 10.4), 2.0, 11.0)
    np.testing.assert_allclose(walk.points, 10.6)
    assert walk.settled.all()


def test_a_walk_that_never_returns_is_not_settled():
    assert not walk_by(lambda nodes: nodes + 1.0, 0.0).settled.any()
