import numpy as np
import pytest

from fauve.spectra.resampling import resampling


def line(x, sigma):
    return 1 - np.exp(-0.5 * ((x - 50) / sigma) ** 2) / sigma


def test_coinciding_pixels_are_unchanged(rng):
    x, flux = np.cumsum(rng.uniform(0.5, 2, 40)), rng.random((2, 40), np.float32)
    np.testing.assert_array_equal(resampling(x, x[3:])(flux), flux[:, 3:])


@pytest.mark.parametrize("sigma", [0, 0.05, 0.4, 0.69, 0.72, 3])
@pytest.mark.parametrize("stretch", [0, 0.002])
def test_smoothing_adds_its_width_in_quadrature_however_narrow(sigma, stretch):
    old, new = np.arange(100.0) * (1 + stretch * np.arange(100)), np.linspace(30, 70, 77)
    smoothed = resampling(old, new, sigma)(line(old, 2.5)[None])[0]
    np.testing.assert_allclose(smoothed, line(new, np.hypot(2.5, sigma)), atol=3e-4)
