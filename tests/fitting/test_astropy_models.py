import numpy as np
import pytest
from astropy import units as u
from astropy.modeling import fitting, models

import fauve

X = np.linspace(0, 10, 80)


def doublet(first=3.0, centre=4.0):
    model = models.Gaussian1D(first, centre, 0.5) + models.Gaussian1D(1, 6.5, 0.5)
    return model + models.Const1D(0.2)


@pytest.mark.parametrize("constraint", ["none", "fixed", "tied", "bounded"])
def test_a_model_is_fitted_as_astropy_fits_it_and_is_left_unchanged(rng, constraint):
    y, model = doublet()(X) + 0.05 * rng.standard_normal(len(X)), doublet(2.5, 4.2)
    model.stddev_1.fixed = constraint == "fixed"
    model.amplitude_1.tied = constraint == "tied" and (lambda m: m.amplitude_0 / 3)
    model.amplitude_0.max = 2.8 if constraint == "bounded" else None
    before = model.parameters.copy()
    ours = fauve.fit_model(model, X, y, error=0.05)
    np.testing.assert_array_equal(model.parameters, before)
    theirs = fitting.TRFLSQFitter()(model, X, y, estimate_jacobian=True)  # Its own ignores ties.
    assert ("amplitude_1" in ours.names) == (constraint != "tied")
    expected = [getattr(theirs, name).value for name in ours.names]
    assert (np.abs(ours.values[0] - expected) <= 0.05 * ours.errors[0] + 1e-6).all()
    assert ours.flagged(fauve.Flag.AT_EDGE)[0] == (constraint == "bounded")


def test_parameters_keep_their_units_whatever_those_of_the_data(rng):
    y = models.Gaussian1D(2, 5, 1)(X) + 0.05 * rng.standard_normal(len(X))
    plain = fauve.fit_model(models.Gaussian1D(1, 4.5, 1.2), X, y, error=0.05)
    model = models.Gaussian1D(1e3 * u.mJy, 45 * u.AA, 12 * u.AA)
    found = fauve.fit_model(model, X * u.nm, y * u.Jy, error=50 * u.mJy)
    assert found.units == {"amplitude": "mJy", "mean": "Angstrom", "stddev": "Angstrom"}
    np.testing.assert_allclose(found.values, plain.values * [1e3, 10, 10], rtol=1e-4)
    np.testing.assert_allclose(found.errors, plain.errors * [1e3, 10, 10], rtol=1e-3)


def test_a_batch_of_images_takes_a_model_of_two_inputs_and_part_of_a_start(rng):
    x = tuple(np.mgrid[:9, :9].astype(float))
    y = models.Planar2D(1, -2, 3)(*x) + 0.1 * rng.standard_normal((200, 9, 9))
    found = fauve.fit_model(models.Planar2D(), x, y, {"intercept": 2}, 0.1)
    assert np.std((found.values - [1, -2, 3]) / found.errors) == pytest.approx(1, abs=0.1)


def test_a_missing_start_and_a_set_of_models_are_refused():
    with pytest.raises(fauve.FauveError, match="no start"):
        fauve.fit_model(lambda x, a: a * x, X, X)
    with pytest.raises(fauve.FauveError, match="one value for each parameter"):
        fauve.fit_model(models.Const1D([1, 2], n_models=2), X, X)
