import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator

import fauve
from fauve.grid import scattered
from fauve.grid.scattered import Scattered
from tests.projection import toy

UNITS = np.array([1e4, 0.01])


def smooth(points):
    x, y = (points / UNITS).T
    return np.column_stack([np.sin(3 * x) * np.exp(y), np.cos(2 * x + y)])


def test_exact_values_give_the_polyharmonic_spline_through_them(rng):
    nodes, points = rng.random((150, 2)) * UNITS, rng.uniform(0.1, 0.9, (50, 2)) * UNITS
    layout = Scattered(nodes)
    found = layout.interpolator(smooth(nodes))(points)[:, 0, :2]
    twin = RBFInterpolator(layout.node_places, smooth(nodes), kernel="cubic", degree=2)
    np.testing.assert_allclose(found, twin(layout.places(points)), atol=2e-4)


def test_more_nodes_than_centres_give_right_values_and_derivatives(rng, monkeypatch):
    monkeypatch.setattr(scattered, "MOST_CENTRES", 200)
    nodes, points = rng.random((5000, 2)) * UNITS, rng.uniform(0.1, 0.9, (50, 2)) * UNITS
    spline = Scattered(nodes).interpolator(smooth(nodes))
    np.testing.assert_allclose(spline(points)[:, 0, :2], smooth(points), atol=1e-3)
    for i, step in enumerate(np.diag(1e-3 * UNITS)):
        slope = (spline(points + step) - spline(points - step))[:, 0] / 2e-3
        np.testing.assert_allclose(spline(points)[:, 1 + i] * UNITS[i], slope, atol=1e-3)


def test_the_noise_of_real_stars_is_averaged_over(rng):
    nodes = rng.random((400, 2)) * UNITS
    noisy = smooth(nodes) + rng.normal(0, 0.1, (400, 2))
    layout = Scattered(nodes)
    assert np.std(layout.interpolator(noisy)(nodes)[:, 0, :2] - smooth(nodes)) < 0.04
    assert np.std(layout.left_out(noisy)[0]) == pytest.approx(0.1, rel=0.15)


def test_a_point_far_from_every_node_is_in_a_hole(rng):
    nodes = rng.random((600, 2))
    layout = Scattered(nodes[np.linalg.norm(nodes - 0.5, axis=1) > 0.2])
    assert layout.in_hole(np.array([[0.5, 0.5]])).all()
    assert layout.in_hole(rng.uniform(0.05, 0.3, (500, 2))).mean() < 0.01


@pytest.fixture(scope="module")
def sample():
    return toy.grid_at(np.random.default_rng(0).uniform(*toy.grid().bounds, (600, 3)))


@pytest.mark.parametrize("method", ["ml", "matisse", "kernel", "nearest"])
def test_every_method_does_about_as_well_as_on_a_lattice(sample, method):
    truth = toy.stars(600)
    spectra = toy.observe(toy.flux(truth), 0.05)
    result = fauve.fit(sample, spectra, method=method, **toy.PLAIN)
    slack = 1.2 if method in ("ml", "matisse") else 1.5
    assert (toy.rms(result, truth) < slack * toy.rms(toy.fit(spectra, method), truth)).all()
    np.testing.assert_allclose(toy.coverage(result, truth), 0.65, atol=0.13)


def test_twenty_five_parameters_are_fitted(rng, monkeypatch):
    monkeypatch.setattr(scattered, "MOST_CENTRES", 200)
    lines = rng.normal(0, 0.1, (25, 120)) * (rng.random((25, 120)) < 0.2)
    nodes, truth = rng.uniform(-1, 1, (1200, 25)), rng.uniform(-0.8, 0.8, (40, 25))
    grid = fauve.Grid(nodes, np.exp(-0.3 * np.exp(nodes @ lines)), tolerance=1e-3)
    spectra = fauve.Spectra(
        np.exp(-0.3 * np.exp(truth @ lines)) + rng.normal(0, 5e-3, (40, 120)), 5e-3
    )
    for method in ("ml", "matisse"):
        result = fauve.fit(grid, spectra, method=method, **toy.PLAIN)
        assert toy.rms(result, truth).mean() < 0.1
        assert toy.coverage(result, truth).mean() == pytest.approx(0.68, abs=0.07)
