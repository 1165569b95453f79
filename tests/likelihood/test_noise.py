import numpy as np
import pytest
from scipy.special import xlogy

from fauve import FauveError
from fauve.likelihood.noise import Correlation, weigh_counts

MOMENTS = np.array([[4.0, 1.5], [1.5, 2.0]])


def dense(shape):
    xy = np.indices(shape)[::-1].reshape(2, -1).T
    offsets = xy[:, None] - xy
    return np.exp(-0.5 * np.einsum("ija,ab,ijb->ij", offsets, np.linalg.inv(MOMENTS), offsets))


@pytest.mark.parametrize("shape", [(4, 5), (13, 22)])
def test_a_projection_matches_the_dense_product(rng, shape):
    rows = rng.standard_normal((1, 3, *shape))
    flat = rows.reshape(3, -1)
    found = Correlation.gaussian(MOMENTS).project(rows)[0]
    np.testing.assert_allclose(found, flat @ dense(shape) @ flat.T, rtol=1e-3, atol=1e-2)


def test_drawn_noise_has_the_correlation(rng):
    noise = Correlation.gaussian(MOMENTS).draw(rng, 8000, (4, 5)).reshape(8000, -1)
    np.testing.assert_allclose(np.cov(noise.T), dense((4, 5)), atol=0.06)


def test_an_impossible_correlation_is_refused():
    with pytest.raises(FauveError, match="not a valid covariance"):
        Correlation.at_lags([0.9])


def test_a_correlation_that_is_impossible_only_by_its_rounding_is_taken_as_for_spectra():
    assert Correlation.at_lags([0.67, 0.17]).kernel.tolist() == [0.17, 0.67, 1, 0.67, 0.17]


def test_counts_are_weighed_by_the_model_and_judged_by_the_deviance(rng):
    model, design = rng.uniform(0.2, 9, 30), rng.standard_normal((3, 30))
    counts, used, weighed = rng.poisson(model) * 1.0, 1.0 * (np.arange(30) > 4), design.copy()
    deviance = weigh_counts(weighed, counts, model.copy(), used)
    assert deviance == pytest.approx(2 * used @ (model - counts + xlogy(counts, counts / model)))
    np.testing.assert_allclose(weighed, design * used / np.sqrt(model))
