import numpy as np
import pytest
from click.testing import CliRunner

import fauve
from fauve.cli import main
from tests.projection import toy

LAYOUTS = {
    "lattice": toy.lattice(),
    "scattered": np.random.default_rng(0).uniform([4000, 1, -2], [7000, 5, 0.5], (400, 3)),
}


def spoilt(nodes, bad, brightness=1.0):
    flux = toy.flux(nodes) * brightness
    flux[bad] *= 1.3
    return fauve.Grid(nodes, flux, names=toy.NAMES, **toy.OPTICS)


def test_environments_count_the_models_that_correlate_above_the_threshold():
    correlations = np.corrcoef(toy.flux(toy.grid().parameters))
    sizes = fauve.check_grid(toy.grid(), threshold=0.98).environment_sizes
    assert (np.sum(correlations > 0.98002, axis=1) <= sizes).all()
    assert (np.sum(correlations > 0.97998, axis=1) >= sizes).all()


def test_the_interpolation_error_is_that_of_a_grid_without_the_model():
    nodes, check = toy.grid().parameters, fauve.check_grid(toy.grid())
    model = toy.grid().interpolate(nodes[300])
    miss = toy.grid_at(np.delete(nodes, 300, axis=0)).interpolate(nodes[300]) - model
    expected = np.linalg.norm(miss) / np.linalg.norm(model)
    assert check.interpolation_errors[300] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("bad", [[], [0], [171], [40, 300]])
@pytest.mark.parametrize("absolute", [False, True])
def test_models_that_are_scaled_are_named_and_no_others(layout, bad, absolute):
    nodes = LAYOUTS[layout]
    check = fauve.check_grid(spoilt(nodes, bad, nodes[:, :1] ** 4 if absolute else 1))
    assert sorted(check.parameters[check.outliers].tolist()) == sorted(nodes[bad].tolist())
    np.testing.assert_allclose(check.interpolation_errors[check.outliers], 0.245, atol=0.03)


def test_a_grid_of_two_models_can_be_checked():
    assert not len(fauve.check_grid(toy.grid_at(toy.lattice()[[0, -1]])).outliers)


def test_the_command_names_holes_and_bad_models_and_writes_a_table(tmp_path):
    spoilt(toy.lattice()[1:], [170]).write(tmp_path / "grid.h5")
    arguments = ["grid", "check", str(tmp_path / "grid.h5"), "-o", str(tmp_path / "check.ecsv")]
    output = CliRunner().invoke(main, arguments).output
    assert "Holes: 1." in output and "teff=4000, logg=1, mh=-2\n" in output
    assert f"{toy.grid().describe_point(toy.lattice()[171])} is off by 23" in output
    assert (tmp_path / "check.ecsv").read_text().count("True") > 1
    again = CliRunner().invoke(main, arguments)
    assert again.exit_code and "--overwrite" in again.output
