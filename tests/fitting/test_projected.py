"""What the projection methods promise together: real spectra in, the usual `Result` out."""

import pickle

import numpy as np
import pytest

import fauve
from fauve import Flag, Kernel, Matisse
from fauve.spectra.stacking import join_arms
from tests.projection import toy

METHODS = ["matisse", "kernel", "nearest"]
DEFAULTS = {"continuum": "auto", "rv": True, "robust": True}


def assert_honest(result, truth, method):
    """The nearest model is off by just its stated error, so it covers little over half."""
    low = 0.45 if method == "nearest" else 0.58
    coverage = toy.coverage(result, truth)
    assert ((coverage > low) & (coverage < 0.79)).all(), coverage
    pulls = (result.values[:, : truth.shape[1]] - truth) / result.errors[:, : truth.shape[1]]
    assert np.mean(np.abs(pulls) > 5) < 0.005


@pytest.mark.parametrize("method", METHODS)
def test_masks_and_uneven_errors_are_weighed(method):
    truth = toy.stars(600)
    spectra = toy.observe(toy.flux(truth), 0.06 * np.exp(np.sin(np.arange(400) / 25)))
    spectra.flux[:, 100:140] = np.nan
    result = toy.fit(spectra, method)
    assert_honest(result, truth, method)
    ignorant = toy.fit(fauve.Spectra(np.nan_to_num(spectra.flux, nan=0.8), 0.08), method)
    assert np.mean(toy.rms(result, truth) / toy.rms(ignorant, truth)) < 0.8


@pytest.mark.parametrize("method", [*METHODS, Matisse(centre="mean")])
def test_a_velocity_a_continuum_and_cosmic_rays_are_dealt_with(method, rng):
    truth = np.column_stack([toy.stars(400), rng.uniform(-150, 150, 400)])
    continuum = 3e-15 * np.linspace(0.7, 1.3, 400)
    spectra = toy.observe(toy.flux(truth[:, :3], truth[:, 3]) * continuum, 0.05 * continuum)
    spectra.flux[np.arange(400), rng.integers(20, 380, 400)] += 2.5 * continuum.mean()
    result = toy.fit(spectra, method, **DEFAULTS)
    assert result.names[:4] == (*toy.NAMES, "rv")
    assert_honest(result, truth, method)
    assert np.median(result.columns["n_rejected"]) == 1
    assert np.median(result.chi2 / result.dof) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_noise_that_is_unstated_or_correlated_is_allowed_for(method, rng):
    truth, white = toy.stars(500), rng.normal(0, 0.06, (500, 401))
    unstated = fauve.Spectra(toy.flux(truth) + white[:, 1:], **toy.OPTICS)
    assert_honest(toy.fit(unstated, method), truth, method)
    noisy = toy.flux(truth) + (white[:, 1:] + white[:, :-1]) / 2**0.5
    correlated = fauve.Spectra(noisy, 0.06, correlation=[0.5], **toy.OPTICS)
    assert_honest(toy.fit(correlated, method), truth, method)


@pytest.mark.parametrize("method", METHODS)
def test_arms_share_the_parameters_and_have_their_own_continua(method):
    truth = toy.stars(400)
    whole = toy.observe(toy.flux(truth), 0.06)
    arms = [
        fauve.Spectra(
            gain * whole.flux[:, cut],
            gain * 0.06,
            **toy.OPTICS | {"wavelength": toy.WAVELENGTH[cut]},
        )
        for gain, cut in ((1, slice(200)), (70, slice(200, None)))
    ]
    result = toy.fit(join_arms(arms), method, continuum=1)
    assert_honest(result, truth, method)
    assert (toy.rms(result, truth) < toy.rms(toy.fit(arms[0], method, continuum=1), truth)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("settings", [{}, DEFAULTS], ids=["plain", "defaults"])
def test_a_star_does_not_depend_on_its_neighbours_the_threads_or_the_cache(method, settings):
    spectra = toy.observe(toy.flux(toy.stars(45)), np.geomspace(0.005, 0.2, 45)[:, None])
    spectra.flux[::4, 50:70], spectra.flux[7], spectra.flux[9, 2:] = np.nan, np.nan, np.nan
    together = toy.fit(spectra, method, **settings)
    assert together.flagged(Flag.TOO_FEW_PIXELS).nonzero()[0].tolist() == [7, 9]
    forgetful = Matisse(megabytes=1) if method == "matisse" else method
    fresh = fauve.Fitter(toy.grid(), method=forgetful, **toy.PLAIN | settings | {"threads": 3})
    for rows in (slice(None, None, -1), slice(5, 6), slice(12, 31)):
        apart = fresh.fit(spectra[rows])
        np.testing.assert_array_equal(apart.values, together.values[rows])
        np.testing.assert_array_equal(apart.covariance, together.covariance[rows])


def test_matisse_honours_fixed_values_bounds_and_priors():
    truth = toy.stars(400)
    spectra = toy.observe(toy.flux(truth), 0.08)
    fixed = toy.fit(spectra, "matisse", fixed={"logg": truth[:, 1]})
    np.testing.assert_array_equal(fixed["logg"], truth[:, 1])
    assert not fixed.errors[:, 1].any()
    bounded = toy.fit(spectra, "matisse", bounds={"teff": (5000, 6000)})
    assert ((bounded["teff"] >= 5000) & (bounded["teff"] <= 6000)).all()
    assert bounded.flagged(Flag.AT_EDGE)[truth[:, 0] > 6500].all()
    known = truth[:, 0] + np.random.default_rng(1).normal(0, 20, 400)
    informed = toy.fit(spectra, "matisse", priors={"teff": (known, 20)})
    assert informed.errors[:, 0].max() < 20.5
    assert_honest(informed, truth, "matisse")


def test_matisse_fits_rotation():
    truth = dict(zip(toy.NAMES, toy.stars(200).T, strict=True)) | {"vsini": np.full(200, 60.0)}
    like = toy.observe(toy.flux(toy.stars(1)), 0.01)
    spun = fauve.Fitter(toy.grid(), vsini=True, **toy.PLAIN).predict(truth, like)
    result = toy.fit(toy.observe(spun, 0.03), "matisse", vsini=True)
    assert_honest(result, np.column_stack(list(truth.values())), "matisse")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "kernel", "fixed": {"logg": 4}}, "cannot honour fixed for logg"),
        ({"method": "nearest", "bounds": {"mh": (0, 1)}}, "cannot honour bounds for mh"),
        ({"method": Matisse(inversion="direct"), "priors": {"mh": (0, 1)}}, "cannot honour priors"),
        ({"method": "kernel", "vsini": True}, "cannot fit vsini"),
        ({"method": "matisse", "profile": True}, "belongs to maximum likelihood"),
        ({"method": "kernel", "start": "nearest"}, "takes no first guess"),
        ({"method": "picasso"}, "use one of ml, matisse, kernel, nearest"),
        ({"start": 5}, "use one of seeds, matisse, kernel, nearest"),
    ],
)
def test_what_a_method_cannot_do_is_refused_at_once(settings, message):
    with pytest.raises(fauve.FauveError, match=message):
        fauve.Fitter(toy.grid(), **settings)


@pytest.mark.parametrize("method", ["ml", "matisse"])
@pytest.mark.parametrize(
    "start", ["seeds", "nearest", Kernel(shape="tricube"), ["matisse", "seeds"]]
)
def test_every_first_guess_leads_to_the_same_place(method, start):
    spectra = toy.observe(toy.flux(toy.stars(100)), 0.03)
    usual, other = toy.fit(spectra, method), toy.fit(spectra, method, start=start)
    assert np.quantile(np.abs(other.values - usual.values) / usual.errors, 0.8) < 0.1


def test_a_rough_grid_is_started_from_the_projections_too(data):
    grid = fauve.read_grid(data / "grids" / "brown_dwarf.npz")
    clean = grid.interpolate(np.random.default_rng(0).uniform(*grid.bounds, (200, 4)))
    spectra = fauve.Spectra(clean, clean.mean(axis=1, keepdims=True) / 30 * np.ones(clean.shape))
    fitter = fauve.Fitter(grid, **toy.PLAIN)
    usual, seeds = (
        np.mean(f.fit(spectra).chi2 > 25) for f in (fitter, fitter.replace(start="seeds"))
    )
    assert usual < 0.03 < seeds


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "axes", [([5000, 6000], [3], [0]), (toy.AXES[0] ** 2 / 7000, [2, 3, 4], [-1])]
)
def test_short_uneven_and_constant_axes_work(method, axes):
    grid = toy.grid_at(toy.lattice(axes))
    for robust in (False, True):
        settings = toy.PLAIN | {"robust": robust, "method": method}
        result = fauve.fit(grid, fauve.Spectra(toy.flux(grid.parameters), 0.01), **settings)
        assert (np.abs(result.values - grid.parameters) <= 2 * result.errors + 1e-6).all()
        assert not result.errors[:, 2].any()


def test_settings_are_recorded_and_can_be_sent_to_other_processes():
    fitter = fauve.Fitter(toy.grid(), method=Kernel(shape="gaussian"), **toy.PLAIN)
    spectra = toy.observe(toy.flux(toy.stars(3)), 0.03)
    result = fitter.fit(spectra)
    assert (
        result.meta["settings"]["method"]
        == "Kernel(shape='gaussian', threshold=None, iterations=None)"
    )
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitter)).fit(spectra).values, result.values
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_calibrations_nuisance_vectors_are_marginalised_over(method):
    """These stars stray from the models just as the reference stars do."""
    fitter = fauve.Fitter("rvs", method=method, rv=False, robust=False, threads=1)
    calibration, rng = fitter.grid.calibration, np.random.default_rng(0)
    optics = {"wavelength": calibration.wavelength, "medium": fitter.grid.medium, "fwhm": 1.35}
    truth = rng.uniform([4800, 2.5, -0.6, 0], [6000, 4.5, 0.1, 0.2], (150, 4))
    clean = fitter.predict(truth, fauve.Spectra(np.ones(len(calibration.wavelength)), **optics))
    strays = rng.standard_normal((150, len(calibration.nuisance))) @ calibration.nuisance
    spectra = fauve.Spectra(clean + strays + rng.normal(0, 2e-3, clean.shape), 2e-3, **optics)
    result = fitter.fit(spectra)
    assert np.median(result.chi2 / result.dof) < 1.2
    assert (toy.coverage(result, truth)[:3] > 0.6).all()
    assert toy.rms(result, truth)[0] < {"matisse": 50, "kernel": 100, "nearest": 150}[method]
