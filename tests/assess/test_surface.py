from functools import partial

import numpy as np
import pytest

import fauve
from fauve.assess.surface import chi2_surface
from tests import toys


def ellipse(surface):
    """Return the rise in chi-square that the fit's covariance implies."""
    best = surface.best
    columns = [best.names.index(name) for name in surface.names]
    offsets = np.stack(np.meshgrid(surface.x, surface.y), axis=-1) - best.values[0, columns]
    inverse = np.linalg.inv(best.covariance[0][np.ix_(columns, columns)])
    return np.einsum("...i,ij,...j", offsets, inverse, offsets)


def parabola(x, a, b, c):
    return a + b * x + c * x**2


@pytest.mark.parametrize("settings", [{"error": 0.3}, {}, {"error": 0.3, "fixed": {"b": 2}}])
def test_a_linear_models_surface_is_its_error_ellipse(rng, settings):
    x = np.linspace(0, 2, 30)
    y = parabola(x, 1, 2, 3) + 0.3 * rng.standard_normal(30)
    fit = partial(fauve.fit_model, parabola, x, start=[0, 0, 0], **settings)
    surface = chi2_surface(fit, y, ("c", "a"))
    assert surface.rise == pytest.approx(ellipse(surface), rel=1e-4, abs=1e-4)


def test_a_bright_spectrums_surface_is_close_to_its_error_ellipse(rng):
    star = toys.observe(rng, toys.star([5600, 3.1, -0.2]), snr=300)
    surface = chi2_surface(fauve.Fitter(toys.grid()), star)
    assert surface.names == ("teff", "logg") and "path" in surface.best.arrays
    assert surface.rise == pytest.approx(ellipse(surface), rel=0.1, abs=0.3)


def test_a_surface_keeps_within_the_grid_and_needs_free_parameters(rng):
    star, grid = toys.observe(rng, toys.star([6950, 3, 0])), toys.grid()
    assert chi2_surface(fauve.Fitter(grid), star).x.max() == 7000
    with pytest.raises(fauve.FauveError, match="it has teff, mh, rv"):
        chi2_surface(fauve.Fitter(grid, fixed={"logg": 3}), star, ("teff", "logg"))
