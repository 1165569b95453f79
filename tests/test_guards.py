"""What would otherwise pass silently into a wrong row."""

from dataclasses import dataclass, replace

import astropy.units as u
import numpy as np
import pytest

import fauve
from fauve import FauveError
from fauve.formats.writing import write_spectra
from fauve.spectra.stacking import concatenate, join_by_id
from tests import toys


@pytest.fixture
def spectra(rng):
    return replace(toys.observe(rng, toys.star(toys.stars(rng, 2))), ids=np.array(["a", "b"]))


def test_a_method_that_cannot_honour_per_star_values_says_so(spectra):
    table = {"id": spectra.ids, toys.grid().names[1]: [3.0, 3.0]}
    with pytest.raises(FauveError, match="cannot honour per_star"):
        fauve.fit(toys.grid(), spectra, method="kernel", per_star=table)


def test_errors_are_taken_in_their_own_unit(rng):
    x = np.arange(20.0)
    y = (2 * x + rng.normal(0, 0.1, 20)) * u.Jy
    fits = [fauve.fit_model(lambda x, a: a * x, x, y, [1], e) for e in (0.1, 100 * u.mJy)]
    assert fits[1].errors == pytest.approx(fits[0].errors)
    with pytest.raises(FauveError, match="errors are in m;"):
        fauve.fit_model(lambda x, a: a * x, x, y, [1], 1 * u.m)


def test_absent_errors_are_neither_written_nor_joined_as_real(spectra, tmp_path):
    mixed = concatenate([spectra, replace(spectra, error=None)])
    with pytest.raises(FauveError, match="have no errors"):
        write_spectra(tmp_path / "mixed.h5", mixed)
    with pytest.raises(FauveError, match="only some of the arms"):
        join_by_id(mixed)


@pytest.mark.parametrize("suffix", [".fits", ".h5", ".parquet", ".npz"])
def test_written_spectra_keep_their_instrument(spectra, tmp_path, suffix):
    write_spectra(path := tmp_path / f"stars{suffix}", replace(spectra, instrument="LAMOST"))
    assert fauve.read_spectra(path).instruments()[0][0].velocity_error == 3


@pytest.mark.parametrize("name", ["veiling", "companion"])
def test_a_label_may_have_the_name_of_a_diagnostic(name):
    raw = fauve.read_grid("rvs-raw")
    described = {key: getattr(raw, key) for key in ("wavelength", "medium", "resolution", "fwhm")}
    grid = fauve.Grid(raw.parameters, raw.factors, names=[*raw.names[:3], name], **described)
    stars = fauve.simulate(raw, 5, snr=300, stars={"teff": 5000, "logg": 3, "mh": 0, "alpha": 0.3})
    assert fauve.fit(grid, stars).to_dict()[name] == pytest.approx(0.3, abs=0.05)


def test_a_term_that_cannot_be_hashed_is_explained(spectra):
    @dataclass
    class Bump(fauve.Term):
        centre: float = 5050

        def shapes(self, *_):
            raise AssertionError

    with pytest.raises(FauveError, match="frozen=True"):
        fauve.fit(toys.grid(), spectra, terms=[Bump()])
