import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fauve import FauveError, Spectra
from fauve.spectra import concatenate, join_arms
from fauve.spectra.stacking import join_by_id


def star(n_pixels=3, first=5000.0, error=0.1, **fields):
    fields = {"wavelength": first + np.arange(n_pixels), "medium": "air"} | fields
    return Spectra(1.0 + np.arange(n_pixels), error, **fields)


def test_what_all_parts_share_stays_shared():
    both = concatenate([star(resolution=900, correlation=[0.3])] * 2)
    assert both.wavelength.shape == (3,) and both.correlation.shape == (1,)
    assert both.resolution.shape == both.error.shape == ()


def test_a_resolution_of_its_own_stays_so_even_if_all_agree():
    assert concatenate([star(resolution=[[900]])] * 2).resolution.shape == (2, 1)


@given(st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=3), min_size=2, max_size=4))
def test_parts_of_any_arms_come_back_unchanged_but_for_padding(layouts):
    parts = [star(sum(arms), 5000 + i, arms=arms) for i, arms in enumerate(layouts)]
    stacked = concatenate(parts)
    for row, part in enumerate(parts):
        kept = np.isfinite(stacked.flux[row])
        assert stacked.flux[row, kept].tolist() == part.flux[0].tolist()
        assert stacked.wavelength[row, kept].tolist() == part.wavelength.tolist()
        assert np.isnan(stacked.wavelength[row, ~kept]).all()


def test_parts_are_put_in_the_first_ones_medium_and_way_of_stating_widths():
    air, vacuum = star(first=6562.80, resolution=1000), star(first=6564.61, medium="vacuum", fwhm=2)
    both = concatenate([air, vacuum])
    np.testing.assert_allclose(both.wavelength[:, 0], 6562.80, atol=0.01)
    np.testing.assert_allclose(both.resolution[:, 0], [1000, 6562.80 / 2], rtol=1e-5)


def test_what_a_part_lacks_is_filled_harmlessly():
    full = star(mask=[1, 0, 0], correlation=[0.3], barycentric=5, columns={"ra": 1.5, "sky": "a"})
    both = concatenate([full, star(error=None)])
    assert both.error_known.tolist() == [True, False] and not both.mask[1].any()
    assert both.correlation.tolist() == [[0.3], [0]] and both.barycentric.tolist() == [[5], [0]]
    assert np.isnan(both.columns["ra"][1]) and both.columns["sky"].tolist() == ["a", ""]


def test_long_integers_with_gaps_become_text_and_keep_their_digits():
    both = concatenate([star(columns={"gaia": 5937083312263887617}), star()])
    assert both.columns["gaia"].tolist() == ["5937083312263887617", ""]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([], "no spectra"),
        ([star(), star(medium=None)], "medium"),
        ([star(wavelength=None), star(4, wavelength=None)], "differ in length"),
    ],
)
def test_parts_that_cannot_be_joined_say_why(parts, message):
    with pytest.raises(FauveError, match=message):
        concatenate(parts)


def test_arms_lie_side_by_side_with_their_own_instruments():
    both = join_arms([star(2, resolution=900, barycentric=4), star(3, 8000, 0.2, resolution=500)])
    assert both.arms == (2, 3) and both.barycentric.tolist() == [[4, 0]]
    assert both.resolution.tolist() == [900, 900, 500, 500, 500]
    assert both.error.tolist() == [0.1, 0.1, 0.2, 0.2, 0.2]


def test_errors_are_known_only_if_they_are_in_every_arm():
    assert join_arms([star(), star(error_known=[False])]).error_known.tolist() == [False]


def test_rows_with_one_id_become_arms_in_order_of_first_appearance():
    rows = [
        star(ids="b", correlation=[0.3]),
        star(ids="a"),
        star(2, 8000, ids="b", correlation=[0.3]),
    ]
    joined = join_by_id(concatenate(rows))
    assert joined.ids.tolist() == ["b", "a"]
    assert np.isfinite(joined.flux).sum(axis=1).tolist() == [5, 3]
    assert joined.arm(1).wavelength[0, 0] == 8000
