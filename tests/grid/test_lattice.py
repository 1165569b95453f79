import numpy as np
import pytest

from fauve.grid.lattice import Lattice
from tests.projection.toy import lattice

AXES = [0, 1, 2, 4, 7, 8, 9], np.linspace(1e4, 1e5, 6), np.linspace(0, 0.01, 5)
NODES = lattice(AXES)
INNER = 3 * 30 + 2 * 5 + 2


def quadratic(points):
    x, y, z = (points / NODES.max(axis=0)).T
    return np.column_stack([1 + x * y - z**2, x**2 - 2 * z])


def test_nodes_in_any_order_suit_a_lattice_and_random_ones_do_not(rng):
    assert Lattice.suits(rng.permutation(NODES)[:150])
    assert not Lattice.suits(rng.random((150, 3)))


def test_holes_are_named_and_filled_smoothly():
    missing = [0, INNER]
    nodes = np.delete(NODES, missing, axis=0)
    layout = Lattice(nodes)
    np.testing.assert_array_equal(layout.holes(), NODES[missing])
    filled = layout.interpolator(quadratic(nodes))(NODES[missing])[:, 0, :2]
    np.testing.assert_allclose(filled, quadratic(NODES[missing]), atol=0.01)


def test_a_point_is_in_a_hole_if_its_cell_lacks_a_corner():
    layout = Lattice(np.delete(NODES, INNER, axis=0))
    points = NODES[INNER] + np.outer([0, 2.9, -1.9, 3, 3.1], [1, 0, 0])
    assert layout.in_hole(points).tolist() == [True, True, True, False, False]
    assert not Lattice(NODES).in_hole(points).any()


def test_the_nearest_node_is_nearest_in_steps_and_is_never_a_hole(rng):
    points = rng.uniform(NODES[0] - 0.1 * NODES[-1], 1.1 * NODES[-1], (300, 3))
    layout = Lattice(NODES)
    squares = np.sum((layout.places(points)[:, None] - layout.node_places) ** 2, axis=2)
    np.testing.assert_array_equal(layout.nearest(points), squares.argmin(axis=1))
    holed = Lattice(np.delete(NODES, INNER, axis=0))
    assert np.abs(holed.node_places[holed.nearest(NODES[[INNER]])] - [3, 2, 2]).sum() == 1


def test_an_environment_is_the_box_around_its_node_and_reaches_inwards_at_a_corner():
    layout = Lattice(NODES)
    inner, corner = layout.node_places[layout.environments(np.array([INNER, 0]))]
    assert inner[0].tolist() == [3, 2, 2] and np.abs(inner - inner[0]).max() == 1
    assert len(np.unique(inner, axis=0)) == len(np.unique(corner, axis=0)) == 27


@pytest.mark.parametrize("node", [0, 7, INNER])
def test_leaving_a_node_out_is_the_same_as_making_it_a_hole(node, rng):
    values = rng.normal(size=(len(NODES), 2))
    without = Lattice(np.delete(NODES, node, axis=0)).interpolator(np.delete(values, node, axis=0))
    expected = values[node] - without(NODES[[node]])[0, 0, :2]
    np.testing.assert_allclose(Lattice(NODES).left_out(values)[0][node], expected, atol=1e-4)
