"""Whether rows are pixels, orders or stars."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from fauve import read_spectra

AXIS = {"CRVAL1": 5000.0, "CDELT1": 0.5, "CRPIX1": 1}
WAVELENGTH = 5000 + 0.5 * np.arange(40)
ORDERS = WAVELENGTH + 15 * np.arange(3)[:, None]


@pytest.fixture
def flux(rng):
    return rng.normal(1, 0.02, (3, 40))


@pytest.fixture
def saved(tmp_path):
    def save(columns, suffix="csv"):
        Table(columns).write(path := tmp_path / f"a.{suffix}", overwrite=True)
        return path

    return save


@pytest.mark.parametrize("names", [["a", "b", "c"], [11, 12, 13]])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("shift", [0, 0.1])
def test_stars_stacked_under_an_unknown_id_are_never_one(
    names, interleaved, shift, flux, saved, as_advised
):
    wavelength = WAVELENGTH + shift * np.arange(3)[:, None] * (not interleaved)
    arrays = {"kic": np.repeat(names, 40).reshape(3, 40), "wave": wavelength, "flux": flux}
    path = saved({name: a.ravel("F" if interleaved else "C") for name, a in arrays.items()})
    stars = as_advised(path, "not one spectrum")
    assert stars.ids.tolist() == list(map(str, names))
    np.testing.assert_allclose(stars.flux, flux)


def test_stars_stacked_without_ids_are_split_or_joined_as_asked(flux, saved, as_advised):
    path = saved({"wave": np.tile(WAVELENGTH, 3), "flux": flux.ravel()})
    np.testing.assert_allclose(as_advised(path, "start again in row 41").flux, flux)
    assert read_spectra(path, columns={"id": "file"}).arms == (40, 40, 40)


def test_a_name_shared_by_all_the_stars_does_not_join_them(flux, saved, as_advised):
    columns = {"object": ["M67"] * 120, "fibre": np.repeat([1, 2, 3], 40)}
    path = saved(columns | {"wave": np.tile(WAVELENGTH, 3), "flux": flux.ravel()})
    assert as_advised(path).ids.tolist() == ["1", "2", "3"]


def test_orders_that_overlap_are_arms_unless_a_column_tells_them_apart(flux, saved, as_advised):
    columns = {"wave": ORDERS[::-1].ravel(), "flux": flux.ravel()}
    assert read_spectra(saved(columns)).arms == (40, 40, 40)
    assert read_spectra(saved(columns | {"order": np.repeat([9, 8, 7], 40)})).arms == (40, 40, 40)
    assert len(as_advised(saved(columns | {"kic": np.repeat([9, 8, 7], 40)}))) == 3


def test_a_row_out_of_place_starts_nothing(flux, saved):
    order = [*range(15), 33, *range(15, 33), *range(34, 40)]
    star = read_spectra(saved({"wave": WAVELENGTH[order], "flux": flux[0, order]}))
    assert star.arms == (40,) and star.flux[0].tolist() == flux[0].tolist()


def test_two_fluxes_side_by_side_are_not_one_star(flux, saved, as_advised):
    star = as_advised(saved({"wavelength": WAVELENGTH, "flux1": flux[0], "flux2": flux[1]}))
    assert star.flux[0].tolist() == flux[0].tolist() and star.error is None


@pytest.mark.parametrize(
    ("ids", "suffix"),
    [(["2.05275E+18"] * 2, "csv"), ([2.05275e18] * 2, "fits"), (np.float32([2e7, 3e7]), "fits")],
)
def test_ids_that_went_through_floating_point_are_named_as_damaged(ids, suffix, saved, refused):
    columns = {"source_id": np.repeat(ids, 40), "wave": np.tile(WAVELENGTH, 2), "flux": [1.0] * 80}
    refused(saved(columns, suffix), "ids are damaged")
    refused(saved({"source_id": ids, "flux": np.ones((2, 9))}, "fits"), "ids are damaged")


def test_small_whole_floats_are_sound_ids(saved):
    path = saved({"id": [7.0, 8.0], "flux": np.ones((2, 9))}, "fits")
    assert read_spectra(path).ids.tolist() == ["7", "8"]


def test_rows_on_different_wavelengths_need_an_owner(flux, saved, as_advised):
    columns = {"wave": ORDERS, "flux": flux}
    assert as_advised(path := saved(columns, "fits"), "whose they are").arms == (40, 40, 40)
    assert len(read_spectra(path, columns={"id": "each"})) == 3
    assert len(read_spectra(saved(columns | {"id": list("abc")}, "fits"))) == 3
    assert len(read_spectra(saved(columns | {"order": [1, 2, 3]}, "fits"))) == 1


def test_extensions_are_arms_if_they_are_orders_and_spectra_if_they_repeat(flux, tmp_path):
    def read(starts):
        headers = [fits.Header(AXIS | {"CRVAL1": start}) for start in starts]
        hdus = [fits.ImageHDU(row, h, "SCI") for row, h in zip(flux, headers, strict=True)]
        hdus.insert(0, fits.PrimaryHDU(header=fits.Header({"OBJECT": "Vega"})))
        fits.HDUList(hdus).writeto(tmp_path / "a.fits", overwrite=True)
        return read_spectra(tmp_path / "a.fits")

    assert read(ORDERS[:, 0]).flux.tolist() == [flux.ravel().tolist()]
    assert read([5000.0] * 3).flux.tolist() == flux.tolist()


@pytest.mark.parametrize("transposed", [False, True])
def test_a_few_bare_rows_are_not_taken_for_stars(transposed, flux, tmp_path, as_advised):
    image = np.array([WAVELENGTH, flux[0], np.full(40, 2500.0)])
    fits.writeto(tmp_path / "a.fits", image.T if transposed else image)
    star = as_advised(tmp_path / "a.fits", r"holds hdu0 \(")
    np.testing.assert_allclose([star.wavelength, star.flux[0]], image[:2])
    np.testing.assert_allclose(star.error, 0.02)


def test_bare_rows_on_one_axis_are_stars_if_chosen_or_many(flux, tmp_path, as_advised):
    fits.writeto(few := tmp_path / "few.fits", flux, fits.Header(AXIS))
    assert len(as_advised(few, "nothing says what the 3 rows")) == 1
    assert len(read_spectra(few, columns={"flux": "hdu0"})) == 3
    assert read_spectra(few, columns={"flux": 2}).flux[0].tolist() == flux[1].tolist()
    fits.writeto(many := tmp_path / "many.fits", np.tile(flux, (5, 1)), fits.Header(AXIS))
    assert len(read_spectra(many)) == 15


def test_repeated_wavelengths_with_nothing_to_part_them_are_one_only_if_asked(flux, saved, refused):
    path = saved({"wave": np.repeat(WAVELENGTH, 3), "flux": flux.T.ravel()})
    for columns in ({}, {"id": "each"}, {"id": "none"}):
        refused(path, "are repeated", columns=columns)
    assert read_spectra(path, columns={"id": "file"}).flux.shape == (1, 120)


def test_an_image_may_take_its_wavelengths_from_a_table(flux, tmp_path):
    table = fits.table_to_hdu(Table({"x": WAVELENGTH / 10}, units={"x": "nm"}))
    fits.HDUList([fits.PrimaryHDU(flux[0]), table]).writeto(tmp_path / "a.fits")
    star = read_spectra(tmp_path / "a.fits", columns={"flux": "hdu0", "wavelength": "hdu1.x"})
    np.testing.assert_allclose([star.wavelength, star.flux[0]], [WAVELENGTH, flux[0]])


def test_a_table_with_a_surveys_column_names_keeps_its_own_ids(flux, saved):
    columns = {"id": list("abc"), "loglam": np.log10(ORDERS), "flux": flux, "and_mask": 0 * flux}
    assert read_spectra(saved(columns, "fits")).ids.tolist() == list("abc")


def test_spectra_with_empty_ids_are_never_joined(flux, saved):
    assert len(read_spectra(saved({"id": ["", "", "a"], "flux": flux}, "fits"), join=True)) == 3
