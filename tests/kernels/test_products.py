import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fauve.kernels.jit import aligned, aligned_copy, kernel, row_length
from fauve.kernels.products import combine, combine_one, gram, inner
from fauve.kernels.vectors import load_runs, store, store_runs

sizes = st.integers(1, 11)


def matrix(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


@given(sizes, sizes, sizes | st.integers(30, 70))
def test_combine_is_a_matrix_product(m, k, vectors):
    weights, rows, out = matrix(m, k), matrix(k, 16 * vectors), aligned(m, 16 * vectors)
    combine(weights, rows, out)
    np.testing.assert_allclose(out, weights @ rows, atol=1e-5)


@given(st.lists(st.integers(0, 40), min_size=16, max_size=16, unique=True))
def test_runs_are_loaded_and_stored_transposed(places):
    values, starts, lanes = matrix(170), 4 * np.uint32(places), aligned(4, 16)
    runs, expected = starts + 3 + np.arange(4)[:, None], values.copy()
    _double_runs(values, starts, lanes)
    np.testing.assert_array_equal(lanes, expected[runs])
    expected[runs] *= 2
    np.testing.assert_array_equal(values, expected)


@kernel
def _double_runs(values, starts, lanes):
    a, b, c, d = load_runs(values, starts, 3)
    for j, vector in enumerate((a, b, c, d)):
        store(lanes, 16 * j, vector)
    store_runs(values, starts, 3, (a + a, b + b, c + c, d + d))


def test_a_stride_of_one_is_a_convolution():
    taps, source, out = matrix(7), matrix(86), aligned(80)
    combine_one(taps, source, 1, out)
    np.testing.assert_allclose(out, np.correlate(source, taps), atol=1e-5)


@given(sizes, sizes, st.integers(1, 200))
def test_inner_and_gram_are_dot_products(m, k, n):
    left, right, out, square = matrix(m, n), matrix(k, n), np.empty((m, k)), np.empty((m, m))
    inner(left, right, out)
    gram(left, square)
    np.testing.assert_allclose(out, left @ right.T, atol=1e-3)
    np.testing.assert_allclose(square, left @ left.T, atol=1e-3)


@given(st.integers(1, 5000))
def test_rows_are_aligned_and_an_odd_number_of_vectors(size):
    copy = aligned_copy(np.ones((2, size)), width=row_length(size))
    assert copy.ctypes.data % 64 == 0
    assert copy.shape[1] % 32 == 16
    assert copy.sum() == 2 * size
