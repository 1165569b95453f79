import numpy as np
import pytest

import fauve
from fauve.imaging.planning import condon_curvature, condon_errors, on_off_snr
from fauve.models.gaussian.shapes import gaussian, pixel_grid


def test_equation_23_is_the_fisher_matrix():
    xy = 0.5 * pixel_grid((61, 61))
    fisher = fauve.cramer_rao(gaussian, xy, [5, 15, 15, 2, 1.5, 0], 1.0)["fisher"][0]
    np.testing.assert_allclose(condon_curvature(5, 2, 1.5, pixel=0.5), fisher, atol=1e-5)


def test_the_errors_are_its_inverse_and_amplitude_and_width_correlate_at_minus_a_half():
    covariance = 0.3**2 * np.linalg.inv(condon_curvature(5, 2, 1.5, pixel=0.5))
    errors = list(condon_errors(5, 2, 1.5, 0.3, pixel=0.5).values())
    np.testing.assert_allclose(errors[:6], np.sqrt(np.diag(covariance)))
    assert covariance[0, 3] / (errors[0] * errors[3]) == pytest.approx(-0.5)


def test_the_on_off_formulae_match_simulation(rng):
    steady = rng.normal(3 * 50, 2 * 50**0.5, 20_000) - rng.normal(0, 2 * 50**0.5, 20_000)
    counted = rng.poisson((3 + 7) * 50, 20_000) - rng.poisson(7 * 50, 20_000)
    assert on_off_snr(3, 100, noise=2) == pytest.approx(steady.mean() / steady.std(), rel=0.02)
    assert on_off_snr(3, 100, background=7) == pytest.approx(
        counted.mean() / counted.std(), rel=0.02
    )
