from dataclasses import replace

import numpy as np
import pytest
from astropy import units

from fauve import FauveError, Spectra

WAVELENGTH = np.array([5000.0, 5001, 5002, 5003])


def test_one_spectrum_becomes_one_row():
    spectra = Spectra([1, 2, 3, 4], 0.1, wavelength=WAVELENGTH)
    assert (len(spectra), spectra.n_pixels, spectra.arms) == (1, 4, (4,))


def test_native_floats_are_not_copied_and_others_are_converted():
    flux = np.ones((2, 4), np.float32)
    assert np.shares_memory(Spectra(flux).flux, flux)
    assert Spectra(flux.astype(">f4")).flux.dtype == np.float32


def test_masked_entries_become_nan():
    flux = np.ma.masked_equal([1, 0, 1, 1], 0)
    assert np.isnan(Spectra(flux).flux[0]).tolist() == [False, True, False, False]


def test_quantities_are_converted():
    flux, error = np.ones(4) * units.Jy, np.full(4, 100) * units.mJy
    spectra = Spectra(flux, error, wavelength=WAVELENGTH / 10 * units.nm, fwhm=0.2 * units.nm)
    np.testing.assert_allclose(spectra.wavelength, WAVELENGTH)
    np.testing.assert_allclose([spectra.fwhm, spectra.error[0]], [2, 0.1])


def test_falling_wavelengths_take_every_field_with_them():
    ramp = np.arange(1.0, 5)
    spectra = Spectra(ramp, ramp, wavelength=WAVELENGTH[::-1], resolution=ramp, mask=ramp == 1)
    for field in (spectra.flux[0], spectra.error, spectra.resolution):
        assert field.tolist() == [4, 3, 2, 1]
    assert spectra.mask.tolist() == [False, False, False, True]


def test_each_arm_of_each_spectrum_is_sorted_by_itself_with_padding_last():
    wavelength = [[7, 6, 2, 1], [np.nan, 6, 1, 2]]
    spectra = Spectra(np.arange(8).reshape(2, 4), [1, 2, 3, 4], wavelength=wavelength, arms=(2, 2))
    np.testing.assert_array_equal(spectra.wavelength, [[6, 7, 1, 2], [6, np.nan, 1, 2]])
    assert spectra.flux.tolist() == [[1, 0, 3, 2], [5, 4, 6, 7]]
    assert spectra.error.tolist() == [[2, 1, 4, 3], [2, 1, 3, 4]]


@pytest.mark.parametrize("dtype", [np.int16, ">i4", np.uint32, float])
def test_only_the_chosen_bits_of_a_mask_count(dtype):
    mask = np.array([0, 1, 2, 3], dtype)
    assert Spectra(np.ones(4), mask=mask).mask.tolist() == [False, True, True, True]
    assert Spectra(np.ones(4), mask=mask, mask_bits=2).mask.tolist() == [False, False, True, True]


def test_a_mask_of_true_and_false_holds_whichever_bits_are_chosen():
    mask = np.array([True, False, False, False])
    assert Spectra(np.ones(4), mask=mask, mask_bits=4).mask.tolist() == mask.tolist()
    assert not Spectra(np.ones(4), mask=mask, mask_bits=0).mask.any()


def test_long_ids_keep_every_digit():
    assert Spectra(np.ones(4), ids=[5937083312263887617]).ids.tolist() == ["5937083312263887617"]


@pytest.mark.parametrize("rows", [1, slice(1, 2), [1], np.array([False, True, False])])
def test_picking_rows_picks_from_everything_that_has_them(rows):
    ramp = np.array([1.0, 2, 3])
    spectra = Spectra(
        np.outer(ramp, np.ones(4)),
        ramp,
        wavelength=WAVELENGTH,
        ids=list("abc"),
        columns={"ra": ramp},
        barycentric=ramp,
    )[rows]
    assert spectra.ids.tolist() == ["b"] and spectra.wavelength.shape == (4,)
    for field in (spectra.flux, spectra.error, spectra.columns["ra"], spectra.barycentric):
        assert len(field) == 1 and (field == 2).all()


def test_an_arm_keeps_its_own_pixels_and_correction():
    spectra = Spectra(np.ones(4), wavelength=WAVELENGTH, arms=(1, 3), barycentric=[[5, 7]]).arm(1)
    assert spectra.wavelength.tolist() == [5001, 5002, 5003]
    assert spectra.barycentric.tolist() == [[7]]


def test_replacing_one_field_keeps_the_others():
    spectra = Spectra(
        np.ones((2, 4)), mask=[0, 2, 1, 0], mask_bits=2, barycentric=3, ids=["a", "b"]
    )
    changed = replace(spectra, medium="Air")
    assert changed.medium == "air" and changed.mask.tolist() == [False, True, False, False]
    assert changed.barycentric.tolist() == [[3], [3]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"error": np.ones(3)}, "error has shape"),
        ({"wavelength": 5000}, "one value for each"),
        ({"wavelength": -WAVELENGTH}, "positive"),
        ({"medium": "water"}, "'air' or 'vacuum'"),
        ({"resolution": 1000, "fwhm": 1}, "give one of them"),
        ({"arms": (1, 2)}, "add up"),
        ({"ids": ["a"]}, "ids has shape"),
        ({"correlation": [0.9]}, "not a valid covariance"),
        ({"mask": np.ones(4, int), "mask_bits": -1}, "mask_bits is -1"),
    ],
)
def test_a_wrong_field_is_named(fields, message):
    with pytest.raises(FauveError, match=message):
        Spectra(np.ones((2, 4)), **fields)
