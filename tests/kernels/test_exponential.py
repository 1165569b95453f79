import numpy as np

from fauve.kernels.exponential import bell


def test_the_fast_exponential_is_as_good_as_float32():
    exponents = -np.geomspace(1e-3, 20, 200, dtype=np.float32)
    np.testing.assert_allclose([bell(x) for x in exponents], np.exp(exponents), rtol=3e-6)
