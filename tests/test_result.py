import numpy as np
import pytest

import fauve
from fauve import Flag, Result


@pytest.fixture
def result():
    n = 12
    return Result(
        ("teff", "rv"),
        np.column_stack([5000.123 + np.arange(n), np.full(n, 1.23456)]),
        np.tile([[400.0, 1.0], [1.0, 0.04]], (n, 1, 1)),
        np.full(n, 110.0),
        np.full(n, 100),
        np.array([0, Flag.AT_EDGE | Flag.POOR_FIT] + [0] * 10),
        units={"teff": "K", "rv": "km / s"},
        source={"id": np.array(["<b>", *map(str, range(1, n))]), "teff": np.zeros(n)},
        columns={"snr": np.full(n, 50.0)},
        arrays={"model": np.ones((n, 3))},
        attachments={"example_row": np.arange(2)},
    )


def test_the_columns_come_in_a_fixed_order_and_inputs_never_hide_results(result):
    fitted = ["teff", "teff_error", "rv", "rv_error", "cov_teff_rv"]
    assert list(result.to_dict()) == ["id", "input_teff", *fitted, "chi2", "dof", "snr", "flags"]
    assert result["teff_error"][0] == 20
    with pytest.raises(KeyError, match="choose from id"):
        result["age"]


def test_a_table_has_the_units(result):
    table = result.to_table()
    assert (table["rv_error"].unit, table["cov_teff_rv"].unit) == ("km / s", "K km / s")


def test_rows_can_be_picked_joined_and_spread(result):
    joined = Result.concatenate([result.select(slice(5)), result.select(slice(5, None))])
    np.testing.assert_equal(joined.to_dict(), result.to_dict())
    assert joined["model"].shape == (12, 3) and not joined.attachments
    spread = result.select(0).spread(np.array([1]), 3)
    assert spread.flagged(Flag.TOO_FEW_PIXELS).tolist() == [True, False, True]
    np.testing.assert_array_equal(spread["teff"], [np.nan, 5000.123, np.nan])


def test_values_are_shown_to_the_second_digit_of_their_errors(result):
    lines = repr(result).splitlines()
    assert "5001 ± 20" in lines[2] and "1.23 ± 0.20" in lines[2]
    assert lines[2].endswith("at edge, poor fit")
    assert lines[-1] == "12 fits, 1 flagged, the first 10 shown"
    assert len(result.to_text().splitlines()) == 13


def test_an_id_stays_text_in_a_notebook(result):
    assert "<td>&lt;b&gt;</td>" in result._repr_html_()


def test_every_flag_has_advice():
    assert all(flag.advice.endswith(".") for flag in Flag)


def test_joined_results_name_the_grids_of_them_all():
    stars = fauve.simulate("rvs", 1)
    parts = [fauve.fit(grid, stars) for grid in ("rvs-raw", "rvs")]
    grids = fauve.Result.concatenate(parts).meta["grids"].values()
    named = [(grid["name"], grid["calibration"] is None) for grid in grids]
    assert named == [("rvs-raw", True), ("rvs", False)]
