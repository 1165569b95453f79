import numpy as np

from fauve.likelihood.cholesky import factorise, solve


def test_a_solution_matches_numpy_whatever_the_scales(rng):
    rows = rng.standard_normal((6, 20)) * np.logspace(-17, 15, 6)[:, None]
    matrix, truth = rows @ rows.T, np.logspace(17, -15, 6)
    vector = matrix @ truth
    factorise(matrix, 6)
    solve(matrix, vector, 6)
    np.testing.assert_allclose(vector, truth, rtol=1e-10)


def test_a_dependent_column_is_dropped(rng):
    rows = rng.standard_normal((3, 20))
    rows[1] = 2 * rows[0]
    matrix = rows @ rows.T
    vector = matrix @ [1.0, 1.0, 1.0]
    factorise(matrix, 3)
    solve(matrix, vector, 3)
    np.testing.assert_allclose(vector, [3, 0, 1])
