from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import fauve
from fauve import FauveError
from fauve.cli import main
from tests import toys

WAVELENGTH = np.arange(5005, 5095, 0.25)


def observed(rng, truth, snr=100, wavelength=WAVELENGTH, fwhm=0.7, sky=0.0):
    """Return stars with their own velocities and continua, and those velocities."""
    rv = rng.normal(20, 40, len(truth))
    continua = 1 + np.outer(rng.normal(0, 0.1, len(truth)), np.linspace(-1, 1, len(wavelength)))
    flux = toys.star(truth, wavelength, fwhm, rv) * continua + sky
    spectra = toys.observe(rng, flux, snr, wavelength=wavelength, fwhm=fwhm)
    return replace(spectra, flux=spectra.flux * 1e-17, error=spectra.error * 1e-17), rv


def table(truth, **more):
    return dict(zip(toys.NAMES, truth.T, strict=True)) | more


def inner(rng, n):
    return rng.uniform([4700, 2, -0.6], [6300, 4, 0.1], (n, 3))


def scatter(result, truth):
    return 1.4826 * np.median(np.abs(result.values[:, : truth.shape[1]] - truth), axis=0)


@pytest.fixture(scope="module")
def trained():
    """Trained on stars with gaps, cosmic rays, and missing and wrong labels."""
    rng, steps = np.random.default_rng(3), []
    truth = toys.stars(rng, 200)
    spectra, rv = observed(rng, truth)
    spectra.flux[rng.random(spectra.flux.shape) < 0.03] = np.nan
    spectra.flux[np.arange(200), rng.integers(0, 360, 200)] += 1e-17
    spectra.flux[20:40, 100:160] = np.nan
    truth[10:30, 1], truth[:3, 0] = (
        np.nan,
        11_000 - truth[:3, 0] + 900 * np.sign(5500 - truth[:3, 0]),
    )
    labels = table(truth, rv=rv, snr_g=rng.uniform(50, 150, 200))
    grid = fauve.train(spectra, labels, progress=lambda *step: steps.append(step))
    assert steps == [(done, len(steps) - 1) for done in range(len(steps))]
    return grid


def test_a_trained_grid_is_nearly_as_good_as_the_true_models(trained, rng):
    truth = inner(rng, 400)
    spectra, rv = observed(rng, truth, snr=50)
    result, ideal = fauve.fit(trained, spectra), fauve.fit(toys.grid(), spectra)
    assert trained.names == toys.NAMES
    assert (scatter(result, truth) < 1.3 * scatter(ideal, truth)).all()
    assert np.median(np.abs(result["rv"] - rv)) < 1.3 * np.median(np.abs(ideal["rv"] - rv))
    covered = (np.abs(toys.pulls(result, truth)) < 1).mean(axis=0)
    assert ((covered > 0.6) & (covered < 0.85)).all()
    assert result.clean.mean() > 0.9


def test_wrong_labels_are_named_and_the_accuracy_includes_velocity(trained):
    record = trained.calibration.record
    assert {"0", "1", "2"} <= set(record["wrong_labels"])
    assert len(record["wrong_labels"]) < 6
    assert list(record["accuracy"]) == [*toys.NAMES, "rv"]
    assert record["accuracy"]["rv"]["after"]["scatter"] < 0.5


@pytest.mark.parametrize("method", ["matisse", "kernel", "nearest"])
def test_every_method_works_on_a_trained_grid(trained, rng, method):
    truth = inner(rng, 100)
    result = fauve.fit(trained, observed(rng, truth)[0], method=method)
    assert (scatter(result, truth) < truth.std(axis=0) / 1.5).all()


def test_one_label_is_enough(rng):
    truth = np.column_stack([rng.uniform(4400, 6600, 90), np.full(90, 3), np.zeros(90)])
    spectra, _ = observed(rng, truth)
    grid = fauve.train(spectra[:60], {"teff": truth[:60, 0]})
    ideal = fauve.fit(toys.grid(), spectra[60:], fixed={"logg": 3, "mh": 0})
    assert grid.calibration.record["velocity_zero"] == "the median star"
    assert scatter(fauve.fit(grid, spectra[60:]), truth[60:, :1]) < 2 * scatter(
        ideal, truth[60:, :1]
    )


def test_many_labels_are_each_measured_by_their_own_lines(rng):
    truth, amounts = toys.stars(rng, 400), rng.normal(0, 0.1, (400, 9))
    centres = np.linspace(5010, 5090, 27).reshape(3, 9, 1)
    lines = np.exp(-0.5 * ((WAVELENGTH - centres) / 0.3) ** 2).sum(axis=0)
    flux = toys.star(truth, WAVELENGTH) * (1 - 0.2 * 10**amounts @ lines)
    spectra = toys.observe(rng, flux, 200, wavelength=WAVELENGTH)
    labels = table(truth[:300]) | {f"x{j}_fe": amounts[:300, j] for j in range(9)}
    result = fauve.fit(fauve.train(spectra[:300], labels, rv=False), spectra[300:], rv=False)
    everything = np.hstack([truth, amounts])[300:]
    assert (scatter(result, everything) < 0.15 * everything.std(axis=0)).all()


def test_a_second_instrument_extends_the_range_and_keeps_the_first_scale(rng):
    first, second = inner(rng, 80), toys.stars(rng, 120)
    second[:25] = first[:25]
    coarse = observed(rng, second, wavelength=np.arange(5020, 5105, 0.35), fwhm=1.0)[0]
    shifted = second + [200, -0.3, 0.1] + rng.normal(0, [60, 0.1, 0.05], second.shape)
    spectra, rv = observed(rng, first)
    names = np.arange(120) + 100 * (np.arange(120) >= 25)
    grid = fauve.train(
        [spectra, coarse], [table(first, star=np.arange(80), rv=rv), table(shifted, star=names)]
    )
    truth = inner(rng, 200)
    result = fauve.fit(grid, observed(rng, truth)[0])
    assert grid.wavelength[-1] > 5100
    assert (np.abs(np.median(result.values[:, :3] - truth, axis=0)) < [20, 0.04, 0.015]).all()
    assert grid.calibration.record["n_shared"] == 25
    assert grid.calibration.foreign_floor is not None


def test_what_is_fixed_in_the_observed_frame_is_not_learnt_as_the_stars(rng):
    sky = 0.15 * np.exp(-0.5 * ((WAVELENGTH - rng.uniform(5005, 5095, (25, 1))) / 0.3) ** 2).sum(0)
    spectra, _ = observed(rng, truth := toys.stars(rng, 60), sky=sky)
    grid = fauve.calibrate(toys.grid(), spectra, table(truth))
    learnt = grid.calibration.weights @ grid.calibration.correction
    # Left in, and smeared over the stars' velocities, the lines keep three quarters of their size.
    assert np.median(learnt.std(axis=1)) < 0.25 * sky.std()
    spectra, rv = observed(rng, inner(rng, 200), sky=sky)
    assert np.polyfit(rv, fauve.fit(grid, spectra)["rv"], 1)[0] == pytest.approx(1, abs=0.02)


def test_the_command_writes_a_grid_and_a_report(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spectra, _ = observed(rng, truth := toys.stars(rng, 40))
    fields = "wavelength", "flux", "error", "medium", "fwhm"
    np.savez("stars.npz", ids=np.arange(40), **{name: getattr(spectra, name) for name in fields})
    rows = [f"{i},{t[0]},{t[1]},{t[2]},7" for i, t in enumerate(truth)]
    (tmp_path / "labels.csv").write_text("\n".join(["id,teff,logg,mh,night", *rows]))
    command = "train stars.npz --labels labels.csv -o grid.h5 --report grid.html"
    refused = CliRunner().invoke(main, command)
    assert refused.exit_code == 1
    assert "do not differ in night" in refused.output
    outcome = CliRunner().invoke(main, f"{command} --names teff,logg,mh")
    assert outcome.exit_code == 0, outcome.output
    assert "Cross-validated" in outcome.output
    assert "Cross-validated" in (tmp_path / "grid.html").read_text("utf-8")
    same = fauve.train(spectra, table(truth))
    found, expected = fauve.fit("grid.h5", spectra), fauve.fit(same, spectra)
    assert (np.abs(found.values - expected.values)[:, :4] < 0.05 * expected.errors[:, :4]).all()


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ({"rv": np.arange(12.0)}, {}, "has no labels"),
        ({f"x{j}": np.arange(12.0) for j in range(26)}, {}, "26 labels"),
        ({"teff": np.arange(12.0)}, {"names": ["logg"]}, "no column 'logg'"),
        ({"teff": np.full(12, np.nan)}, {}, "only 0 reference stars"),
        ({"teff": np.arange(12.0)}, {"method": "kernel"}, "no setting 'method'"),
        ([{"teff": np.arange(12.0)}] * 2, {}, "one for each set"),
    ],
)
def test_what_cannot_be_trained_on_is_refused(rng, labels, settings, message):
    with pytest.raises(FauveError, match=message):
        fauve.train(observed(rng, toys.stars(rng, 12))[0], labels, **settings)
