import numpy as np
import pytest

import fauve
from fauve.projection.restored import compare
from tests.projection import toy

UNEVEN = np.where(np.arange(400) % 90 < 20, np.inf, np.exp(np.sin(np.arange(400) / 20)))


@pytest.mark.parametrize("profile", [np.ones(400), UNEVEN], ids=["even", "uneven"])
def test_the_nearest_model_is_that_of_least_chi_square(profile, rng):
    noisy = toy.flux(toy.stars(100)) + rng.normal(0, 0.02, (100, 400))
    result = toy.fit(fauve.Spectra(noisy, 0.02 * profile), "nearest")
    models = toy.flux(toy.grid().parameters)
    chi2 = np.array([np.sum(((row - models) / (0.02 * profile)) ** 2, axis=1) for row in noisy])
    chosen = chi2[np.arange(100), toy.grid().layout.nearest(result.values)]
    # The models are compressed, which can decide a near tie.
    np.testing.assert_allclose(chosen, chi2.min(axis=1), atol=0.5)
    np.testing.assert_allclose(result.chi2, chi2.min(axis=1), rtol=5e-3)


def test_masked_pixels_are_filled_in_and_even_spectra_are_only_projected():
    clean = toy.flux(toy.stars(2))
    masked = np.where(np.outer([False, True], np.arange(400) % 7 == 0), np.nan, clean)
    model, reduced = toy.model_of(fauve.Spectra(masked, 1e-3, **toy.OPTICS))
    observed = reduced.observe(model, np.arange(2), np.zeros((2, 3)))
    mean, basis = reduced.pixels()
    assert observed.is_uniform.tolist() == [True, False]
    restored = (mean + observed.coordinates @ basis) * model.emulator.unit
    np.testing.assert_allclose(restored, clean, atol=0.01)


@pytest.mark.parametrize("profile", [1.0, np.linspace(0.9, 1.1, 400), UNEVEN])
def test_the_comparison_is_chi_square_and_pearsons_correlation(profile, rng):
    points = toy.stars(6)
    restored = toy.grid().interpolate(points)
    noisy, error = restored + rng.normal(0, 0.05, restored.shape), 0.05 * profile * np.ones(400)
    model, reduced = toy.model_of(fauve.Spectra(noisy, error, **toy.OPTICS))
    likeness = compare(model, np.arange(6), points, reduced.observe(model, np.arange(6), points))
    np.testing.assert_allclose(
        likeness.chi2, np.sum(((noisy - restored) / error) ** 2, 1), rtol=2e-3
    )
    for correlation, *both in zip(likeness.correlation, noisy, restored, strict=True):
        covariance = np.cov(both, aweights=error**-2)
        assert correlation == pytest.approx(
            covariance[0, 1] / np.prod(np.diag(covariance)) ** 0.5, abs=2e-4
        )
