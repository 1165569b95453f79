import numpy as np
import pytest
from scipy.linalg import toeplitz

from fauve.likelihood.covariance import (
    cramer_rao_bound,
    error_matrix,
    error_matrix_by_svd,
    gradient_scatter,
    sandwich,
)
from fauve.likelihood.model import Constraints
from fauve.likelihood.noise import Correlation


@pytest.fixture
def design(rng):
    return rng.standard_normal((2, 6, 40))


def curvature(design):
    return design[:, :-1] @ design[:, :-1].swapaxes(1, 2)


def by_cholesky(design, *rest):
    return error_matrix(curvature(design), *rest)


@pytest.mark.parametrize("invert", [by_cholesky, error_matrix_by_svd])
def test_the_error_matrix_inverts_the_free_block_with_its_priors(design, rng, invert):
    precision, fixed = rng.random((2, 5)), np.tile(np.arange(5) == 1, (2, 1))
    free = np.ix_([0, 1], [0, 2, 3, 4], [0, 2, 3, 4])
    expected = np.zeros((2, 5, 5))
    expected[free] = np.linalg.inv((curvature(design) + precision[:, None] * np.eye(5))[free])
    np.testing.assert_allclose(invert(design, precision, fixed), expected, atol=1e-15)


@pytest.mark.parametrize("first", [0, 2])
def test_some_rows_can_be_had_alone(design, first):
    nothing = np.zeros((2, 5))
    rows = error_matrix(curvature(design), nothing, nothing != 0, 2, first)
    np.testing.assert_allclose(rows, np.linalg.inv(curvature(design))[:, first : first + 2, first:])


@pytest.mark.parametrize("invert", [by_cholesky, error_matrix_by_svd])
def test_a_parameter_without_effect_has_infinite_variance_and_spares_the_rest(design, invert):
    design[:, 2] = 0
    nothing, others = np.zeros((2, 5)), np.delete(design, 2, axis=1)
    variances = np.einsum("njj->nj", invert(design, nothing, nothing != 0))
    assert np.isinf(variances[:, 2]).all()
    expected = np.einsum("njj->nj", np.linalg.inv(curvature(others)))
    np.testing.assert_allclose(np.delete(variances, 2, axis=1), expected)


def test_the_sandwich_is_equation_16(design):
    lags, nothing = [0.78, 0.40, 0.13, 0.03], np.zeros((2, 5))
    bread, rows = np.linalg.inv(curvature(design)), design[:, :-1]
    expected = bread @ rows @ toeplitz([1, *lags] + [0] * 35) @ rows.swapaxes(1, 2) @ bread
    scatter = gradient_scatter(design, Correlation.at_lags(lags))
    np.testing.assert_allclose(sandwich(bread, scatter, nothing), expected, atol=1e-12)


def test_the_bound_on_a_mean_is_one_over_n(linear):
    model = linear(np.ones((1, 25)), np.zeros((1, 25)))
    assert cramer_rao_bound(model, np.zeros((1, 1)), Constraints.none(1, 1)) == pytest.approx(0.04)
