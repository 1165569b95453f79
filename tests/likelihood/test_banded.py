import numpy as np
from scipy.linalg import toeplitz

from fauve.likelihood.banded import banded_sandwich


def test_the_banded_sandwich_equals_the_dense_one(rng):
    design, inverse = rng.normal(size=(3, 7, 48)).astype(np.float32), rng.normal(size=(3, 5, 6))
    lags = np.array([[0.5, 0.2], [0, 0], [-0.3, 0.1]])
    for i, found in enumerate(banded_sandwich(design, inverse, lags)):
        influence = inverse[i] @ design[i, :-1]
        dense = influence @ toeplitz(np.r_[1, lags[i], np.zeros(45)]) @ influence.T
        np.testing.assert_allclose(found, dense, atol=1e-3)
