from dataclasses import replace

import numpy as np
import pytest

import fauve
from fauve import FauveError
from fauve.assess.simulate import instrument


@pytest.fixture(scope="module")
def grid():
    return fauve.read_grid("rvs-raw")


def test_a_star_depends_only_on_the_seed_and_its_number(grid):
    settings = {"snr": (20, 80), "stars": {"rv": (-900, 900)}}
    whole = fauve.simulate(grid, 800, threads=2, **settings)
    chunks = list(fauve.Simulation(grid, threads=1, **settings).chunks(550, size=211))
    np.testing.assert_array_equal(np.vstack([chunk.flux for chunk in chunks]), whole.flux[:550])
    assert chunks[1].ids[0] == "211"
    assert not (fauve.simulate(grid, 1, seed=1, **settings).flux == whole.flux[0]).any()


def test_stars_fill_the_grid_but_not_its_holes(grid):
    columns = fauve.simulate(grid, 1000).columns
    points = np.column_stack([columns[f"true_{name}"] for name in grid.names])
    assert len(grid.holes) and not grid.layout.in_hole(points).any()
    assert (np.ptp(points, axis=0) > 0.98 * np.ptp(grid.bounds, axis=0)).all()


@pytest.mark.parametrize(("n_pixels", "lag_one"), [(961, 0.23), (2401, 0.78)])
def test_the_noise_is_like_gaias(grid, n_pixels, lag_one):
    stars = fauve.simulate(grid, 100, snr=30, like=instrument(grid, n_pixels))
    truth = {name: stars.columns[f"true_{name}"] for name in grid.names}
    models = fauve.Fitter(grid).predict(truth, stars)
    pulls = (stars.flux - models) / stars.error
    assert (stars.medium, stars.resolution, stars.n_pixels) == ("vacuum", 11500, n_pixels)
    np.testing.assert_allclose(models.mean(axis=1) / stars.error[:, 0], 30, 1e-5)
    assert pulls.std() == pytest.approx(1, abs=0.01)
    assert (pulls[:, 1:] * pulls[:, :-1]).mean() == pytest.approx(lag_one, abs=0.02)


def test_a_grid_in_another_band_or_of_plain_vectors_keeps_its_own_pixels():
    slopes, x = np.linspace(1, 2, 6), np.linspace(0, 1, 50)
    for band in ({}, {"wavelength": 5000 + 50 * x, "medium": "air", "resolution": 2000}):
        grid = fauve.Grid(slopes, 1 + slopes[:, None] * x, names=["slope"], **band)
        stars = fauve.simulate(grid, 3, snr=1e5, stars={"slope": 1.5})
        np.testing.assert_allclose(stars.flux, np.tile(1 + 1.5 * x, (3, 1)), 1e-3)


def test_numbered_files_hold_the_same_stars(grid, tmp_path):
    simulation = fauve.Simulation(grid)
    paths = simulation.write(tmp_path / "rvs.csv.gz", 21, per_file=2)
    assert [path.name for path in paths[::10]] == ["rvs_00.csv.gz", "rvs_10.csv.gz"]
    found = fauve.read_spectra(tmp_path, carry="true_teff")
    np.testing.assert_allclose(found.flux, simulation.spectra(21).flux, 1e-6)
    np.testing.assert_allclose(
        found.columns["true_teff"], simulation.spectra(21).columns["true_teff"]
    )


def test_wrong_settings_are_named(grid):
    blue = replace(instrument(grid), wavelength=np.linspace(4000, 4100, 961))
    for settings, message in [
        ({"n": 0}, "n is 0"),
        ({"snr": 0}, "positive"),
        ({"snr": (50, 20)}, "the lowest and the highest"),
        ({"seed": -1}, "seed is -1"),
        ({"stars": {"age": 1}}, "choose from teff"),
        ({"stars": {"teff": (100, 5000)}}, "outside the grid"),
        ({"stars": dict(zip(grid.names, grid.holes[0], strict=True))}, "no models"),
        ({"like": blue}, "miss the grid"),
    ]:
        with pytest.raises(FauveError, match=message):
            fauve.simulate(grid, **settings)


def test_more_stars_than_anyone_can_keep_are_refused_at_once(tmp_path):
    simulation = fauve.Simulation("rvs-raw")
    for attempt, limit in [
        (lambda: simulation.spectra(10**12), "10,405,827"),
        (lambda: simulation.chunks(10**12), "1,000,000,000"),
        (lambda: simulation.write(tmp_path / "a.h5", 1e12), "1,000,000,000"),
        (lambda: simulation.write(tmp_path / "a.h5", 10**9, per_file=1), "1,000,000"),
    ]:
        with pytest.raises(fauve.FauveError, match=f"past the limit of {limit};"):
            attempt()
    assert not list(tmp_path.iterdir())
