import numpy as np
import pytest

import fauve
from fauve import Kernel
from fauve.projection import kernel
from tests.projection import toy

BY_HAND = {
    "epanechnikov": lambda x: 0.75 * (1 - x**2),
    "gaussian": lambda x: np.exp(-((3 * x) ** 2) / 2),
    "tricube": lambda x: (1 - x**3) ** 3,
}


def weights_by_hand(spectra, threshold, shape="epanechnikov"):
    models = toy.flux(toy.grid().parameters)
    correlations = np.corrcoef(spectra, models)[: len(spectra), len(spectra) :]
    x = np.sqrt((correlations.max(axis=1, keepdims=True) - correlations) / (1 - threshold))
    weights = np.where(x < 1, BY_HAND[shape](x), 0)
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("shape", BY_HAND)
def test_the_plain_mean_is_that_of_all_correlations_on_the_pixels(shape):
    clean = toy.flux(toy.stars(40))
    result = toy.fit(fauve.Spectra(clean, 0.01), Kernel(shape=shape, threshold=0.98, iterations=0))
    expected = weights_by_hand(clean, 0.98, shape) @ toy.grid().parameters
    np.testing.assert_allclose(result.values / toy.STEPS, expected / toy.STEPS, atol=0.02)


def test_the_adjusted_parameters_follow_equation_20():
    nodes, clean = toy.grid().parameters, toy.flux(toy.stars(40))
    among_nodes, adjusted = weights_by_hand(toy.flux(nodes), 0.98), nodes
    for _ in range(3):
        adjusted = adjusted + nodes - among_nodes @ adjusted
    expected = (weights_by_hand(clean, 0.98) @ adjusted).clip(*toy.grid().bounds)
    result = toy.fit(fauve.Spectra(clean, 0.01), Kernel(threshold=0.98, iterations=3))
    np.testing.assert_allclose(result.values / toy.STEPS, expected / toy.STEPS, atol=0.01)


def test_cross_validation_stops_the_inversion_between_too_little_and_divergence():
    truth = toy.stars(300)
    spectra = fauve.Spectra(toy.flux(truth), 1e-3)
    plain, chosen, diverged = (
        np.linalg.norm(toy.rms(toy.fit(spectra, Kernel(iterations=n)), truth) / toy.STEPS)
        for n in (0, None, 100)
    )
    assert chosen < 0.9 * min(plain, diverged)


def test_no_environment_is_empty_however_noisy_the_spectrum():
    result = toy.fit(toy.observe(toy.flux(toy.stars(200)), 3.0), Kernel(threshold=0.9999))
    assert np.isfinite(result.values).all()


def test_a_threshold_that_takes_in_too_many_models_is_refused(monkeypatch):
    monkeypatch.setattr(kernel, "_MOST_PAIRS", 10_000)
    with pytest.raises(fauve.FauveError, match="raise the kernel's threshold"):
        toy.fit(toy.observe(toy.flux(toy.stars(2)), 0.01), Kernel(threshold=0.1))


@pytest.mark.parametrize("wrong", [{"shape": "box"}, {"threshold": 1}, {"iterations": 1.5}])
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(fauve.FauveError, match=next(iter(wrong))):
        Kernel(**wrong)
