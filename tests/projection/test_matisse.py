import numpy as np
import pytest

import fauve
from benchmarks import table1
from fauve import Flag, Matisse
from fauve.projection.matisse import regress
from tests.projection import toy


@pytest.fixture
def environment(rng):
    spectra, parameters = rng.normal(size=(9, 16)) * 0.8 ** np.arange(16), rng.normal(size=(9, 2))
    return spectra, parameters, spectra @ spectra.T


def vectors_by(inversion, spectra, parameters, noise=0.0, iterations=1):
    return regress(spectra[None], parameters[None], np.array([noise]), inversion, iterations)


def test_direct_inversion_is_equations_4_and_7_and_restores_the_training_set(environment):
    spectra, parameters, correlations = environment
    found = vectors_by("direct", spectra, parameters)
    np.testing.assert_allclose(
        found.vectors[0], np.linalg.solve(correlations, parameters).T @ spectra
    )
    np.testing.assert_allclose(found.bias, 0, atol=1e-18)


def test_the_closed_form_equals_landwebers_iteration_of_equation_9(environment):
    spectra, parameters, correlations = environment
    alpha, rate = np.zeros_like(parameters), np.linalg.norm(correlations, 2) ** -2
    for _ in range(50):
        alpha += rate * correlations.T @ (parameters - correlations @ alpha)
    found = vectors_by("landweber", spectra, parameters, iterations=50)
    np.testing.assert_allclose(found.vectors[0], alpha.T @ spectra)


def test_regularisation_adds_the_noise_to_the_diagonal(environment):
    spectra, parameters, correlations = environment
    alpha = np.linalg.solve(correlations + 0.3**2 * np.eye(9), parameters)
    found = vectors_by("regularised", spectra, parameters, noise=0.3)
    np.testing.assert_allclose(found.vectors[0], alpha.T @ spectra)


@pytest.mark.parametrize("snr", [1e3, 1e6])
def test_every_node_is_restored_even_on_edges_and_beside_holes(snr):
    nodes = toy.lattice()
    nodes = nodes[((nodes[:, 0] < 6500) | (nodes[:, 1] > 2)) & (np.arange(len(nodes)) != 200)]
    spectra = fauve.Spectra(toy.flux(nodes), 1 / snr)
    result = fauve.fit(toy.grid_at(nodes), spectra, method="matisse", **toy.PLAIN)
    assert np.abs((result.values - nodes) / toy.STEPS).max() < 0.01


@pytest.mark.parametrize("snr", [10, 30])
def test_matisse_is_nearly_as_accurate_as_maximum_likelihood_and_its_errors_hold(snr):
    truth = toy.stars(2000)
    spectra = toy.observe(toy.flux(truth), 1 / snr)
    result = toy.fit(spectra, "matisse")
    assert (toy.rms(result, truth) < 1.2 * toy.rms(toy.fit(spectra, "ml"), truth)).all()
    np.testing.assert_allclose(toy.coverage(result, truth), 0.69, atol=0.07)


def test_noisy_estimates_do_not_gather_at_the_nodes():
    result = toy.fit(toy.observe(toy.flux(toy.stars(6000)), 0.15), "matisse")
    teff = result["teff"][(result["teff"] > 4600) & (result["teff"] < 6400)]
    from_node = np.abs((teff - 4000 + 150) % 300 - 150) / 300
    assert np.mean(from_node < 0.25) == pytest.approx(0.5, abs=0.035)


def test_local_projections_improve_on_the_global_one_and_regularisation_on_exactness():
    truth = toy.stars(500)
    spectra = toy.observe(toy.flux(truth), 0.02)
    best = toy.rms(toy.fit(spectra, "matisse"), truth)
    for other in (Matisse(local=False), Matisse(inversion="direct")):
        assert (toy.rms(toy.fit(spectra, other), truth) > 1.1 * best).all()


def test_the_errors_of_a_direct_inversion_show_how_it_amplifies_noise():
    truth = toy.stars(1000)
    spectra = toy.observe(toy.flux(truth), 2e-3)
    direct = toy.fit(spectra, Matisse(inversion="direct"))
    np.testing.assert_allclose(toy.coverage(direct, truth), 0.68, atol=0.1)
    assert (direct.errors.mean(axis=0) > 2 * toy.fit(spectra, "matisse").errors.mean(axis=0)).all()


def test_stored_projections_and_the_fit_to_the_pixels_agree():
    spectra = toy.observe(toy.flux(toy.stars(300)), 0.05)
    stored = toy.fit(spectra, "matisse")
    fitted = toy.fit(spectra, "matisse", priors={"teff": (5500, 1e9)})
    clean = (stored.flags | fitted.flags) == 0
    assert (
        np.quantile(np.abs(stored.values - fitted.values)[clean] / stored.errors[clean], 0.95) < 0.1
    )
    assert np.quantile(np.abs(fitted.errors / stored.errors - 1)[clean], 0.95) < 0.05


def test_a_spectrum_unlike_the_models_is_rejected_but_a_noisy_one_is_not():
    clean = toy.flux(toy.stars(100))
    assert toy.fit(toy.observe(clean[:, ::-1], 0.01), "matisse").flagged(Flag.REJECTED).all()
    noisy = toy.fit(toy.observe(clean, 0.3), "matisse")
    assert np.median(noisy.columns["correlation"]) < 0.7
    assert not noisy.flagged(Flag.REJECTED).any()


def test_a_retry_from_the_nearest_model_mends_what_b0_loses():
    """One line that moves is as far from linear as a family of spectra can be."""
    pixels, nodes = np.arange(300.0), np.arange(20.0, 280)
    models = 1 - 0.5 * np.exp(-(((pixels - nodes[:, None]) / 12) ** 2) / 2)
    grid, spectra = fauve.Grid(nodes, models), fauve.Spectra(models, 0.01)
    crude = {"global_inversion": "landweber", "iterations": 1}
    once = fauve.fit(grid, spectra, method=Matisse(**crude, retry=False), **toy.PLAIN)
    lost = np.abs(once.values[:, 0] - nodes) > 10
    assert lost.any() and once.flagged(Flag.REJECTED)[lost].all()
    twice = fauve.fit(grid, spectra, method=Matisse(**crude), **toy.PLAIN)
    np.testing.assert_allclose(twice.values[:, 0], nodes, atol=0.05)


def test_a_parameter_without_effect_is_unconstrained_and_the_others_are_still_found():
    nodes, truth = toy.lattice(), toy.stars(50)
    models = toy.flux(nodes * [1, 0, 1] + [0, 3, 0])
    spectra = toy.observe(toy.flux(truth * [1, 0, 1] + [0, 3, 0]), 0.02)
    grid = fauve.Grid(nodes, models, names=toy.NAMES, **toy.OPTICS)
    for robust in (False, True):
        result = fauve.fit(grid, spectra, method="matisse", **toy.PLAIN | {"robust": robust})
        assert result.flagged(Flag.UNCONSTRAINED).all()
        assert (np.abs(result.values - truth) < 4 * result.errors).all()
        assert result.errors[:, 0].max() < toy.STEPS[0]


@pytest.mark.parametrize(
    "wrong",
    [{"inversion": "qr"}, {"centre": 1}, {"iterations": 0}, {"threshold": 2}, {"megabytes": -1}],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(fauve.FauveError, match=next(iter(wrong))):
        Matisse(**wrong)


def test_the_targets_hold_on_the_reference_grid(data):
    grid, nodes = table1.load_grid()
    ml = fauve.Fitter(grid, **toy.PLAIN)
    matisse, truth = ml.replace(method="matisse"), np.load(data / "spectra" / "truth_3d.npz")
    misses = matisse.fit(fauve.Spectra(nodes, 1e-3)).values - grid.parameters
    assert np.abs(misses / [250, 0.5, 0.5]).max() < 0.01
    clean, points = np.tile(truth["flux"], (20, 1)), np.tile(truth["parameters"], (20, 1))
    for snr in (20, 50, 100):
        noise = np.random.default_rng(snr).standard_normal(clean.shape) / snr
        result = matisse.fit(spectra := fauve.Spectra(clean + noise, 1 / snr))
        np.testing.assert_allclose(toy.coverage(result, points), 0.69, atol=0.07)
        assert (
            snr == 100 or (toy.rms(result, points) < 1.2 * toy.rms(ml.fit(spectra), points)).all()
        )
    kernel = ml.replace(method="kernel").fit(fauve.Spectra(truth["flux"], 1e-3))
    assert (toy.rms(kernel, truth["parameters"]) < [70, 0.15, 0.08]).all()
