"""A user's own term gets its column, its error and its prior, with no change to the source."""

import numpy as np
import pytest

import fauve
from tests import toys


class Glow(fauve.Term):
    """An emission line at 5050 Angstrom in vacuum, as wide as the instrument makes it."""

    parameters = (fauve.Parameter("glow", "Angstrom", prior=(0.0, 0.5)),)

    def __init__(self, moves):
        self.moves = moves

    def shapes(self, wavelength, sigma):
        return np.exp(-0.5 * ((wavelength - 5050) / sigma) ** 2) / (sigma * (2 * np.pi) ** 0.5)


@pytest.mark.parametrize("method", ["ml", "matisse"])
@pytest.mark.parametrize("moves", [True, False])
def test_a_new_term_gets_its_column_its_error_and_its_prior(rng, moves, method):
    truth = np.c_[toys.stars(rng, 400), rng.uniform(-50, 50, 400), rng.uniform(0, 0.05, 400)]
    centre = 5048.592 * (1 + moves * truth[:, 3:4] / 299_792.458)  # In air.
    line = np.exp(-0.5 * ((toys.WAVELENGTH - centre) / (toys.FWHM / 2.3548)) ** 2) / 0.7451
    flux = toys.star(truth[:, :3], rv=truth[:, 3])
    spectra = toys.observe(rng, flux + truth[:, 4:] * line * (1 if moves else flux.mean()))
    fitter = fauve.Fitter(toys.grid(), method=method, vsini=False, terms=[Glow(moves)])
    result = fitter.fit(spectra)
    assert result.names[-1] == "glow" and result.column_units()["glow_error"] == "Angstrom"
    toys.assert_calibrated(result, truth)
    unseen = fitter.replace(exclude=[(5044, 5054)]).fit(spectra[:3])
    np.testing.assert_allclose(
        [unseen["glow"], unseen["glow_error"]], [[0] * 3, [0.5] * 3], atol=1e-3
    )
    assert fitter.replace(priors={"glow": (1, 1e-4)}).fit(spectra[0])["glow"] == pytest.approx(
        1, abs=1e-3
    )
