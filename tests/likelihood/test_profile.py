import numpy as np

from fauve.likelihood.model import Constraints, Model
from fauve.likelihood.profile import profile_intervals


class Exponential(Model):
    """Measures exp(a) = 1 +- 0.5, and b - a = 0 +- 0.1."""

    def linearise(self, rows, parameters):
        a, b = parameters.T
        zero = np.zeros_like(a)
        design = [[2 * np.exp(a), zero - 10], [zero, zero + 10], [2 - 2 * np.exp(a), 10 * (a - b)]]
        return np.moveaxis(np.array(design), 2, 0)


def test_limits_lie_where_chi_square_has_risen_by_one_or_on_the_bound():
    constraints = Constraints.none(2, 2)
    constraints.lower[1, 0] = -0.2
    lower, upper = profile_intervals(
        Exponential(), np.zeros((2, 2)), constraints, np.full((2, 1), 0.5)
    )
    np.testing.assert_allclose(lower[:, 0], [np.log(0.5), -0.2], atol=0.01)
    np.testing.assert_allclose(upper[:, 0], np.log(1.5), atol=0.01)
