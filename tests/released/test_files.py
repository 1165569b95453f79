"""What earlier releases stored opens whole. The numbers here are those that 0.1.0 gives."""

import csv
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.io import fits

import fauve
from fauve.errors import FileError
from fauve.survey.journal import folder_of

GRIDS = {
    "plain.h5": [0.620277, 0.475720, 0.501247],
    "calibrated.h5": [0.626130, 0.457524, 0.491225],
    "scattered.h5": [0.620297, 0.475641, 0.501306],
}
"""The cores of the calcium triplet in a star between the nodes, at R = 5000."""

CATALOGS = ["stars.fits", "stars.parquet", "stars.ecsv", "stars.csv"]
WITH_MODELS = ["with_models.fits", "with_models.models.h5"]


@pytest.fixture(scope="module")
def released(data):
    return data / "released" / "0.1.0"


def test_every_released_file_is_tested(released):
    assert {file.name for file in released.iterdir()} == {*GRIDS, *CATALOGS, *WITH_MODELS}


@pytest.mark.parametrize("name", GRIDS)
def test_a_grid_gives_the_models_that_it_did(released, name):
    grid = fauve.read_grid(released / name)
    assert (grid.names, grid.medium, grid.resolution) == (("teff", "logg", "mh"), "air", 11500)
    with h5py.File(released / name) as file:
        flux = file["scale"][:][:, None] * (file["coefficients"][:] @ file["components"][:])
        np.testing.assert_array_equal(grid.parameters, file["parameters"])
        np.testing.assert_array_equal(grid.wavelength, file["wavelength"])
    np.testing.assert_allclose(grid.factors.expand(), flux, atol=1e-6)
    wavelength = np.linspace(8470, 8690, 961)
    like = fauve.Spectra(0 * wavelength, wavelength=wavelength, medium="air", resolution=5000)
    model = fauve.Fitter(grid).predict([[5300, 3.9, -0.3]], like)
    np.testing.assert_allclose(model[0, [122, 315, 839]], GRIDS[name], atol=1e-4)


def test_a_calibration_still_gives_its_values_and_errors(released, data):
    then = fauve.read_catalog(released / "with_models.fits")
    now = fauve.fit(released / "calibrated.h5", data / then["file"][0], vsini=False, emission=False)
    assert now.meta["grid"] == then.meta["grid"]
    # Gaia's spectra are smoothed less than 0.1.0 did, which moves values within their errors.
    for name in ("teff", "logg", "mh"):
        assert abs(now[name] - then[name]) < then[f"{name}_error"]
        assert now[f"{name}_error"] == pytest.approx(then[f"{name}_error"], rel=0.25)


@pytest.mark.parametrize("name", CATALOGS)
def test_a_catalogue_has_every_value_unit_and_attachment(released, name):
    result = fauve.read_catalog(released / name)
    with (released / "stars.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    units = {key.removesuffix("_unit"): rows[0][key] for key in rows[0] if key.endswith("_unit")}
    assert list(result.to_dict()) == list(rows[0])[: -len(units) - 1]
    for key, column in result.to_dict().items():
        np.testing.assert_array_equal(column, np.array([row[key] for row in rows], column.dtype))
    assert result.column_units() == units and result.names == ("teff", "logg", "mh", "rv")
    assert result["id"][0] == "1535964555128078720" and result.flags.tolist() == [128, 2, 0, 8, 0]
    assert (result.meta["version"], result.meta["grid"]) == ("0.1.0", "b780b577c38f94fe")
    with fits.open(released / "stars.fits") as hdus:
        attached = {} if name == "stars.csv" else {hdu.name.lower(): hdu.data for hdu in hdus[2:]}
        np.testing.assert_equal(dict(result.attachments), attached)


def test_kept_models_match_their_catalogue_and_outlive_a_neighbour(released, data, tmp_path):
    catalog, side = (Path(shutil.copy(released / name, tmp_path)) for name in WITH_MODELS)
    result = fauve.read_catalog(catalog)
    for _ in range(2):
        star = data / result["file"][0]
        fauve.fit_survey(released / "plain.h5", star, catalog.with_suffix(".csv"), overwrite=True)
    assert result["teff"][0] == pytest.approx(5708, abs=0.5)
    with h5py.File(side) as file:
        assert file["id"].asstr()[:].tolist() == result["id"].tolist() == ["2052747119115620352"]
        reached = np.flatnonzero(np.isfinite(file["model"][0]))
        for name in ("wavelength", "model", "residuals", "pulls"):
            kept = file[name][0, reached[0] : reached[-1] + 1]
            np.testing.assert_allclose(result.attachments[f"example_{name}"][0], kept, rtol=1e-6)


def test_an_unfinished_run_is_not_continued_but_left_intact_and_its_rows_open(tmp_path):
    original = Path(__file__).with_name("unfinished-0.1.0")
    folder = shutil.copytree(original, folder_of(tmp_path / "stars.fits"))
    fauve.Simulation("rvs-raw").write(tmp_path / "in.h5", 6, per_file=2)
    with pytest.raises(FileError, match=r"another version of fauve \(0\.1\.0\)"):
        fauve.fit_survey("rvs-raw", tmp_path / "in_*.h5", tmp_path / "stars.fits")
    assert not (tmp_path / "stars.fits").exists()
    for file in original.iterdir():
        assert (folder / file.name).read_bytes() == file.read_bytes()
    rows = fauve.read_catalog(folder / "0000000-0000000000.parquet")
    assert rows["id"].tolist() == ["0", "1"]
    assert rows["teff"].tolist() == [6431.806052828538, 7277.27829057136]
    assert rows["teff_error"].tolist() == [36.154435623327636, 121.39862959150514]
