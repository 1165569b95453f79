"""Fixed values, bounds, priors and intervals."""

from dataclasses import replace

import numpy as np
import pytest

import fauve
from fauve import FauveError, Flag
from tests import toys

FITTER = fauve.Fitter(toys.grid())


@pytest.fixture
def truth(rng):
    return toys.stars(rng, 500)


@pytest.fixture
def spectra(rng, truth):
    return toys.observe(rng, toys.star(truth), 20, ids=[f"0{i}" for i in range(500)])


def test_fixed_values_have_no_error_and_nan_leaves_a_star_free(spectra, truth):
    logg = np.where(np.arange(500) % 2, truth[:, 1], np.nan)
    result = FITTER.replace(fixed={"logg": logg, "rv": 0}).fit(spectra)
    np.testing.assert_array_equal(result["logg"][1::2], truth[1::2, 1])
    assert ((result["logg_error"] == 0) == np.isfinite(logg)).all()
    assert not result["rv"].any()
    toys.assert_calibrated(result, truth[:, :1])


def test_a_prior_is_combined_with_the_data(rng, spectra, truth):
    seismic = truth[:, 1] + rng.normal(0, 0.1, 500)
    result = FITTER.replace(priors={"logg": (seismic, 0.1)}).fit(spectra)
    expected = (FITTER.fit(spectra)["logg_error"] ** -2 + 100) ** -0.5
    np.testing.assert_allclose(result["logg_error"], expected, rtol=0.1)
    toys.assert_calibrated(result, truth)


def test_bounds_hold_and_flag_only_the_stars_that_meet_them(spectra):
    free, held = FITTER.fit(spectra), FITTER.replace(bounds={"teff": (None, 5500)}).fit(spectra)
    assert held["teff"].max() == 5500
    assert held.flagged(Flag.AT_EDGE)[free["teff"] > 5550].all()
    inside = free["teff"] < 5300
    assert (np.abs(held.values - free.values) < 0.1 * free.errors)[inside].all()


def test_a_table_is_matched_by_id_whatever_its_order(spectra, tmp_path):
    (path := tmp_path / "known.csv").write_text(
        "ID,Teff,logg,logg_error,mh_upper\n02,5100,,,\n00,,3.0,0.05,\n01,,2.5,0,-0.9\n77x,5000,,,\n"
    )
    result = FITTER.replace(per_star=path).fit(spectra[:4])
    nan = np.nan
    same = FITTER.replace(
        fixed={"teff": [nan, nan, 5100, nan], "logg": [nan, 2.5, nan, nan]},
        priors={"logg": ([3.0, nan, nan, nan], 0.05)},
        bounds={"mh": (None, [nan, -0.9, nan, nan])},
    )
    np.testing.assert_array_equal(result.values, same.fit(spectra[:4]).values)
    assert result["per_star"].tolist() == [1, 1, 1, 0]


def test_one_star_held_outside_the_grid_is_flagged_and_the_rest_go_on(spectra):
    result = FITTER.replace(fixed={"teff": [9000, 5000]}).fit(spectra[:2])
    assert result.flagged(Flag.AT_EDGE)[0]
    assert result["teff"].tolist() == [7000, 5000]


def test_profile_intervals_cover_the_truth_and_stop_at_the_edge(rng, truth):
    truth[:, 2] = 0.45
    result = FITTER.replace(profile=True).fit(toys.observe(rng, toys.star(truth), 10))
    assert result["mh_upper"].max() == 0.5
    for j, name in enumerate(toys.NAMES):
        lower, upper = result[f"{name}_lower"], result[f"{name}_upper"]
        assert ((lower <= result[name]) & (result[name] <= upper)).all()
        assert 0.62 < np.mean((lower <= truth[:, j]) & (truth[:, j] <= upper)) < 0.87


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"continuum": -1}, "give a degree"),
        ({"continuum": "cubic"}, "give a degree"),
        ({"rv": (10, -10)}, "lowest km/s first"),
        ({"rv": False, "rv_per_arm": True}, "set rv=True"),
        ({"exclude": [5000, 5010]}, "list of"),
        ({"threads": 0}, "1 or more"),
        ({"fixed": {"tef": 5000}}, "use teff, logg, mh, rv"),
        ({"fixed": {"teff": 9000}}, "from 4000 to 7000"),
        ({"fixed": {"teff": [1, 2]}}, "one for each of 3"),
        ({"priors": {"logg": 4.4}}, r"\(mean, sigma\)"),
        ({"priors": "known.csv"}, "per_star"),
        ({"per_star": {"id": ["00"], "colour": [1.0]}}, "columns for some of"),
        ({"per_star": {"id": ["00"], "logg": [1.0], "logg_error": [np.nan]}}, "valid logg_error"),
    ],
)
def test_a_wrong_setting_says_how_to_mend_it(spectra, settings, message):
    with pytest.raises(FauveError, match=message):
        FITTER.replace(**settings).fit(spectra[:3])


def test_a_prior_shrinks_a_calibrated_grids_floor_too(rng):
    fitter = fauve.Fitter()
    like = fauve.Spectra(
        np.ones(600), wavelength=np.linspace(8460, 8700, 600), medium="air", fwhm=1.35
    )
    star = replace(like, flux=fitter.predict([4800, 2.6, -0.1, 0.05], like), error=0.005)
    free, held = fitter.fit(star), fitter.replace(priors={"logg": (2.6, 0.01)}).fit(star)
    assert held["logg_error"][0] < 0.011 < free["logg_noise_error"][0] < free["logg_error"][0]
