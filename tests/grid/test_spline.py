import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import make_interp_spline

from fauve.grid.spline import Spline


def twin(axes, values, point, derivative):
    """Interpolate one axis at a time with SciPy."""
    for i, (axis, x) in enumerate(zip(axes, point, strict=True)):
        if len(axis) == 1:
            values = values[0] * (i != derivative)
        else:
            values = make_interp_spline(axis, values, min(len(axis) - 1, 3))(
                x, int(i == derivative)
            )
    return values


def check(sizes, width):
    rng = np.random.default_rng(sizes)
    axes = [np.cumsum(rng.uniform(0.5, 2, size)) for size in sizes]
    values = rng.standard_normal((*sizes, width)).astype(np.float32)
    points = np.array([[a[0], a[-1], rng.uniform(a[0], a[-1])] for a in axes]).T
    for point, rows in zip(points, Spline(axes, values)(points), strict=True):
        expected = [twin(axes, values, point, d) for d in range(-1, len(axes))]
        np.testing.assert_allclose(rows[:, :width], expected, atol=2e-3, rtol=1e-3)


@given(
    st.lists(st.integers(1, 7), min_size=1, max_size=4).filter(lambda s: max(s) > 1),
    st.integers(1, 40),
)
def test_values_and_slopes_match_scipy_on_uneven_and_short_axes(sizes, width):
    check(sizes, width)


@pytest.mark.parametrize("n_axes", [5, 7])
def test_many_axes_match_scipy(n_axes):
    check([5, 2, 3, 4, 2, 3, 2][:n_axes], 3)
