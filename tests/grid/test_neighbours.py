import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fauve.grid.neighbours import Neighbours

SIZES = st.sampled_from([1, 2, 63, 64, 65, 500, 2048, 2049, 7000])


def sample(n, k, seed):
    """Whole numbers make many ties, and squares that float32 holds exactly."""
    rng = np.random.default_rng(seed)
    points, queries = rng.integers(-9, 10, (n, k)), rng.integers(-12, 13, (20, k))
    return Neighbours(points), queries, np.sum((queries[:, None] - points) ** 2, axis=2)


@given(SIZES, st.integers(1, 33), st.sampled_from([0, 3, 40, 1e6]), st.integers(0, 99))
def test_a_search_finds_exactly_what_brute_force_does(n, k, margin, seed):
    index, queries, squares = sample(n, k, seed)
    found = index.around(queries, margin)
    np.testing.assert_array_equal(found.closest, squares.argmin(axis=1))
    for i, row in enumerate(squares):
        own = slice(*found.starts[i : i + 2])
        assert sorted(found.numbers[own]) == np.flatnonzero(row <= row.min() + margin).tolist()
        np.testing.assert_array_equal(found.squares[own], row[found.numbers[own]])


@given(SIZES, st.integers(1, 8), st.integers(1, 90), st.integers(0, 99))
def test_the_nearest_few_come_in_order(n, k, count, seed):
    index, queries, squares = sample(n, k, seed)
    expected = np.argsort(squares, axis=1, kind="stable")[:, :count]
    np.testing.assert_array_equal(index.nearest(queries, count)[0], expected)


def test_a_query_that_is_not_finite_still_gets_a_point():
    found = Neighbours(np.eye(3)).around(np.array([[np.nan, 0, 0], [np.inf, -np.inf, 0]]))
    assert set(found.closest) <= {0, 1, 2}
