import numpy as np
import pytest

from fauve.grid.compression import compress
from tests import toys


@pytest.mark.parametrize("tolerance", [1e-2, 1e-3, 1e-5, 1e-6])
def test_every_brightness_is_kept_within_the_tolerance(rng, tolerance):
    shapes = toys.star(toys.stars(rng, 700))
    flux = shapes * 10 ** rng.uniform(-17, 17, (700, 1))
    factors = compress(np.array_split(flux, 3), tolerance)
    error = np.sqrt(np.mean(((factors.expand() - flux) / factors.scale[:, None]) ** 2))
    assert error <= tolerance
    assert factors.error == pytest.approx(error, rel=0.1, abs=3e-7)


def test_a_looser_tolerance_keeps_fewer_components(rng):
    flux = toys.star(toys.stars(rng, 300))
    assert len(compress([flux], 1e-2).components) < len(compress([flux], 1e-6).components)
