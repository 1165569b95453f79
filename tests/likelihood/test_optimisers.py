from dataclasses import replace

import numpy as np
import pytest

from fauve import FauveError, Flag
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints
from fauve.likelihood.optimisers import OPTIMISERS, PATH_STEPS, Record, optimise
from fauve.likelihood.sampling import r_hat
from fauve.likelihood.searches import SEARCHES

NEAR, FAR = np.array([[4, 2.1]]), np.array([[1, 4.0]])


def box(n=1):
    return Constraints(
        *(np.tile(row, (n, 1)) for row in ([0.0, 0.5], [10.0, 5], [0.0, 0], [0.0, 0]))
    )


def unaided(model, monkeypatch):
    """Keep Levenberg-Marquardt from finishing whatever an optimiser has left."""
    monkeypatch.setattr(model, "stopping", replace(model.stopping, most_evaluations=1))
    monkeypatch.setattr(model, "careful", lambda: None)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_every_optimiser_reaches_the_minimum_unaided_and_leaves_a_path(
    waves, optimiser, monkeypatch
):
    free, record = Constraints.none(1, 2), Record(keep_path=True)
    best = minimise(waves, NEAR, free)
    steps = 50 if optimiser in ("mcmc", "annealing") else None
    if optimiser in SEARCHES:
        unaided(waves, monkeypatch)
    found = optimise(waves, NEAR, free, optimiser, steps=steps, record=record)
    assert found.chi2[0] - best.chi2[0] < (2 if optimiser == "random" else 0.02)
    assert record.arrays["path"].shape == (1, PATH_STEPS, 2)
    path = record.arrays["path"][0]
    path = path[np.isfinite(path[:, 0])]
    np.testing.assert_array_equal(path[[0, -1]], [NEAR[0], found.parameters[0]])
    assert (np.diff(waves.misfit(np.zeros(len(path), int), path)) < 1e-6).all()


@pytest.mark.parametrize("optimiser", ["random", "annealing", "evolution"])
def test_global_optimisers_escape_a_local_minimum(waves, optimiser):
    assert abs(optimise(waves, FAR, box()).parameters[0, 1] - 2) > 1
    assert optimise(waves, FAR, box(), optimiser).parameters[0, 1] == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_every_optimiser_respects_bounds_and_fixed_values(waves, optimiser):
    constraints = box()
    constraints.upper[0] = 4.0, 2.0
    constraints.lower[0, 1] = 2.0
    found = optimise(waves, np.array([[3.0, 1]]), constraints, optimiser, steps=30)
    assert found.parameters.tolist() == [[4, 2]]


def test_several_starts_find_the_best_and_say_that_they_disagree(waves):
    record = Record()
    found = optimise(waves, FAR.repeat(6, 0), box(6), starts=30, record=record)
    np.testing.assert_allclose(found.parameters[:, 1], 2, atol=0.02)
    assert (record.columns["agreement"] < 0.6).all()
    assert not record.flags.any()


def test_starts_agree_where_there_is_one_minimum(linear, rng):
    model, record = linear(rng.standard_normal((2, 9)), rng.standard_normal((1, 9))), Record()
    optimise(model, NEAR, Constraints.none(1, 2), starts=5, record=record)
    assert record.columns["agreement"] == 1


def test_an_equally_good_distant_solution_is_flagged(waves):
    constraints, record = box(), Record()
    constraints.lower[0] = -10, -5
    found = optimise(waves, NEAR, constraints, starts=80, record=record)
    assert record.flags[0] == Flag.SECOND_SOLUTION
    assert found.parameters[0, 1] > 0


def test_mcmc_samples_the_posterior_and_passes_its_diagnostics(linear, rng):
    basis = rng.standard_normal((3, 20)) + rng.standard_normal(20)
    model, record = linear(basis, rng.standard_normal((1, 20))), Record()
    found = optimise(model, np.zeros((1, 3)), Constraints.none(1, 3), "mcmc", record=record)
    whitened = (record.arrays["chain"][0] - found.parameters) @ np.linalg.cholesky(basis @ basis.T)
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.1)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.1)
    assert not record.flags[0]
    assert 0.2 < record.columns["acceptance"][0] < 0.6


def test_a_chain_that_is_too_short_is_flagged(waves):
    record = Record()
    optimise(waves, NEAR, box(), "mcmc", steps=20, record=record)
    assert record.flags[0] == Flag.NOT_CONVERGED


def test_r_hat_notices_a_drift(rng):
    chain = rng.standard_normal((400, 8, 2))
    assert r_hat(chain) < 1.01
    assert r_hat(chain + np.linspace(0, 3, 400)[:, None, None]) > 1.2


def test_random_optimisers_do_not_depend_on_the_place_in_the_block(waves, monkeypatch):
    unaided(waves, monkeypatch)
    settings = {"optimiser": "random", "steps": 100, "seed": 3}
    together = optimise(waves, FAR.repeat(6, 0), box(6), **settings)
    alone = optimise(waves, FAR, box(), rows=np.array([4]), **settings)
    np.testing.assert_array_equal(together.parameters[4:5], alone.parameters)


def test_an_unknown_optimiser_is_refused_with_the_choices(waves):
    with pytest.raises(FauveError, match="use lm, steepest"):
        optimise(waves, NEAR, box(), "newton")
