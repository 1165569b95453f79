"""`fauve inspect`, and what `fauve fit` says of the files that it read."""

import numpy as np
import pytest
from astropy.io import fits
from click.testing import CliRunner

from fauve import fit, read_catalog, read_spectra
from fauve.cli import main

GRID = "grids/rvs_3d.npz"


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def facts(*words):
    lines = run("inspect", *words).output.splitlines()[1:]
    return {line[:15].strip(): line[15:] for line in lines}


def test_inspect_says_what_is_read_and_from_where(tmp_path):
    keys = {"CRVAL1": 5000.0, "CDELT1": 1.0, "CRPIX1": 1, "CTYPE1": "AWAV", "OBJECT": "Vega"}
    primary = fits.PrimaryHDU(np.full(11, 5.0), fits.Header(keys | {"SPEC_RES": 900}))
    fits.HDUList([primary, fits.ImageHDU(np.full(11, 4.0))]).writeto(path := tmp_path / "a.fits")
    found = facts(path)
    assert (found["id"], found["medium"], found["resolution"]) == ("Vega", "air", "R = 900")
    assert (found["range"], found["passed over"]) == ("5000.0 to 5010.0 Angstrom", "hdu1")
    assert found["errors"].startswith("none")
    found = facts(path, "--column", "ivar=hdu1")
    assert found["errors"] == "median S/N 10.0 (from hdu1, as ivar)"
    assert found["passed over"] == "nothing"


# Each holds one star of 5300 K at rest. The medium is given only where the file leaves it open.
@pytest.mark.parametrize(
    ("name", "medium", "n_arms", "has_errors"),
    [
        ("bess.fits", None, 1, False),
        ("espresso_s2d.fits", None, 2, True),
        ("gaia_eso.fits", None, 1, True),
        ("harps_s1d.fits", None, 1, False),
        ("hires.fits", "air", 2, True),
        ("ispec_zero_errors.txt", "air", 1, False),
        ("libre_esprit.s", None, 1, True),
        ("mike_bands.fits", None, 2, True),
        ("multispec_bands.fits", "air", 2, False),
        ("negative_wavelength.txt", "air", 1, True),
        ("orders_as_images.fits", "air", 2, False),
        ("orders_as_rows.fits", "air", 2, True),
        ("phase3_vacuum.fits", "vacuum", 1, True),
        ("popler_rows.fits", "air", 1, True),
        ("pypeit_coadd.fits", None, 1, True),
        ("pypeit_spec1d.fits", None, 1, True),
        ("spextool.fits", "air", 1, True),
        ("third_column_is_flux.txt", "air", 1, False),
        ("unnamed_errors.fits", "air", 1, False),
    ],
)
def test_each_hard_file_gives_its_one_star(name, medium, n_arms, has_errors, data):
    path, columns = data / "hard" / name, {}
    if (looked := run("inspect", path)).exit_code:
        columns = dict(word.strip().split("=") for word in looked.output.split("--column")[1:])
    assert (read_spectra(path, columns=columns).medium is None) == (medium is not None)
    star = read_spectra(path, columns=columns, medium=medium, resolution=11500)
    assert (len(star), len(star.arms), star.error is not None) == (1, n_arms, has_errors)
    result = fit(data / GRID, star)
    assert abs(result["teff"][0] - 5300) < 150 and abs(result["rv"][0]) < 1


@pytest.mark.parametrize(
    ("name", "fact", "expected"),
    [
        ("weave_l1.fits", "id", "WVE_1, WVE_2, WVE_3"),
        ("weave_l1.fits", "errors", "from red_ivar"),
        ("mwm_star.fits", "id", "103020000"),
        ("mwm_star.fits", "mask", "11.7%"),
        ("mwm_visit.fits", "range", "8462.3 to 8689.8"),
        ("nan_errors.fits", "errors", "none"),
        ("orders_as_tables.fits", "arms", "2, with 1,000"),
        ("pandas_arrays.csv", "arms", "2,401 pixels"),
        ("uves_dopcor.fits", "frame", "not corrected again"),
        ("uves_says_vacuum.fits", "medium", "vacuum"),
        ("apvisit_dr17.fits", "frame", "+24.08"),
        ("bess.fits", "resolution", "11,500"),
    ],
)
def test_the_facts_in_hard_files_are_read(name, fact, expected, data):
    assert expected in facts(data / "hard" / name)[fact]


def test_the_summary_names_absent_errors_a_mask_that_leaves_nothing_and_rest(data, tmp_path):
    (tmp_path / "in").mkdir()
    wavelength, flux, _ = np.loadtxt(data / "hard" / "wider_than_stated.txt").T
    rows = np.column_stack([wavelength, flux, np.ones(961)])
    for name, more in (("mask", ""), ("sigma2", "specsys: source\n")):
        header = f"medium: air\nresolution: 11500\n{more}wave flux {name}"
        np.savetxt(tmp_path / "in" / f"{name}.txt", rows, header=header)
    said = run("fit", tmp_path / "in", "--grid", data / GRID, "-o", tmp_path / "a.fits").output
    assert "1 spectrum had a mask that rejects every pixel" in said and "good=mask" in said
    assert "had no errors" in said and "passed over: sigma2" in said
    assert "1 spectrum came already at rest" in said
    assert (read_catalog(tmp_path / "a.fits")["rv_is_residual"] == 1).tolist() == [False, True]
