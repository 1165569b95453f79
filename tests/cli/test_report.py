from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fauve
from fauve.report import plot
from tests import toys
from tests.cli.test_fit import run


def page(name):
    return Path(name).read_text("utf-8")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toys.grid().write("g.h5")
    run("simulate --grid g.h5 -n 2 -o in.fits")


def test_a_report_takes_its_catalogues_name():
    run("fit in.fits --grid g.h5 -o stars.fits --carry true_teff")
    assert "stars.html" in run("report stars.fits").stderr
    assert "Against the truth" in page("stars.html")
    assert "--overwrite" in run("report stars.fits", 1).stderr
    assert "not a catalogue" in run("report in.fits", 1).stderr and not Path("in.html").exists()


def test_the_grid_its_calibration_and_the_command_are_told_and_recorded():
    command = "fit in.fits --grid g.h5 -o stars.vot --method matisse"
    plain = "The grid g.h5 is not calibrated"
    assert plain in run(command).stderr
    meta = fauve.read_catalog("stars.vot").meta
    assert meta["command"] == f"fauve {command}"
    assert meta["grids"][meta["grid"]] == {"name": "g.h5", "description": "", "calibration": None}
    run("report stars.vot")
    assert all(text in page("stars.html") for text in (plain, command, "Recio-Blanco"))


def test_a_calibrated_grid_is_named_with_its_stars_and_its_credits():
    run("simulate -n 2 -o gaia.fits")
    said, grid = run("fit gaia.fits -o stars.fits").stderr, fauve.read_grid("rvs")
    assert f"rvs is calibrated on {grid.calibration.record['n_stars']:,} reference stars" in said
    run("report stars.fits")
    assert "Valdes" in page("stars.html") and "Recio-Blanco" not in page("stars.html")


def test_a_fit_draws_its_first_star_and_keeps_an_older_picture():
    run("fit in.fits --grid g.h5 --plot")
    assert Path("in.png").read_bytes().startswith(b"\x89PNG")
    assert "Fitted" not in run("fit in.fits --grid g.h5 --plot in.png", 1).stderr
    assert "after the inputs" in run("fit --plot in.fits", 2).stderr


@pytest.mark.parametrize("options", ["", "-o stars.parquet", "--join"])
def test_any_star_is_drawn_by_its_id_or_its_file(options, monkeypatch):
    stars, drawn = fauve.read_spectra("in.fits"), []
    fauve.write_spectra("more.h5", replace(stars, flux=2 * stars.flux, ids=["HD 1", "HD 2/b"]))
    monkeypatch.setattr(plot, "spectrum", lambda star, *_, **__: drawn.append(star.flux[0]))
    command = f"fit in.fits more.h5 --grid g.h5 {options} --overwrite --star"
    assert "Drew HD 1 in more.png" in run(f"{command} more.h5").stderr
    assert "Drew 1 in 1.png" in run(f"{command} 1").stderr
    np.testing.assert_array_equal(drawn, [2 * stars.flux[0], stars.flux[1]])
    assert "check --star" in run(f"{command} Vega", 1).stderr


def test_a_validation_is_printed_tabulated_and_drawn():
    said = run("validate --grid g.h5 -n 400 --no-rv --window 5010,5090 -o v.csv --report v.html")
    assert "401 pixels" in said.stdout and "S/N 20 to 50" in said.stdout
    assert fauve.read_table("v.csv")["n"][0] == 400 and page("v.html").count("<figure") == 3
    assert run("validate in.fits --grid g.h5").stdout.startswith("2 spectra with known")
    fauve.write_spectra("bare.fits", fauve.read_spectra("in.fits"))
    assert "--labels" in run("validate bare.fits --grid g.h5", 1).stderr


def test_a_forecast_names_the_snr_for_a_precision():
    said = run("forecast --grid g.h5 --star teff=5000 --precision teff=30 --report f.html").stdout
    snr = fauve.forecast("g.h5", {"teff": 5000}).snr_for("teff", 30)
    assert f"teff ± 30 needs S/N {snr:.0f}." in said and "Information" in page("f.html")
    assert "out of reach" in run("forecast --grid g.h5 --precision teff=0.01").stdout


def test_the_page_of_a_grid_check_names_a_bad_model():
    flux = toys.star(toys.nodes())
    flux[132] *= 1.3
    toys.grid(flux=flux).write("bad.h5")
    run("grid check bad.h5 --report check.html")
    assert "<td>5500</td><td>2.6</td><td>-0.25</td>" in page("check.html")


def test_a_calibration_writes_its_page(rng):
    truth = toys.stars(rng, 15)
    fauve.write_spectra("known.h5", toys.observe(rng, toys.star(truth)))
    np.savetxt("labels.csv", truth, delimiter=",", header="teff,logg,mh", comments="")
    run("calibrate known.h5 --labels labels.csv --grid g.h5 -o better.h5 --report c.html")
    assert "scatter in teff [K]" in page("c.html") and page("c.html").count("<figure") == 2


def test_the_demo_ends_by_naming_a_report_and_overwrites_nothing():
    Path("fauve-demo.html").write_text("mine")
    assert run("demo -n 100").stdout.endswith("fauve-demo-2.html\n")
    assert page("fauve-demo.html") == "mine" and "Typical fits" in page("fauve-demo-2.html")
