import numpy as np
import pytest

from fauve import FauveError
from fauve.correlation import check_correlation, draw_noise


def test_a_sequence_that_no_noise_can_have_is_refused():
    with pytest.raises(FauveError, match="not a valid covariance"):
        check_correlation([0.80, 0.41, 0.12])


def test_drawn_noise_has_the_correlation_asked_for(rng):
    lags = check_correlation([0.78, 0.40, 0.13, 0.03])
    noise = draw_noise(rng, (200, 1000), lags)
    found = [np.mean(noise[:, k:] * noise[:, : 1000 - k]) for k in range(6)]
    np.testing.assert_allclose(found, [1, *lags, 0], atol=0.015)
