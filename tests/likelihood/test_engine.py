import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Stopping


@pytest.mark.parametrize("by_qr", [False, True])
def test_bounded_linear_problems_with_priors_match_scipy(linear, by_qr):
    @given(st.integers(1, 12), st.integers(0, 10**6))
    def check(m, seed):
        rng = np.random.default_rng(seed)
        basis = rng.standard_normal((m, 30)) + rng.standard_normal(30)
        model = linear(basis, 5 * rng.standard_normal((1, 30)))
        model.by_qr = by_qr
        lower, upper = -rng.random((1, m)), rng.random((1, m))
        mean, precision = rng.standard_normal((1, m)), rng.choice([0.0, 9.0], (1, m))
        found = minimise(model, lower.copy(), Constraints(lower, upper, mean, precision))
        root = np.sqrt(precision[0])
        system = np.vstack([basis.T, np.diag(root)]), np.r_[model.data[0], root * mean[0]]
        expected = lsq_linear(*system, (lower[0], upper[0]), method="bvls", tol=1e-14)
        assert found.converged[0]
        np.testing.assert_allclose(found.parameters[0], expected.x, atol=1e-5)
        assert found.chi2[0] == pytest.approx(2 * expected.cost)

    check()


def test_qr_solves_what_the_normal_equations_cannot(linear):
    basis = np.linspace(2000, 2020, 40) ** np.arange(4)[:, None]
    truth = np.array([[8e6, -1.2e4, 6.0, -1e-3]])
    model = linear(basis, truth @ basis)
    model.by_qr, model.stopping = True, Stopping(tolerance=1e-14)
    found = minimise(model, np.ones((1, 4)), Constraints.none(1, 4))
    np.testing.assert_allclose(found.parameters, truth, rtol=1e-5)


def test_a_result_does_not_depend_on_the_rest_of_the_block(waves, rng):
    start = [4, 2] + 0.1 * rng.standard_normal((6, 2))
    together = minimise(waves, start, Constraints.none(6, 2))
    alone = minimise(waves, start[4:5], Constraints.none(1, 2), rows=np.array([4]))
    for whole, part in zip(together, alone, strict=True):
        np.testing.assert_array_equal(whole[4:5], part)


def test_a_fixed_parameter_stays_put(waves):
    constraints = Constraints.none(6, 2)
    constraints.lower[:, 0] = constraints.upper[:, 0] = 4.5
    found = minimise(waves, np.tile([1, 2.1], (6, 1)), constraints)
    assert (found.parameters[:, 0] == 4.5).all()
    np.testing.assert_allclose(found.parameters[:, 1], 2, atol=0.02)


def test_a_problem_of_nan_fails_alone(waves):
    waves.data[2] = np.nan
    found = minimise(waves, np.tile([4, 2.1], (6, 1)), Constraints.none(6, 2))
    assert found.converged.tolist() == [True, True, False, True, True, True]


def test_a_search_that_runs_out_of_evaluations_says_so(waves):
    stopping = Stopping(tolerance=1e-8, most_evaluations=2)
    found = minimise(waves, np.tile([1, 2.2], (6, 1)), Constraints.none(6, 2), stopping=stopping)
    assert not found.converged.any()
    assert (found.evaluations == 2).all()


def test_a_relative_tolerance_ignores_the_scale_of_the_data(waves):
    waves.data *= 1e-17
    constraints = Constraints.none(6, 2)
    constraints.lower[:, 1], constraints.upper[:, 1] = 1, 3
    stopping = Stopping(tolerance=1e-300, relative=1e-10)
    found = minimise(waves, np.tile([1e-17, 2.1], (6, 1)), constraints, stopping=stopping)
    np.testing.assert_allclose(found.parameters, np.tile([5e-17, 2], (6, 1)), rtol=0.1)
    np.testing.assert_allclose(found.parameters[:, 1], 2, atol=0.02)
