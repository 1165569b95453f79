from dataclasses import replace

import numpy as np
import pytest

import fauve
from tests import toys

INSIDE = {"teff": (4600, 6400), "logg": (2, 4), "mh": (-0.7, 0.2)}


@pytest.fixture(scope="module")
def grid():
    return toys.grid()


@pytest.fixture(scope="module")
def honest(grid):
    return fauve.validate(grid, n=3000, snr=(50, 200), stars=INSIDE)


def labelled(rng, n=1500):
    truth = toys.stars(rng, n)
    return toys.observe(rng, toys.star(truth), 100), dict(zip(toys.NAMES, truth.T, strict=True))


@pytest.mark.parametrize("name", [*toys.NAMES, "rv"])
def test_maximum_likelihood_is_unbiased_efficient_and_honest(honest, name):
    found = honest.statistics(name)
    assert found.n == 3000 and abs(found.bias) < 0.08 * found.scatter
    assert found.coverage == pytest.approx(0.683, abs=0.03)
    assert found.efficiency == pytest.approx(1, abs=0.1)


def test_each_star_is_in_one_range_of_snr_and_one_region(honest):
    for prefix in ("S/N", "teff"):
        groups = [stars for label, stars in honest.groups.items() if label.startswith(prefix)]
        assert len(groups) > 1 and (np.sum(groups, axis=0) == 1).all()
    faint, bright = (honest.groups[f"S/N {ends}"] for ends in ("50 to 100", "100 to 200"))
    ratio = honest.statistics("mh", faint).scatter / honest.statistics("mh", bright).scatter
    assert ratio == pytest.approx(2, rel=0.15)
    table = honest.to_dict()
    assert len(table["bias"]) == 5 * len(honest.groups) and table["group"][0] == "all"


def test_a_coarse_method_is_found_inefficient(grid):
    coarse = fauve.validate(grid, n=500, snr=200, stars=INSIDE, method="nearest")
    assert coarse.statistics("teff").efficiency < 0.2


def test_the_bound_of_a_users_spectra_follows_their_continuum(grid, rng):
    spectra, labels = labelled(rng)
    tilt = 1e-15 * np.linspace(0.2, 1.8, spectra.n_pixels)
    spectra = replace(spectra, flux=spectra.flux * tilt, error=spectra.error * tilt)
    found = fauve.validate(grid, spectra, labels).statistics("teff")
    assert found.efficiency == pytest.approx(1, abs=0.12)


def test_a_bias_and_understated_errors_are_found(grid, rng):
    spectra, labels = labelled(rng)
    labels["teff"] = labels["teff"] - 100
    found = fauve.validate(grid, replace(spectra, error=0.93 * spectra.error), labels)
    assert found.statistics("teff").bias == pytest.approx(100, abs=5)
    assert found.statistics("mh").efficiency < 0.95 and "rv" not in found.names


def test_labels_have_errors_too_and_may_be_missing_or_outside_the_grid(grid, rng):
    spectra, labels = labelled(rng)
    teff = labels["teff"] + 80 * rng.standard_normal(1500)
    teff[:2] = np.nan, 20_000
    labels = {"teff": teff, "teff_error": np.full(1500, 80)}
    found = fauve.validate(grid, replace(spectra, error=None), labels)
    assert found.names == ("teff",) and "leaving out 2 " in found.title
    assert found.statistics("teff").coverage == pytest.approx(0.683, abs=0.04)
    assert np.isnan(found.statistics("teff").efficiency) and "bound" not in repr(found)


def test_a_calibrated_grid_is_judged_by_its_noise_and_says_why():
    stars = {"teff": (4600, 5000), "logg": (2.2, 3), "mh": (-0.5, 0), "alpha": (0, 0.2)}
    found = fauve.validate("rvs", n=600, snr=100, stars=stars)
    teff = found.statistics("teff")
    fits = found.result
    strays = np.abs(fits["teff"] - fits["teff_noiseless"])
    assert teff.noise_coverage == np.mean(strays <= fits["teff_noise_error"]) < 0.9 < teff.coverage
    assert teff.bound == pytest.approx(np.median(fits["teff_noise_error"]), rel=0.1)
    assert "by design" in " ".join(found.notes())


def test_stars_keep_to_what_the_fit_is_told(grid):
    found = fauve.validate(grid, n=100, fixed={"mh": 0}, bounds={"teff": (6000, None)})
    assert "mh" not in found.names and found.truth("teff").min() >= 6000


def test_spectra_without_known_parameters_are_refused(grid, rng):
    with pytest.raises(fauve.FauveError, match="labels"):
        fauve.validate(grid, labelled(rng, 5)[0])
