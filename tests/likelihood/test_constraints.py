import numpy as np
import pytest

from fauve import FauveError
from fauve.likelihood.constraints import constrain


def test_values_may_be_given_for_all_fits_or_for_each():
    found = constrain(
        "abc",
        2,
        fixed={"a": [1, np.nan]},
        bounds={"b": (None, [3, 4])},
        priors={"c": ([5, None], 0.5)},
    )
    assert found.fixed.tolist() == [[True, False, False], [False, False, False]]
    assert found.upper[:, 1].tolist() == [3, 4]
    assert (found.lower[:, 1] == -np.inf).all()
    assert found.precision[:, 2].tolist() == [4, 0]
    assert found.penalty(np.full((2, 3), 6.0)).tolist() == [4, 0]


def test_a_value_on_its_bound_is_known():
    found = constrain("ab", 1, bounds={"a": (0, 0.5), "b": (0, 1)})
    assert (found.lower.tolist(), found.upper.tolist()) == ([[0, 0]], [[0.5, 1]])
    assert found.at_bound(np.array([[0.5, 0.5]])).tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"fixed": {"z": 1}}, "use a, b"),
        ({"fixed": {"a": [1, 2, 3]}}, "each of 2 fits"),
        ({"fixed": ["a"]}, "by name"),
        ({"bounds": ([0, 0], [1, 1])}, "by name"),
        ({"bounds": {"a": (2, 1)}}, "reversed"),
        ({"bounds": {"a": 2}}, "lowest, highest"),
        ({"priors": {"a": (2, 0)}}, "positive sigma"),
    ],
)
def test_a_bad_setting_says_how_to_mend_it(setting, message):
    with pytest.raises(FauveError, match=message):
        constrain("ab", 2, **setting)
