import numpy as np
import pytest

import fauve
from tests.projection import toy


@pytest.mark.parametrize("method", ["matisse", "kernel"])
def test_projecting_a_spectrum_on_its_vectors_gives_its_parameters(method):
    spectra = toy.observe(toy.flux(toy.stars(60)), 0.02)
    fitter = fauve.Fitter(toy.grid(), method=method, **toy.PLAIN)
    found, result = fitter.projection_vectors(spectra), fitter.fit(spectra)
    np.testing.assert_allclose(found.wavelength, toy.WAVELENGTH)
    for flux in (spectra.flux, found.flux):
        projected = found.offsets + np.sum(found.vectors * flux[:, None], axis=2)
        # The fit differs where it was moved to an edge, or averaged between two environments.
        assert np.quantile(np.abs(projected - result.values) / toy.STEPS, 0.9) < 1e-3


def test_the_vectors_lie_on_the_lines_at_rest_whatever_the_velocity():
    star = toy.stars(1)
    found = fauve.Fitter(toy.grid()).projection_vectors(toy.observe(toy.flux(star, 120), 0.02))
    depth = np.interp(found.wavelength, toy.WAVELENGTH, 1 - toy.flux(star)[0])
    assert np.mean(found["teff"][0, depth > 0.1] ** 2) > 5 * np.mean(
        found["teff"][0, depth < 0.01] ** 2
    )


def test_the_nearest_model_has_no_vectors():
    fitter = fauve.Fitter(toy.grid(), method="nearest", **toy.PLAIN)
    with pytest.raises(fauve.FauveError, match="only MATISSE and the Epanechnikov kernel"):
        fitter.projection_vectors(toy.observe(toy.flux(toy.stars(1)), 0.02))
