import numpy as np
import pytest

from fauve.wording import aligned, count, first_few, number, percent


def test_only_one_is_singular():
    assert [count(n, "file", "files") for n in (0, 1, 1200)] == ["0 files", "1 file", "1,200 files"]


def test_a_list_shows_that_it_was_cut_only_if_it_was():
    assert first_few(["a", "b"], 2) == "a, b"
    assert first_few(np.array(["a", "b", "c"]), 2) == "a, b, ..."


@pytest.mark.parametrize(
    ("value", "like", "text"),
    [(5772.46, 3.1, "5772.5"), (-1e-4, 0.25, "0.00"), (0.0, None, "0"), (np.nan, 1, "-")],
)
def test_a_number_ends_at_the_second_digit_of_its_error(value, like, text):
    assert number(value, like) == text


def test_a_small_share_does_not_round_to_nothing():
    assert [percent(share) for share in (0, 1e-4, 0.683)] == ["0%", "<1%", "68%"]


def test_a_table_has_names_to_the_left_and_figures_to_the_right():
    assert aligned([["", "bias"], ["teff", "2"]]) == "      bias\nteff     2"
