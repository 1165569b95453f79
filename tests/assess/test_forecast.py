import numpy as np
import pytest

import fauve
from fauve.assess.observing import choose_instrument
from tests import toys

STAR = {"teff": 5600, "logg": 3.1, "mh": -0.2}


@pytest.fixture(scope="module")
def grid():
    return toys.grid()


@pytest.fixture(scope="module")
def plain(grid):
    return fauve.forecast(grid, STAR, snr=80, continuum=None, rv=False)


def exact_jacobian():
    point, steps = np.array(list(STAR.values())), np.diag([1, 1e-3, 1e-3])
    slopes = (toys.star(point + steps) - toys.star(point - steps)) / (2 * steps.sum(1)[:, None])
    return slopes * 80 / toys.star(point).mean()


def test_the_errors_are_those_of_the_fisher_matrix(plain):
    jacobian = exact_jacobian()
    bound = np.sqrt(np.diag(np.linalg.inv(jacobian @ jacobian.T)))
    assert list(plain.errors.values()) == pytest.approx(bound, rel=0.02)
    assert not plain.has_floor


def test_the_information_is_each_pixels_share_of_the_variance(plain):
    influence = np.linalg.pinv(exact_jacobian().T) ** 2
    assert plain.wavelength == pytest.approx(toys.WAVELENGTH, abs=1e-3)
    shares = influence / influence.sum(axis=1, keepdims=True)
    assert np.abs(plain.information - shares).sum(axis=1).max() < 0.05


def test_losing_the_best_band_costs_more_than_losing_another(grid):
    whole = fauve.forecast(grid, STAR)
    (low, high, share), *others = whole.bands("logg", 20)
    best, poor = (
        fauve.forecast(grid, STAR, exclude=[band]).errors["logg"] / whole.errors["logg"]
        for band in ((low - 0.1, high + 0.1), others[-1][:2])
    )
    assert best**2 > 1 + 0.7 * share and poor < best


def test_the_snr_for_a_precision_gives_it_on_noisy_stars_with_correlated_noise(grid):
    snr = fauve.forecast(grid, STAR, correlation=[0.4]).snr_for("teff", 40)
    _, like = choose_instrument(grid, None, None, None, {"correlation": [0.4]})
    fits = fauve.fit(grid, fauve.simulate(grid, 1500, stars=STAR, snr=snr, like=like))
    assert fits["teff"].std() == pytest.approx(40, rel=0.07)


def test_less_of_the_spectrum_or_of_its_detail_is_less_precise(grid):
    error = fauve.forecast(grid, STAR).errors["mh"]
    assert fauve.forecast(grid, STAR, window=(5020, 5050)).errors["mh"] > 1.3 * error
    assert fauve.forecast(grid, STAR, resolution=2500).errors["mh"] > 1.3 * error
    assert "logg" not in fauve.forecast(grid, fixed={"logg": 3}).errors


def test_no_snr_passes_the_floor_of_a_calibrated_grid():
    sun = fauve.forecast("rvs", snr=200)
    assert sun.noise_errors["teff"] < 0.6 * sun.errors["teff"] and "floor" in repr(sun)
    assert sun.snr_for("teff", 15) == np.inf > sun.snr_for("teff", 15, noise_only=True)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"star": {"teff": 9000}}, "4000 to 7000"),
        ({"star": {"mass": 1}}, "teff, logg, mh"),
        ({"snr": -1}, "positive"),
        ({"window": (6000, 6100)}, "between 5000 and 5100"),
        ({"exclude": [(4000, 6000)]}, "exclude less"),
        ({"method": "kernel"}, "no setting"),
    ],
)
def test_a_mistake_gets_its_remedy(grid, settings, remedy):
    with pytest.raises(fauve.FauveError, match=remedy):
        fauve.forecast(grid, **settings)
