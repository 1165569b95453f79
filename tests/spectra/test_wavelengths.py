import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fauve.spectra.wavelengths import convert_medium


def test_h_alpha_moves_between_air_and_vacuum():
    assert convert_medium(np.array(6562.80), "air", "vacuum") == pytest.approx(6564.61, abs=0.005)


@given(st.floats(900, 3e5))
def test_the_conversions_undo_each_other(wavelength):
    there = convert_medium(np.array(wavelength), "vacuum", "air")
    assert convert_medium(there, "air", "vacuum") == pytest.approx(wavelength, rel=1e-10)
