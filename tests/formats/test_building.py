import lzma
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from fauve import FauveError, build_grid, fit, read_grid, read_spectra
from fauve.formats.building.atlases import named_parameters
from fauve.formats.building.labels import Pattern
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

NODES = list(product([5000, 5500, 6000], [4.0, 4.5]))
EVEN = np.arange(4980, 5020, 0.02)


def model(wavelength, teff, logg, fwhm=0.0):
    """One Gaussian line, whose smoothing is known exactly."""
    own = logg / 20
    sigma = np.hypot(own, fwhm / FWHM_PER_SIGMA)
    return 1 - 2500 / teff * own / sigma * np.exp(-0.5 * ((wavelength - 5000) / sigma) ** 2)


def uneven(rng):
    """Dense in the line and sparse outside it, with a repeated point, as model codes write."""
    return np.sort(
        np.r_[4980, 5020, 5000, 5000, rng.uniform(4980, 5020, 20), rng.uniform(4998.5, 5001.5, 900)]
    )


@pytest.fixture
def write(tmp_path):
    def write_models(axis=lambda: EVEN):
        for teff, logg in NODES:
            columns = np.column_stack([wavelength := axis(), model(wavelength, teff, logg)])
            header = f"teff = {teff} K\nlogg = {logg} (cgs)\nmeta = 0"
            np.savetxt(tmp_path / f"t{teff}_g{100 * logg:.0f}.txt", columns, "%.7f", header=header)
        return tmp_path

    return write_models


def check(grid, fwhm, atol=3e-4):
    assert grid.names == ("teff", "logg") and grid.parameters.tolist() == list(map(list, NODES))
    expected = [model(grid.wavelength, *node, fwhm) for node in NODES]
    np.testing.assert_allclose(grid.factors.expand(), expected, atol=atol)


@pytest.mark.lowest
def test_parameters_come_from_names_headers_or_a_table(write):
    folder = write()
    check(build_grid(folder, medium="air"), 0)
    check(build_grid(folder, medium="air", pattern="t{teff}_*", header={"logg": "LOGG"}), 0)
    lines = (f"t{teff}_g{100 * logg:.0f}.txt,{teff},{logg},fine\n" for teff, logg in NODES)
    (table := folder / "nodes.csv").write_text("File,Teff,logg,note\n" + "".join(lines))
    check(build_grid(folder, medium="air", table=table), 0)
    check(build_grid(folder, medium="air", pattern="t{teff}_g{logg/100}"), 0)


def test_models_are_cut_and_smoothed(write):
    grid = build_grid(write(), medium="air", range=(4990, 5010), fwhm=0.9)
    assert grid.fwhm == 0.9 and np.allclose(grid.wavelength, np.arange(4990, 5010, 0.3))
    check(grid, 0.9)
    check(build_grid(write(), medium="air", resolution=5000), 1.0)
    check(build_grid(write(), medium="air", fwhm=1.0, model_fwhm=0.6), 0.8)


def test_models_on_their_own_uneven_wavelengths_are_smoothed_as_well(write, rng):
    check(build_grid(write(lambda: uneven(rng)), medium="air", fwhm=0.9), 0.9, atol=1e-3)
    check(build_grid(write(lambda: uneven(rng)), medium="air"), 0, atol=1e-3)


def test_the_grid_keeps_what_every_model_covers(write):
    starts = iter([0, 100, 0, 0, 0, 0])
    folder = write(lambda: EVEN[next(starts) :])
    assert build_grid(folder, medium="air").wavelength[0] == pytest.approx(4982)
    with pytest.raises(FauveError, match=r"t5000_g450\.txt: this model spans 4982"):
        build_grid(folder, medium="air", range=(4981, 5010))


def test_phoenixs_layout_needs_no_options(tmp_path):
    (folder := tmp_path / "PHOENIX-ACES-AGSS-COND-2011" / "Z-0.0").mkdir(parents=True)
    fits.writeto(axis := tmp_path / "WAVE_PHOENIX-ACES-AGSS-COND-2011.fits", EVEN)
    for teff, logg in NODES:
        header = fits.Header({"PHXTEFF": teff, "PHXLOGG": logg, "PHXM_H": -0.0, "PHXALPHA": 0.0})
        name = f"lte{teff:05}-{logg:.2f}-0.0.PHOENIX-ACES-AGSS-COND-2011-HiRes.fits"
        fits.writeto(folder / name, model(EVEN, teff, logg).astype(np.float32), header)
    for source in (folder, tmp_path):
        check(grid := build_grid(source, fwhm=1), 1)
        assert grid.medium == "vacuum"
    renamed = axis.rename(folder / "axis.fits")
    check(build_grid(folder, wavelengths=renamed, pattern="lte{teff}-{logg}{mh}.PHOENIX*"), 0)


def test_flux_alone_in_text_takes_its_wavelengths_from_another_file(tmp_path):
    np.savetxt(tmp_path / "wave.txt", EVEN / 10)
    for teff, logg in NODES:
        np.savetxt(tmp_path / f"{teff}_{logg}.flx", model(EVEN, teff, logg))
    options = {"wavelengths": tmp_path / "wave.txt", "pattern": "{teff}_{logg}", "medium": "air"}
    check(build_grid(tmp_path, **options), 0)


def test_one_file_may_hold_many_models(tmp_path):
    teff, logg = np.transpose(NODES)
    flux = [model(EVEN, *node) for node in NODES]
    np.savez(tmp_path / "a.npz", wavelength=EVEN, flux=flux, teff=teff, logg=logg, medium="air")
    check(build_grid(tmp_path / "a.npz", fwhm=1), 1)


@pytest.mark.parametrize(
    ("pattern", "name", "values"),
    [
        ("da{teff}_{logg/100}", "da10250_775.dk.dat.txt", [10250, 7.75]),
        ("lte{teff*100}-{logg}{mh}.BT*", "lte058-4.5-0.5.BT-Settl.7", [5800, 4.5, -0.5]),
        ("a{mh/10}t{teff}g{logg/10}k2", "am15t5750g45k2.dat", [-1.5, 5750, 4.5]),
        ("Z{mh}/{teff:4}{logg:2/10}", "models/Z+0.5/575045.fits", [0.5, 5750, 4.5]),
    ],
)
def test_a_pattern_reads_the_numbers_in_a_name(pattern, name, values):
    assert list(Pattern(pattern).match(Path(name)).values()) == values


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"medium": None}, "air or vacuum"),
        ({"pattern": "star{teff}"}, "check the pattern"),
        ({"pattern": "t{teff}_*"}, r"t5000_g450.txt: .*t5000_g400.txt is also at teff=5000"),
        ({"header": {"mass": "M"}}, "no number for M"),
        ({"step": 0.5}, "would skip over lines"),
        ({"fwhm": 0.5, "model_fwhm": 1}, "smoother than"),
        ({"resolution": 1e12}, "would have"),
    ],
)
def test_a_build_that_cannot_be_right_says_why(options, message, write):
    with pytest.raises(FauveError, match=message):
        build_grid(write(), **{"medium": "air"} | options)


def test_the_white_dwarf_folder_gives_the_models_of_the_reference_grid(data):
    reference = read_grid(data / "grids" / "white_dwarf.npz")
    grid = build_grid(
        data / "grids" / "white_dwarf_folder", medium="air", fwhm=2.5, range=(3800, 6900)
    )
    inside = (reference.wavelength > 3800) & (reference.wavelength < 6890)
    for ours, theirs in zip(
        grid.factors.expand(), reference.interpolate(grid.parameters), strict=True
    ):
        ratio = np.interp(reference.wavelength[inside], grid.wavelength, ours) / theirs[inside]
        assert np.std(ratio / np.median(ratio)) < 1e-3


def test_errors_and_notes_on_quality_in_a_table_never_become_axes(write, rng):
    teff, logg = np.transpose(NODES)
    table = {"file": [f"t{t}_g{100 * g:.0f}.txt" for t, g in NODES], "teff": teff, "logg": logg}
    extras = "teff_error", "e_logg", "sigma_teff", "logg_max", "snr", "S/N", "err_feh", "Unnamed: 0"
    table |= {name: rng.uniform(size=6) for name in extras}
    check(build_grid(write(), medium="air", table=table), 0)


@pytest.mark.parametrize(
    ("teff", "message"), [("", r"no teff for t5000_g400\.txt"), ("5 000", "in row 1 of teff")]
)
def test_a_parameter_that_a_table_garbles_is_named(write, teff, message):
    table = {"file": ["t5000_g400.txt", "t5500_g450.txt"], "logg": [4, 4.5]}
    with pytest.raises(FauveError, match=message):
        build_grid(write(), medium="air", table=table | {"teff": [teff, teff or "5500"]})


def fortran(value):
    return f"{value:12.5E}".replace("E", "D")


@pytest.mark.parametrize(("suffix", "opener"), [("7", open), ("7.xz", lzma.open), ("txt", open)])
def test_lyons_files_are_sorted_and_their_logarithms_undone(tmp_path, rng, suffix, opener):
    for teff, logg in NODES:
        wavelength = rng.permutation(EVEN)
        logarithm = np.log10(model(wavelength, teff, logg))
        name = f"lte{teff / 100:05.1f}-{logg}-0.0a+0.0.BT-Settl.spec.{suffix}"
        with opener(tmp_path / name, "wt") as file:
            for at, value in zip(wavelength, logarithm.round(9), strict=True):
                print(
                    f"{at:13.3f}{fortran(value)}{fortran(-1)} 2600 Fe I"[: rng.integers(37, 50)],
                    file=file,
                )
    grid = build_grid(tmp_path)
    assert grid.medium == "vacuum" and grid.parameters.tolist() == list(map(list, NODES))
    expected = [model(EVEN, *node) for node in NODES]
    np.testing.assert_allclose(1e8 * grid.factors.expand(), expected, atol=3e-4)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lte052.5-4.5-0.5a+0.2.BT-Settl.spec.7.xz", [5250, 4.5, -0.5, 0.2]),
        ("lte030+0.5+0.3.BT-Settl.7.bz2", [3000, -0.5, 0.3, 0]),
        ("ckm15_12000.fits", [12000, -1.5]),
        ("lte05000-4.50-0.0.PHOENIX-ACES-AGSS-COND-2011-HiRes.fits", []),
    ],
)
def test_the_names_of_published_libraries_give_their_parameters(name, values):
    assert list(named_parameters(Path(name)).values()) == values


def test_a_cdbs_table_has_a_model_for_each_gravity_that_is_not_zeros(tmp_path):
    for teff in (5000, 5500, 6000):
        columns = {f"g{10 * logg:.0f}": model(EVEN, teff, logg) for logg in (4.0, 4.5)}
        table = fits.table_to_hdu(Table({"WAVELENGTH": EVEN, "g00": 0 * EVEN, **columns}))
        table.header.update(TUNIT1="ANGSTROMS", TEFF=teff, LOG_Z=0.0)
        table.writeto(tmp_path / f"ckp00_{teff}.fits")
    Table({"INDEX": ["5000,0.0,4.0"]}).write(tmp_path / "catalog.fits")
    (tmp_path / "AA_README").write_text("The atlas")
    check(build_grid(tmp_path), 0)
    check(build_grid(tmp_path, pattern="ckp00_{teff}"), 0)


def test_phoenixs_other_layouts_carry_their_own_wavelengths(tmp_path):
    wavelength = 4980 * np.exp(4e-6 * np.arange(2000))
    axis = {"CRVAL1": np.log(4980), "CDELT1": 4e-6, "CRPIX1": 1, "CTYPE1": "AWAV-LOG"}
    for teff, logg in NODES:
        keys, flux = {"PHXTEFF": teff, "PHXLOGG": logg}, model(wavelength, teff, logg)
        fits.writeto(tmp_path / f"medium{teff}{logg}.fits", flux, fits.Header(keys | axis))
        table = fits.table_to_hdu(
            Table({"Wavelength": wavelength / 1e4, "Flux": flux, "BBFlux": flux + 1})
        )
        table.header.update(keys, TUNIT1="micron")
        table.writeto(tmp_path / f"lte{teff / 100:05.1f}-{logg}-0.0a+0.0.BT-Settl.spec.fits.gz")
    for files, medium in (("medium*", "air"), ("lte*", "vacuum")):
        check(grid := build_grid(tmp_path / files), 0)
        assert grid.medium == medium


@pytest.mark.parametrize("library", ["btsettl_models", "kurucz_models"])
def test_a_star_is_found_with_a_published_library(data, library):
    grid = build_grid(data / "hard" / library, model_resolution=11500)
    star = read_spectra(data / "hard" / "btsettl_star.txt", medium="vacuum", resolution=11500)
    result = fit(grid, star)
    assert grid.parameters.shape == (9, 2) and result.flags == 0
    assert (np.abs(result.values[0, :3] - [5300, 3.9, 0]) < 3 * result.errors[0, :3]).all()


def test_intensities_at_several_angles_are_refused_as_such(data):
    with pytest.raises(FauveError, match=r"m5000\.fits: this holds intensities at 3 angles"):
        build_grid(data / "hard" / "intensity_models")
