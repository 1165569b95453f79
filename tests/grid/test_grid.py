import pickle

import h5py
import numpy as np
import pytest
from astropy import units

import fauve
from fauve import FauveError, Flag
from tests import toys


def test_the_grid_interpolates_between_its_nodes(rng):
    points = toys.stars(rng, 50)
    assert np.abs(toys.grid().interpolate(points) - toys.star(points)).max() < 1e-3


def test_the_order_of_rows_and_pixels_and_the_unit_do_not_matter(rng):
    points, shuffled = toys.stars(rng, 5), rng.permutation(toys.nodes())
    wavelength = toys.WAVELENGTH[::-1] / 10 * units.nm
    other = toys.grid(shuffled, toys.star(shuffled)[:, ::-1], wavelength=wavelength)
    np.testing.assert_allclose(
        other.interpolate(points), toys.grid().interpolate(points), atol=3e-4
    )


@pytest.mark.parametrize("n_values", [1, 2, 3])
@pytest.mark.parametrize("settings", [toys.PLAIN, {}])
def test_short_axes_can_be_fitted(rng, n_values, settings):
    axes = (*toys.AXES[:2], np.linspace(0, 0.1, n_values))
    truth = toys.stars(rng, 200) * [1, 1, 0] + [0, 0, axes[2].mean()]
    result = fauve.fit(
        toys.grid(toys.nodes(axes)), toys.observe(rng, toys.star(truth), 300), **settings
    )
    toys.assert_calibrated(result, truth[:, : 2 + (n_values > 1)])
    assert (result.flags == 0).mean() > 0.95


@pytest.mark.parametrize("n_parameters", [1, 2, 7])
def test_plain_vectors_with_any_number_of_parameters_and_units_can_be_fitted(rng, n_parameters):
    mixing, unit = rng.normal(size=(n_parameters, 30)), 10 ** rng.uniform(-4, 4, 30)

    def vectors(points):
        return unit * (1 + points @ mixing + 0.3 * points**2 @ mixing[:, ::-1])

    nodes = toys.nodes([[-1, 0, 1]] * n_parameters)
    truth = rng.uniform(-0.6, 0.6, (300, n_parameters))
    spectra = fauve.Spectra(vectors(truth) + 0.05 * unit * rng.normal(size=(300, 30)), 0.05 * unit)
    result = fauve.fit(fauve.Grid(nodes, vectors(nodes)), spectra)
    assert result.names == tuple(f"p{i}" for i in range(n_parameters))
    toys.assert_calibrated(result, truth)


def test_axes_of_wildly_different_size_and_uneven_steps_need_no_tuning(rng):
    def rescaled(points):
        return np.c_[
            np.log10(points[:, 0] / 1e4) * 3000 + 4000, 1 + points[:, 1] * 400, 0 * points[:, 0]
        ]

    nodes = toys.nodes([np.geomspace(1e4, 1e5, 12), [0, 0.001, 0.003, 0.004, 0.007, 0.01]])
    truth = rng.uniform([2e4, 0.002], [8e4, 0.008], (400, 2))
    grid = toys.grid(nodes, toys.star(rescaled(nodes)), names=["t", "z"])
    toys.assert_calibrated(
        fauve.fit(grid, toys.observe(rng, toys.star(rescaled(truth)), 100)), truth
    )


@pytest.mark.parametrize("how", ["absent", "zero", "nan"])
def test_holes_are_named_and_flag_only_the_stars_inside_them(rng, how):
    nodes = toys.nodes()
    flux, holes = toys.star(nodes), np.array([[4000, 1, -1], [5500, 2.6, -0.25]])
    missing = np.isclose(nodes[:, None], holes).all(axis=2).any(axis=1)
    flux[missing] = {"zero": 0, "nan": np.nan}.get(how, 1)
    grid = toys.grid(nodes[~missing], flux[~missing]) if how == "absent" else toys.grid(nodes, flux)
    np.testing.assert_allclose(grid.holes, holes)
    inside = holes + [[150, 0.3, 0.1], [100, -0.3, 0.1]]
    assert fauve.fit(grid, toys.observe(rng, toys.star(inside), 200)).flagged(Flag.IN_HOLE).all()
    beside = np.repeat(holes + [[600, 0.4, 0.2], [550, 0.2, 0.1]], 150, axis=0)
    result = fauve.fit(grid, toys.observe(rng, toys.star(beside), 100))
    assert not result.flags.any()
    toys.assert_calibrated(result, beside)


def test_absolute_flux_is_interpolated_across_orders_of_magnitude(rng):
    def bright(points):
        return toys.star(points) * 1e-17 * np.exp(points[:, :1] / 400)

    truth = toys.stars(rng, 300)
    grid, flux = toys.grid(flux=bright(toys.nodes())), bright(truth)
    np.testing.assert_allclose(grid.interpolate(truth), flux, rtol=2e-3)
    spectra = toys.observe(rng, flux, 30 / flux.mean(axis=1, keepdims=True))
    toys.assert_calibrated(fauve.fit(grid, spectra, **toys.PLAIN), truth)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"names": ["a", "b"]}, "give 3 different ones"),
        ({"names": ["a", "b", "rv"]}, "rename"),
        ({"medium": "water"}, "'air' or 'vacuum'"),
        ({"resolution": 5000}, "give one of them"),
        ({"wavelength": np.ones(501)}, "all different"),
        ({"flux": np.ones((3, 501))}, "flux has shape"),
        ({"flux": np.zeros((270, 501))}, "every model is empty"),
    ],
)
def test_a_wrong_grid_is_refused_with_its_remedy(changes, message):
    with pytest.raises(FauveError, match=message):
        toys.grid(**changes)


def test_a_repeated_node_is_refused_only_if_its_flux_differs():
    nodes = np.vstack([toys.nodes(), toys.nodes()[7]])
    flux = toys.star(nodes)
    assert len(toys.grid(nodes, flux)) == len(nodes) - 1
    flux[-1] *= 1.01
    with pytest.raises(FauveError, match=r"two models at teff=4000, logg=1\.8"):
        toys.grid(nodes, flux)


def test_a_stored_or_pickled_grid_is_the_same_grid(tmp_path):
    grid = toys.grid(description="Toy <models> für Tests", units={"teff": "K"})
    grid.write(tmp_path / "toy.h5")
    for copy in fauve.read_grid(tmp_path / "toy.h5"), pickle.loads(pickle.dumps(grid)):
        assert (copy.digest, copy.description, copy.units) == (
            grid.digest,
            grid.description,
            grid.units,
        )
    with pytest.raises(FauveError, match="exists"):
        grid.write(tmp_path / "toy.h5")


def test_a_damaged_or_newer_file_is_refused_by_name(tmp_path):
    toys.grid().write(path := tmp_path / "toy.h5")
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in whole[:middle], whole[:middle] + bytes(64) + whole[middle + 64 :]:
        path.write_bytes(damaged)
        with pytest.raises(FauveError, match=r"toy\.h5"):
            fauve.read_grid(path)
    path.write_bytes(whole)
    with h5py.File(path, "a") as file:
        file.attrs["version"] = 99
    with pytest.raises(FauveError, match="upgrade fauve"):
        fauve.read_grid(path)


def test_the_bundled_grid_is_small_credited_and_calibrated():
    from importlib import resources

    assert (resources.files("fauve.grid") / "data" / "rvs.h5").stat().st_size < 8e6
    grid, raw = fauve.read_grid("rvs"), fauve.read_grid("rvs-raw")
    assert grid.names == raw.names == ("teff", "logg", "mh", "alpha")
    assert "Turbospectrum" in grid.description
    assert grid.calibration is not None
    assert raw.calibration is None
    assert grid.digest != raw.digest
