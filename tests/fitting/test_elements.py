"""Single elements, on a toy whose exact spectra are known at any abundances."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from click.testing import CliRunner

import fauve
from fauve.cli import main
from fauve.models.spectrum.elements import ElementProblem, free_elements
from tests import toys

ELEMENTS, STEPS = ("Mg", "Ca", "Ni", "Ce", "Nd"), (-0.25, 0.25)
NAMES = (*toys.NAMES, "alpha")
RATIOS = tuple(f"{element.lower()}_fe" for element in ELEMENTS)
NODES = toys.nodes([[4000, 5000, 6000, 7000], [1, 3, 5], [-1, -0.5, 0, 0.5], [-0.4, 0, 0.3, 0.7]])

# Cerium's lines are too weak to detect in most spectra, and neodymium has none to speak of.
_STRENGTHS = np.array([0.12, 0.1, 0.08, 0.003, 1e-6])
_CENTRES = np.random.default_rng(5).uniform(5005, 5095, (len(ELEMENTS), 4))
_LINES = np.exp(-0.5 * ((toys.WAVELENGTH - _CENTRES[..., None]) / (toys.FWHM / 2.355)) ** 2).sum(1)


def exact(points, offsets=0.0):
    """Return the spectra of (n, 4) labels, with offsets on top of [alpha/Fe]."""
    ratios = offsets + np.outer(points[:, 3], [1, 1, 0, 0, 0])
    strength = 10 ** (0.5 * points[:, [2]]) * (5500 / points[:, [0]]) ** 2
    depths = _STRENGTHS * strength * 10 ** (ratios * [0.5, 0.5, 0.6, 1, 1])
    return toys.star(points[:, :3]) - depths @ _LINES


def differences(**changes):
    moves = np.eye(len(ELEMENTS))[:, None] * np.array(STEPS)[:, None]
    moved = np.array([[exact(NODES, move) for move in pair] for pair in moves])
    return {
        "wavelength": toys.WAVELENGTH,
        "medium": "air",
        "fwhm": toys.FWHM,
        "names": NAMES,
        "parameters": NODES,
        "base": exact(NODES),
        "elements": ELEMENTS,
        "steps": [STEPS] * len(ELEMENTS),
        "difference": np.moveaxis(moved - exact(NODES), 2, 0),
    } | changes


@pytest.fixture(scope="module")
def plain():
    nodes = toys.nodes([*toys.AXES, [-0.4, 0, 0.3, 0.7]])
    return toys.grid(nodes, exact(nodes), names=NAMES)


@pytest.fixture(scope="module")
def grid(plain):
    return fauve.add_responses(plain, differences())


def draw(rng, n, snr=100, spread=0.2, offsets=0.0):
    """Return noisy spectra, and their (n, 4) labels and (n, 5) ratios to iron."""
    points = np.column_stack([toys.stars(rng, n), rng.uniform(0, 0.3, n)])
    offsets = offsets + rng.normal(0, spread, (n, len(ELEMENTS)))
    ratios = offsets + np.outer(points[:, 3], [1, 1, 0, 0, 0])
    return toys.observe(rng, exact(points, offsets), snr), points, ratios


@pytest.mark.parametrize("snr", [50, 100])
def test_errors_cover_the_elements_and_the_atmosphere(grid, rng, snr):
    spectra, points, ratios = draw(rng, 500, snr)
    result = fauve.fit(grid, spectra, elements=True)
    assert result.names == (*NAMES, "rv", "vsini", *RATIOS)
    assert result.units["mg_fe"] == "dex"
    assert result.clean.mean() > 0.97
    for name, truth in zip(NAMES[:3] + RATIOS[:3], [*points.T[:3], *ratios.T[:3]], strict=True):
        pulls = (result[name] - truth) / result[f"{name}_error"]
        assert np.isfinite(pulls).mean() > 0.9
        assert 0.6 < np.mean(np.abs(pulls[np.isfinite(pulls)]) < 1) < 0.8, name


def test_an_element_without_lines_is_blank_and_spoils_nothing(plain, grid, rng):
    spectra = draw(rng, 40)[0]
    result = fauve.fit(grid, spectra, elements=True, bounds={"nd_fe": (0.3, 1)})
    assert set(result["nd_fe_status"]) == {"unmeasured"}
    assert np.isnan([result[f"nd_fe{end}"] for end in ("", "_error", "_limit")]).all()
    fewer = differences(elements=ELEMENTS[:4], steps=[STEPS] * 4)
    fewer["difference"] = fewer["difference"][:, :4]
    without = fauve.fit(fauve.add_responses(plain, fewer), spectra, elements=True)
    np.testing.assert_array_equal(result.flags, without.flags)
    np.testing.assert_allclose(result.errors[:, :9], without.errors[:, :9], rtol=0.02)
    assert (
        np.abs((result.values[:, :9] - without.values[:, :9]) / without.errors[:, :9]).max() < 0.2
    )


@pytest.mark.parametrize(
    ("data", "settings"), [({"correlation": [0.3]}, {}), ({}, {"errors": "sandwich"})]
)
def test_errors_that_are_summed_over_pixels_keep_the_priors_part(grid, rng, data, settings):
    spectra = draw(rng, 20)[0]
    plain = fauve.fit(grid, spectra, elements=True)
    summed = fauve.fit(grid, replace(spectra, **data), elements=True, **settings)
    assert set(summed["nd_fe_status"]) == {"unmeasured"}
    assert np.median(summed["alpha_error"] / plain["alpha_error"]) == pytest.approx(1, abs=0.1)


def test_weak_lines_give_upper_limits_that_hold(grid, rng):
    spectra, _, ratios = draw(rng, 400, spread=0.3)
    result = fauve.fit(grid, spectra, elements=["Ce"])
    limited = result["ce_fe_status"] == "upper limit"
    assert limited.mean() > 0.7
    assert np.isnan(result["ce_fe"][limited]).all()
    assert np.isnan(result["ce_fe_limit"][~limited]).all()
    assert np.mean(ratios[limited, 3] < result["ce_fe_limit"][limited]) > 0.93


def test_an_odd_star_is_measured_and_not_held_back(grid, rng):
    spectra, _, ratios = draw(rng, 60, 150, 0.05, np.array([0, 0, 0, 0.9, 0]))
    result = fauve.fit(grid, spectra, elements="Ce")
    assert np.mean(result["ce_fe_status"] == "measured") > 0.5
    assert np.nanmedian(result["ce_fe"]) > 0.75
    assert np.nanmedian(np.abs(result["ce_fe"] - ratios[:, 3]) / result["ce_fe_error"]) < 1.2


def test_a_list_reports_some_of_the_same_fit(grid, rng):
    spectra = draw(rng, 12)[0]
    whole = fauve.fit(grid, spectra, elements=True)
    some = fauve.fit(grid, spectra[3:], elements=["ni", "mg_fe"], threads=1)
    assert some.names[-2:] == ("ni_fe", "mg_fe")
    assert "ca_fe_status" not in some.columns
    for name in ("teff", "ni_fe", "mg_fe_error", "cov_teff_mg_fe", "mg_fe_status"):
        np.testing.assert_array_equal(some[name], whole[name][3:])


def test_ratios_take_fixed_values_priors_and_bounds(grid, rng):
    spectra, _, ratios = draw(rng, 6, spread=0.05)
    result = fauve.fit(
        grid,
        spectra,
        elements=True,
        fixed={"mg_fe": np.r_[ratios[:5, 0], np.nan]},
        priors={"nd_fe": (0.4, 0.1)},
        bounds={"ni_fe": (None, -0.25)},
        profile=True,
    )
    np.testing.assert_array_equal(result["mg_fe"][:5], ratios[:5, 0])
    assert result["mg_fe_status"].tolist() == ["given"] * 5 + ["measured"]
    assert set(result["nd_fe_status"]) == {"given"}
    np.testing.assert_allclose([result["nd_fe"], 4 * result["nd_fe_error"]], 0.4, rtol=0.15)
    assert set(result["ni_fe_status"]) == {"at edge"}
    assert np.all(
        (result["ca_fe_lower"] < result["ca_fe"]) & (result["ca_fe"] < result["ca_fe_upper"])
    )
    assert np.isnan(result["ce_fe_upper"][np.isnan(result["ce_fe"])]).all()


def test_a_bad_spectrum_measures_nothing_and_the_catalogue_keeps_it_all(grid, rng, tmp_path):
    spectra = draw(rng, 4)[0]
    spectra.flux[1] = np.nan
    result = fauve.fit(grid, spectra, elements=["Mg", "Ce"])
    assert result["mg_fe_status"].tolist() == ["measured", "unmeasured", "measured", "measured"]
    for suffix in ("fits", "csv"):
        result.write(path := tmp_path / f"stars.{suffix}")
        again = fauve.read_catalog(path)
        assert again["ce_fe_status"].tolist() == result["ce_fe_status"].tolist()
        np.testing.assert_allclose(again["ce_fe_limit"], result["ce_fe_limit"], rtol=1e-5)


def test_predictions_follow_the_exact_spectra(grid, rng):
    spectra, points, ratios = draw(rng, 20, spread=0.15)
    star = dict(zip(NAMES + RATIOS, np.hstack([points, ratios]).T, strict=True))
    truth = exact(points, ratios - np.outer(points[:, 3], [1, 1, 0, 0, 0]))
    misses = fauve.Fitter(grid).predict(star, spectra) - truth
    assert np.nanstd(misses) < 0.1 * np.std(truth - exact(points))


def test_the_normal_equations_are_those_of_the_misfit(grid, rng):
    spectra, points, ratios = draw(rng, 2)
    problem = ElementProblem(fauve.Fitter(grid, vsini=False, robust=False).problem(spectra))
    at, rows = np.zeros((2, problem.size)), np.arange(2)
    at[:, :4], at[:, problem.ratios] = points, ratios + 0.1
    problem.place(at)
    problem.anchor(at)
    problem.fit_continuum(rows, at)
    systems = problem.normal_equations(rows, at)
    np.testing.assert_allclose(systems[:, -1, -1], problem.misfit(rows, at), rtol=1e-4)
    for j in [3, *range(problem.n_reported)[problem.ratios]]:
        step = 0.01 * np.eye(problem.size)[j]
        slope = (problem.misfit(rows, at + step) - problem.misfit(rows, at - step)) / 0.02
        np.testing.assert_allclose(-2 * systems[:, -1, j], slope, rtol=0.02, atol=1)


def test_responses_come_from_a_folder_and_stay_in_the_grids_file(plain, grid, rng, tmp_path):
    (folder := tmp_path / "models").mkdir()
    moves = [(0, 0), *((step, 0) for step in STEPS), *((0, step) for step in STEPS)]
    for node, (mg, ni) in product(toys.nodes([[4000, 5500, 7000], [3], [-1, 0.5], [0]]), moves):
        flux = exact(node[None], np.array([mg, 0, ni, 0, 0]))[0]
        name = f"t{node[0]:.0f}_z{node[2]:+.1f}_mg{mg:+.2f}_ni{ni:+.2f}.txt"
        np.savetxt(folder / name, np.column_stack([toys.WAVELENGTH, flux]))
    options = {"pattern": "t{teff}_z{mh}_mg{mg_fe}_ni{ni_fe}.txt", "model_fwhm": toys.FWHM}
    fauve.add_responses(plain, folder, medium="air", **options).write(tmp_path / "grid.h5")
    spectra, _, ratios = draw(rng, 30, 300, np.array([0.15, 0, 0.15, 0, 0]))
    result = fauve.fit(tmp_path / "grid.h5", spectra, elements=True)
    assert result.names[-2:] == ("mg_fe", "ni_fe")
    assert np.median(np.abs(result.values[:, -2:] - ratios[:, [0, 2]])) < 0.02
    (folder / name).unlink()
    with pytest.raises(fauve.FauveError, match=r"models: no model at teff=7000.* only ni_fe"):
        fauve.add_responses(plain, folder, medium="air", **options)


@pytest.mark.parametrize("continuum", ["auto", "scale"])
def test_responses_are_scaled_to_absolute_fluxes(grid, rng, continuum):
    def brightness(points):
        return 1e7 * (points[:, [0]] / 5000) ** 8 * np.linspace(1, 1.05, len(toys.WAVELENGTH))

    nodes = grid.parameters
    absolute = toys.grid(nodes, exact(nodes) * brightness(nodes), names=NAMES)
    spectra, points, ratios = draw(rng, 30, 300)
    spectra = replace(
        spectra, flux=spectra.flux * brightness(points), error=brightness(points) / 300
    )
    result = fauve.fit(
        fauve.add_responses(absolute, grid), spectra, elements=True, continuum=continuum
    )
    assert np.median(np.abs(result["ni_fe"] - ratios[:, 2])) < 0.02


@pytest.fixture(scope="module")
def trained(grid):
    """A grid trained on stars whose nickel follows their iron, and which has theory's responses."""
    rng = np.random.default_rng(3)
    points = np.column_stack([toys.stars(rng, 160), np.zeros(160)])
    offsets = rng.normal(0, 0.1, (160, 5)) + np.outer(0.1 + 0.2 * points[:, 2], [0, 0, 1, 0, 0])
    spectra = toys.observe(rng, exact(points, offsets), 400)
    labels = dict(zip((*toys.NAMES, "ni_fe"), [*points.T[:3], offsets[:, 2]], strict=True))
    learnt = fauve.add_responses(fauve.train(spectra, labels, names=toys.NAMES), grid)
    return fauve.calibrate_elements(learnt, spectra, labels)


def test_a_trained_grid_measures_an_element_by_its_own_lines(trained, rng, tmp_path):
    points = np.column_stack([toys.stars(rng, 80), np.zeros(80)])
    offsets = rng.normal(0, 0.12, (80, 5))
    trained.write(tmp_path / "trained.h5")
    spectra = toys.observe(rng, exact(points, offsets), 300)
    result = fauve.fit(tmp_path / "trained.h5", spectra, elements=True)
    misses = result["ni_fe"] - offsets[:, 2]
    assert abs(np.median(misses)) < 0.02
    assert np.median(np.abs(misses)) < 0.035
    # The vectors have learnt the stars' own spread in nickel, but do not take it away.
    assert np.polyfit(offsets[:, 2], result["ni_fe"], 1)[0] > 0.85
    assert np.median(result["ni_fe_error"]) < 0.07 < 0.1 < np.median(result["mg_fe_error"])
    assert np.all(result["ni_fe_noise_error"] < result["ni_fe_error"])


def test_zero_points_lapse_with_the_calibration_that_they_were_learnt_with(trained):
    assert trained.responses.are_calibrated_for(trained)
    assert not trained.responses.are_calibrated_for(trained.with_calibration(None))


def test_the_bundled_zero_points_are_those_of_the_bundled_calibrations():
    grids = [fauve.read_grid(name) for name in ("rvs", "optical")]
    assert all(grid.responses.are_calibrated_for(grid) for grid in grids), "run build_responses"
    assert set(fauve.Fitter(elements=True).elements) == {e for g in grids for e in free_elements(g)}


def test_both_bundled_grids_give_the_same_columns():
    sun = {"teff": 5772, "logg": 4.44, "mh": 0, "alpha": 0}
    found = [
        fauve.fit("auto", fauve.simulate(name, 1, snr=200, stars=sun), elements=["S", "Na", "Ca"])
        for name in ("rvs", "optical")
    ]
    assert list(found[0].to_dict()) == list(found[1].to_dict())
    assert [np.isfinite(r.values[0, -3:]).tolist() for r in found] == [[1, 0, 1], [0, 1, 1]]


def test_the_commands_attach_responses_and_fit_elements(plain, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain.write("plain.h5")
    np.savez("moved.npz", **differences())
    spectra, _, ratios = draw(rng, 3, 300)
    fauve.write_spectra("stars.npz", [spectra], 3)
    for words in (
        "grid responses plain.h5 moved.npz -o both.h5",
        "fit stars.npz --grid both.h5 -o stars.fits --elements Ni,Nd",
    ):
        assert CliRunner().invoke(main, words).exit_code == 0
    result = fauve.read_catalog("stars.fits")
    np.testing.assert_allclose(result["ni_fe"], ratios[:, 2], atol=0.08)
    assert set(result["nd_fe_status"]) == {"unmeasured"}
    assert "after the inputs" in CliRunner().invoke(main, "fit --elements stars.npz").output


def test_a_forecast_gives_each_elements_precision(grid, rng):
    star = {"teff": 5500, "logg": 3, "mh": 0, "alpha": 0.1}
    spectra = toys.observe(rng, exact(np.tile(list(star.values()), (300, 1))), 60)
    forecast = fauve.forecast(grid, star, snr=60, like=spectra[0], elements=["Ni", "Nd"])
    found = fauve.fit(grid, spectra, elements=True)["ni_fe"].std()
    assert forecast.errors["ni_fe"] == pytest.approx(found, rel=0.15)
    assert np.abs(np.mean(forecast.bands("ni_fe")[0][:2]) - _CENTRES[2]).min() < 1
    assert "nd_fe" not in forecast.errors
    assert "nd_fe" in repr(forecast)
    assert forecast.snr_for("nd_fe", 0.1) == np.inf


def test_the_report_draws_what_was_measured(grid, rng, tmp_path):
    from matplotlib.figure import Figure

    result = fauve.fit(grid, draw(rng, 25)[0], elements=["Mg", "Nd"])
    (axes,) = fauve.plot.abundances(result, ax=Figure())
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("[Fe/H]", "[Mg/Fe]")
    fauve.write_report(result, tmp_path / "stars.html")
    assert "upper limit" in (tmp_path / "stars.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"elements": ["Mg", "Eu"]}, "elements has 'Eu'; give True, or some of Mg, Ca"),
        ({"elements": 3}, "elements has 3"),
        ({"elements": True, "method": "matisse"}, "belongs to maximum likelihood"),
        ({"elements": ["Mg"], "fixed": {"ca_fe": 0}}, "ca_fe"),
    ],
)
def test_bad_settings_are_named(grid, rng, settings, message):
    with pytest.raises(fauve.FauveError, match=message):
        fauve.fit(grid, draw(rng, 1)[0], **settings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": [0.1] * 15}, "steps has shape"),
        ({"base": np.full((len(NODES), 501), np.nan)}, "base is not all finite"),
        ({"elements": ["Mg", "Ca", "Ni", "Ce", "magnesium"]}, "give symbols"),
        ({"names": ["t", "logg", "mh", "alpha"]}, "the responses vary with t"),
        ({"wavelength": toys.WAVELENGTH + 900}, "miss the grid's wavelengths"),
    ],
)
def test_bad_responses_are_named(plain, changes, message):
    with pytest.raises(fauve.FauveError, match=message):
        fauve.add_responses(plain, differences(**changes))


def test_a_grid_without_responses_says_how_to_get_them(plain):
    with pytest.raises(fauve.FauveError, match="fauve grid responses"):
        fauve.Fitter(plain, elements=True)
