"""Rotators, active stars, binaries and impostors are right or flagged, with default settings."""

from dataclasses import replace

import numpy as np
import pytest

import fauve
from benchmarks import hard_stars
from fauve import Flag, Misfit
from tests import toys

DWARFS = {"teff": (5000, 6300), "logg": (4.0, 4.6), "mh": (-0.5, 0.2), "alpha": (0.0, 0.2)}
PAIRS = DWARFS | {"rv": (-10, 10), "rv_b": (50, 70), "light_ratio": (0.3, 0.8)}


@pytest.fixture(scope="module")
def fitter():
    return fauve.Fitter("rvs-raw")


@pytest.fixture(scope="module")
def single():
    return fauve.simulate("rvs-raw", 256, stars=DWARFS)


def pulls(result, name):
    return (result[name] - result[f"true_{name}"]) / result[f"{name}_error"]


def failed(result, test):
    return result.flagged(Flag.POOR_FIT) & (result["poor_fit"] & test > 0)


def test_ordinary_stars_stay_clean(fitter, single):
    assert fitter.fit(single).clean.mean() >= 0.98


def test_lines_wider_than_stated_give_right_values_and_no_precise_rotation(rng):
    truth = toys.stars(rng, 400)
    result = fauve.fit(toys.grid(), toys.observe(rng, toys.star(truth, fwhm=1.2 * toys.FWHM)))
    toys.assert_calibrated(result, truth)
    assert result.clean.mean() > 0.98 and np.median(result["vsini"] / result["vsini_error"]) < 5


def test_lines_sharper_than_stated_give_right_values(rng):
    truth = toys.stars(rng, 400)
    result = fauve.fit(toys.grid(), toys.observe(rng, toys.star(truth, fwhm=0.93 * toys.FWHM)))
    toys.assert_calibrated(result, truth)
    assert np.median(result["vsini"]) == 0


def test_emission_is_measured_and_flagged_and_moves_nothing(fitter):
    result = fitter.fit(fauve.simulate("rvs-raw", 256, stars=DWARFS | {"ca_emission": (0.15, 0.5)}))
    assert result.flagged(Flag.EMISSION).mean() > 0.98 and np.isnan(result["balmer_emission"]).all()
    for name in ("teff", "logg", "mh", "ca_emission"):
        assert 0.6 < np.mean(np.abs(pulls(result, name)) < 1) < 0.8


def test_pairs_are_flagged_and_can_be_fitted(fitter):
    pairs = fauve.simulate("rvs-raw", 200, stars=PAIRS)
    assert fitter.fit(pairs).flagged(Flag.BINARY).mean() > 0.9
    result = fitter.replace(binary=True).fit(pairs)
    assert result.names[-4:] == ("teff_b", "logg_b", "rv_b", "light_ratio")
    for name in ("teff", "logg", "mh", "rv", *result.names[-4:]):
        assert 0.6 <= np.mean(np.abs(pulls(result, name)) < 1) <= 0.8, name


def test_a_pair_is_the_weighted_mean_of_its_stars(fitter, single):
    first = {"teff": 6000, "logg": 4.2, "mh": 0, "alpha": 0, "rv": -20}
    second = {"teff": 4800, "logg": 4.6, "rv": 45}
    both = first | {f"{name}_b": value for name, value in second.items()} | {"light_ratio": 0.25}
    one, other, pair = (fitter.predict(p, single[0]) for p in (first, first | second, both))
    np.testing.assert_allclose(pair, 0.8 * one + 0.2 * other, atol=1e-5)


def test_validate_scores_active_stars_and_pairs():
    active = fauve.validate("rvs-raw", n=30, stars=DWARFS | {"ca_emission": (0.2, 0.4)})
    assert abs(active.statistics("ca_emission").bias) < 0.03
    pairs = fauve.validate("rvs-raw", n=20, snr=100, stars=PAIRS, binary=True)
    assert pairs.statistics("rv_b").robust < 2


def test_a_prior_that_the_spectrum_contradicts_is_flagged(fitter, single):
    free = fitter.fit(single[:50])
    for sigmas, expected in ((1, False), (6, True)):
        width = free["teff_error"]
        prior = free["teff"] + sigmas * 2**0.5 * width, width
        result = fitter.replace(priors={"teff": prior}).fit(single[:50])
        assert np.mean(failed(result, Misfit.PRIOR) == expected) > 0.95
    assert "poor fit (prior" in repr(result)


def test_one_error_that_is_far_too_small_has_no_effect(rng):
    spectra = toys.observe(rng, toys.star(toys.stars(rng, 20)))
    error = spectra.error.copy()
    error[:, spectra.flux.mean(axis=0).argmin()] /= 20
    usual, spoilt = (
        fauve.fit(toys.grid(), replace(spectra, error=e)) for e in (spectra.error, error)
    )
    np.testing.assert_allclose(spoilt.values, usual.values, rtol=1e-3, atol=1e-2)


def test_what_is_no_star_is_flagged(fitter, single):
    galaxy = fauve.simulate("rvs-raw", 50, stars=DWARFS | {"broadening": 180, "rv": 300})
    for spectra in (galaxy, replace(single[:50], flux=-single.flux[:50])):
        assert failed(fitter.fit(spectra), Misfit.NO_STAR).mean() > 0.9


def test_structure_in_the_residuals_is_flagged_without_errors(fitter, single):
    wavy = single.flux[:50] * (1 + 0.03 * np.sin(single.wavelength / 1.5))
    assert failed(fitter.fit(replace(single[:50], flux=wavy, error=None)), Misfit.STRUCTURE).all()


@pytest.fixture(scope="module")
def real(data):
    labels = fauve.read_table(data / "spectra" / "indo_us_labels.csv")
    dwarfs = (labels["logg"] > 3.8) & (labels["teff"] > 4800) & (labels["teff"] < 6600)
    return hard_stars.near_ca_ii(np.flatnonzero(dwarfs))


@pytest.mark.parametrize("kind", ["T1", "T2", "T3", "T4", "T5", "T8", "T9"])
def test_real_stars_that_are_altered_are_seldom_clean_and_wrong(real, kind):
    # The bundled grid has seen these stars unaltered. The benchmark leaves them out.
    fitter = fauve.Fitter("rvs")
    for name, observe in hard_stars.kinds(real).items():
        if name.startswith(kind):
            result = fitter.fit(observe(50))
            wrong = result.clean if kind == "T8" else hard_stars.wrong(result, real.labels)
            assert wrong.mean() < (0.05 if kind == "T5" else 0.01), name


def test_uncalibrated_models_are_seldom_confidently_wrong_about_real_stars(fitter, real):
    result = fitter.fit(replace(real.observe(real.flux, 100), error=None))
    assert hard_stars.wrong(result, real.labels).mean() < 0.05


def test_of_gaias_stars_the_active_one_alone_is_flagged(data):
    result = fauve.fit("rvs", data / "spectra" / "gaia_rvs")
    assert result.flags.tolist() == [Flag.EMISSION * name.startswith("31") for name in result["id"]]


def test_a_short_search_frees_the_active_stars_emission_as_a_long_one_does(data, monkeypatch):
    path = data / "spectra" / "gaia_rvs" / "GaiaDR3-3174658066485297152.csv"
    short = fauve.fit("rvs", path)
    monkeypatch.setattr("fauve.fitting.spectra.maximum._ROUGH", None)
    assert (np.abs(fauve.fit("rvs", path).values - short.values) < 0.3 * short.errors).all()


def test_a_coarse_sun_with_lines_wider_than_stated_is_the_sun(data):
    result = fauve.fit("rvs", data / "hard" / "coarse_sun.txt")
    assert abs(result["teff"] - 5770) < result["teff_error"]
