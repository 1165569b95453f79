import numpy as np
import pytest
from scipy.linalg import toeplitz

import fauve
from fauve.likelihood.noise import Correlation

LAGS = [0.78, 0.40, 0.13, 0.03]
INFLATION = np.sqrt(1 + 2 * sum(LAGS))


def mean(stack):
    return np.nanmean(stack.reshape(len(stack), -1), axis=1)


def test_monte_carlo_finds_the_bias_of_an_estimator():
    found = fauve.monte_carlo(lambda y: y.var(axis=1), np.zeros(5), 1, truth=[1], n=20_000)
    assert found.bias == pytest.approx(-0.2, abs=0.015)
    assert np.isnan(found.coverage).all()
    assert "20,000 simulations" in repr(found)


@pytest.mark.parametrize(
    ("noise", "sigma"),
    [
        ({"error": 2.0}, 2),
        ({"noise": "poisson"}, 3),
        ({"error": 1.0, "correlation": LAGS}, INFLATION),
        ({"covariance": toeplitz([1, *LAGS] + [0] * 95)}, INFLATION),
    ],
)
def test_monte_carlo_draws_each_kind_of_noise(noise, sigma):
    found = fauve.monte_carlo(mean, np.full(100, 9.0), n=4000, **noise)
    assert found.scatter == pytest.approx(sigma / 10, rel=0.04)
    np.testing.assert_allclose(found.interval()[:, 0], [9 - sigma / 10, 9 + sigma / 10], atol=0.03)


def test_only_a_bootstrap_in_blocks_sees_correlated_noise(rng):
    data = Correlation.at_lags(LAGS).draw(rng, 1, (4000,))
    single, blocks = (fauve.bootstrap(mean, data, 0, block=b, n=600) for b in (1, 40))
    assert single.scatter * 4000**0.5 == pytest.approx(1, rel=0.1)
    assert blocks.scatter * 4000**0.5 == pytest.approx(INFLATION, rel=0.15)


def test_blocks_of_an_image_are_squares_and_gaps_stay_gaps(rng):
    image = Correlation.gaussian(np.eye(2)).draw(rng, 1, (90, 100))[0]
    image[:3] = np.nan

    def estimator(stack):
        return np.column_stack([mean(stack), np.isnan(stack).sum(axis=(1, 2))])

    found = fauve.bootstrap(estimator, image, 0, block=12, n=200)
    assert found.scatter[0] == pytest.approx(np.sqrt(2 * np.pi / 8700), rel=0.2)
    assert (found["p1"] == 300).all()


def test_without_a_model_the_measurements_themselves_are_resampled(rng):
    pairs = rng.standard_normal((400, 2))
    found = fauve.bootstrap(lambda stack: [np.corrcoef(one.T)[0, 1] for one in stack], pairs)
    assert found.scatter == pytest.approx(0.05, rel=0.15)


def test_an_estimator_that_ignores_the_stack_is_told_so():
    with pytest.raises(fauve.FauveError, match="one row for each"):
        fauve.monte_carlo(np.mean, np.zeros(5), 1.0)
