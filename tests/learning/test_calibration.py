from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import fauve
from benchmarks import optical, real_stars
from fauve import FauveError, Flag
from fauve.cli import main
from fauve.learning.accuracy import scatter
from tests import toys

GRID = toys.grid(
    fwhm=0.3,
    wavelength=(FINE := np.linspace(5000, 5100, 1201)),
    flux=toys.star(toys.nodes(), FINE, 0.3),
)


def nature(rng, n, snr=150, fwhm=0.7, highest_teff=6000):
    """Stars that differ from the models smoothly, and by a property that the models lack."""
    truth = rng.uniform([4400, 1.8, -0.6], [highest_teff, 4.2, 0.2], (n, 3))
    wavelength, rv = np.arange(5005, 5095, fwhm / 3.2), rng.uniform(-60, 60, n)
    shifted = truth + [250, -0.4, 0.1] + (truth - [5000, 3, 0]) * [0.1, -0.15, 0.1]
    flux = toys.star(shifted, wavelength, fwhm, rv)
    rest = wavelength / (1 + rv[:, None] / 299_792.458)
    extra = np.exp(-0.5 * ((rest[..., None] - [5021, 5047, 5066]) * 2.355 / fwhm) ** 2).sum(axis=2)
    flux -= extra * rng.normal(0.05, 0.02, (n, 1)) / fwhm
    spectra = toys.observe(
        rng, flux * np.linspace(0.9, 1.2, len(wavelength)), snr, wavelength=wavelength, fwhm=fwhm
    )
    return replace(spectra, ids=np.arange(n)), truth


@pytest.fixture(scope="module")
def calibrated():
    """Calibrated on stars with noisy, missing and wrong labels, gaps and cosmic rays."""
    rng = np.random.default_rng(3)
    spectra, truth = nature(rng, 120)
    spectra.flux[rng.random(spectra.flux.shape) < 0.03] = np.nan
    spectra.flux[np.arange(120), rng.integers(0, 400, 120)] += 1
    errors = np.array([15, 0.03, 0.01])
    labels = truth + errors * rng.standard_normal(truth.shape)
    labels[10:20, 1], labels[:3, 0] = np.nan, truth[:3, 0] + 900
    table = dict(zip(toys.NAMES, labels.T, strict=True))
    table |= {f"{name}_error": np.full(120, e) for name, e in zip(toys.NAMES, errors, strict=True)}
    return fauve.calibrate(GRID, spectra, table)


@pytest.mark.parametrize("fwhm", [0.7, 0.35, 1.5])
def test_a_calibration_removes_the_bias_on_any_instrument(calibrated, rng, fwhm):
    spectra, truth = nature(rng, 300, snr=50, fwhm=fwhm)
    before, after = fauve.fit(GRID, spectra), fauve.fit(calibrated, spectra)
    biases = [np.abs(np.median(result.values[:, :3] - truth, axis=0)) for result in (before, after)]
    assert (biases[1] < biases[0] / 5).all()
    covered = (np.abs(toys.pulls(after, truth)) < 1).mean(axis=0)
    assert ((covered > 0.6) & (covered < 0.92)).all()
    assert (after["teff_noise_error"] < after["teff_error"]).all()


@pytest.mark.parametrize("method", ["matisse", "kernel"])
def test_the_projections_use_the_calibration(calibrated, rng, method):
    spectra, truth = nature(rng, 100)
    assert abs(np.median(fauve.fit(calibrated, spectra, method=method)["teff"] - truth[:, 0])) < 50


def test_wrong_labels_are_found_and_accuracy_is_recorded(calibrated):
    record = calibrated.calibration.record
    assert record["wrong_labels"] == ["0", "1", "2"]
    teff = record["accuracy"]["teff"]
    assert teff["after"]["scatter"] < 40 < 200 < teff["before"]["scatter"]


def test_far_from_the_references_errors_widen_and_rows_are_flagged(calibrated, rng):
    spectra, truth = nature(rng, 300, highest_teff=6900)
    result = fauve.fit(calibrated, spectra)
    near, far = truth[:, 0] < 5500, truth[:, 0] > 6700
    assert result.flagged(Flag.OUTSIDE_CALIBRATION)[far].all()
    assert result.flagged(Flag.OUTSIDE_CALIBRATION)[near].mean() < 0.2
    assert np.median(result["teff_error"][far]) > 3 * np.median(result["teff_error"][near])


def test_the_command_stores_the_calibration_in_the_grid_file(rng, tmp_path):
    spectra, truth = nature(rng, 15)
    GRID.write(tmp_path / "plain.h5")
    arrays = {
        name: getattr(spectra, name)
        for name in ("wavelength", "flux", "error", "medium", "fwhm", "ids")
    }
    np.savez(tmp_path / "stars.npz", **arrays)
    rows = [f"{i};{t[0]};{t[1]};{t[2]}" for i, t in enumerate(truth)][::-1]
    (tmp_path / "labels.csv").write_text("\n".join(["id;Teff;logg;mh", *rows, "stranger;5000;3;0"]))
    paths = {
        name: str(tmp_path / name) for name in ("stars.npz", "labels.csv", "plain.h5", "new.h5")
    }
    arguments = ["calibrate", paths["stars.npz"], "--labels", paths["labels.csv"]]
    outcome = CliRunner().invoke(
        main, [*arguments, "--grid", paths["plain.h5"], "-o", paths["new.h5"]]
    )
    assert outcome.exit_code == 0, outcome.output
    assert "stranger" in outcome.output
    same = fauve.calibrate(GRID, spectra, dict(zip(toys.NAMES, truth.T, strict=True)))
    stored = fauve.read_grid(paths["new.h5"])
    assert stored.calibration.record["settings"] == same.calibration.record["settings"]
    found, expected = fauve.fit(stored, spectra), fauve.fit(same, spectra)
    assert (np.abs(found.values - expected.values) < 0.01 * expected.errors).all()
    np.testing.assert_allclose(found.errors, expected.errors, rtol=0.01)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"colour": np.ones(12)}, "labels none of"),
        ({"teff": np.full(5, 5000)}, "5 rows for 12 spectra"),
        ({"teff": np.full(12, 9000)}, "only 0 reference stars"),
    ],
)
def test_unusable_labels_are_refused(rng, labels, message):
    with pytest.raises(FauveError, match=message):
        fauve.calibrate(GRID, nature(rng, 12)[0], labels)


@pytest.fixture(scope="module")
def held_out(data):
    return real_stars.nested_fitter(n_folds=3)


def test_real_stars_are_right_and_their_errors_cover(held_out):
    spectra, table, scored = real_stars.indo_us()
    labels, result = real_stars.columns(table), held_out(spectra)
    scatter, rms, covered, unflagged = real_stars.score(result, labels, scored)
    assert (scatter <= [55, 0.12, 0.05]).all()
    assert (rms <= [100, 0.22, 0.09]).all()
    assert unflagged >= 0.85
    noisy = [
        real_stars.score(held_out(real_stars.degraded(spectra, snr)), labels, scored)[2]
        for snr in (20, 50)
    ]
    assert 0.6 <= np.min([covered, *noisy]) <= np.max([covered, *noisy]) <= 0.78
    assert np.mean(result.flags[(labels[:, 0] > 8500) | (labels[:, 0] < 3500)] != 0) >= 0.95


def test_alpha_still_responds_to_the_data(held_out):
    assert real_stars.alpha_response(held_out) >= 0.14


def test_thirty_reference_stars_are_enough(data):
    assert (real_stars.with_few_references(30, 3) <= [100, 0.28, 0.09]).all()


def test_gaia_stars_agree_with_their_labels(data):
    _, result, labels, _ = real_stars.other_instrument("gaia_rvs")
    assert np.abs(toys.pulls(result, labels)).max() < 2.5
    kepler_93 = result["id"] == "2052747119115620352"
    assert abs(result["teff"] - labels[:, 0])[kepler_93] < 150


def test_lamost_stars_agree_with_their_labels(data):
    _, result, labels, errors, bright = real_stars.lamost()
    assert bright.sum() == 25
    assert (real_stars.score(result, labels, bright)[0] <= [260, 0.5, 0.24]).all()
    pulls = (result.values[:, :3] - labels) / np.hypot(result.errors[:, :3], errors)
    assert (np.mean(np.abs(pulls) < 1, axis=0) >= 0.6).all()
    # Forty pulls of unit variance pass this rms once in a hundred times.
    assert (np.sqrt(np.mean(pulls**2, axis=0)) < 1.26).all()


def test_errors_cover_real_stars_that_are_given_lamosts_faults(held_out, rng):
    spectra, table, scored = real_stars.indo_us()
    result = held_out(real_stars.as_lamost_sees_them(spectra, rng))
    covered = real_stars.score(result, real_stars.columns(table), scored)[2]
    assert 0.6 <= covered.min() <= covered.max() <= 0.85


def test_the_optical_grid_gives_lamosts_labels(data):
    spectra, table = optical.stars("lamost_dr10")
    rows = np.flatnonzero(table["teff"] < 7000)[::2]
    result = fauve.fit("auto", spectra[rows])
    misses = result.values[:, :3] - real_stars.columns(table)[rows]
    assert (scatter(misses[table["snr_g"][rows] > 30]) <= [60, 0.09, 0.06]).all()
    covered = np.mean(np.abs(misses) < np.hypot(result.errors[:, :3], optical.LABEL_ERRORS), axis=0)
    assert 0.6 <= covered.min() <= covered.max() <= 0.85


def test_a_star_from_uves_has_its_well_known_parameters(data):
    """Mu Arae is a metal-rich star like the Sun, near 5800 K, 4.25 and +0.3."""
    result = fauve.fit("auto", data / "formats" / "eso_phase3")
    assert (np.abs(result.values[0, :3] - [5800, 4.25, 0.3]) < [150, 0.2, 0.1]).all()
