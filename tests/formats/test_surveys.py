import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from fauve import fit, read_spectra
from fauve.formats import ReadOptions, iter_spectra, layouts
from fauve.formats.layouts.layout import Layout
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, SPEED_OF_LIGHT, convert_medium

H_ALPHA, H_BETA, CA_II, BRACKETT_11, MG_I = 6564.61, 4862.69, 8544.44, 16811.11, 15753.19


def line_velocity(spectra, line, reach):
    """Return the km/s of the middle of the strongest feature near a vacuum wavelength."""
    wavelength = convert_medium(spectra.wavelength.ravel(), spectra.medium, "vacuum")
    velocity = (wavelength / line - 1) * SPEED_OF_LIGHT
    masked = np.ravel(False if spectra.mask is None else spectra.mask)
    near = np.flatnonzero((abs(velocity) < reach) & np.isfinite(spectra.flux[0]) & ~masked)
    order = near[np.argsort(velocity[near])]
    steps = np.linspace(-reach, reach, 2001)
    flux = np.interp(steps, velocity[order], spectra.flux[0, order])
    trend = np.interp(steps, [-reach, reach], [np.median(flux[:300]), np.median(flux[-300:])])
    depth = abs(np.convolve(flux - trend, np.hanning(101), "same"))
    return np.average(steps, weights=np.maximum(depth - depth.max() / 2, 0))


# Velocities are from the headers or the literature, or else 0. A wrong medium is 83 km/s.
@pytest.mark.parametrize(
    ("name", "line", "velocity", "reach", "tolerance", "options"),
    [
        ("apogee/apStar*", MG_I, 0, 70, 3, {}),
        ("apogee/aspcapStar*", MG_I, 0, 70, 3, {}),
        ("apogee/apVisit*", BRACKETT_11, -44.4, 600, 25, {}),
        ("ascii/*", H_ALPHA, 0, 300, 10, {}),
        ("eso_phase3/*", H_ALPHA, -9.4 - 11.6, 200, 3, {}),
        ("galah_dr3/*", H_BETA, 7.9, 60, 5, {}),
        ("galah_dr4/*", H_BETA, -21.4, 80, 5, {}),
        ("iraf/AAO.fits", H_ALPHA, 13, 500, 25, {"medium": "air"}),
        ("iraf/UVES.fits", H_BETA, 4.4 + 27.5, 400, 15, {}),
        ("lamost_dr10/*", H_ALPHA, -16.8, 400, 30, {}),
        ("lamost_lrs_gz/*", H_ALPHA, -51.5, 1000, 30, {}),
        ("lamost_mrs/*", H_ALPHA, 0, 500, 40, {}),
        ("matisse_v4/*", CA_II, 0, 400, 10, {}),
        ("sdss/*", H_ALPHA, -30.4, 1000, 30, {}),
        ("../spectra/gaia_rvs", CA_II, 0, 400, 10, {}),
        ("../spectra/white_dwarfs/1237656*", H_BETA, 30, 6000, 150, {"medium": "vacuum"}),
    ],
)
def test_a_known_line_lies_where_it_should(data, name, line, velocity, reach, tolerance, options):
    for star in read_spectra(data / "formats" / name, **options):
        assert line_velocity(star, line, reach) == pytest.approx(velocity, abs=tolerance)


def test_lamost_stars_have_their_lines_at_their_catalogued_redshifts(data):
    stars = read_spectra(data / "spectra" / "lamost", carry="z")
    misses = (
        fit(data / "grids" / "optical_rough.npz", stars)["rv"] - SPEED_OF_LIGHT * stars.columns["z"]
    )
    assert len(misses) == 40 and abs(np.median(misses)) < 5


def test_every_sample_is_read(data):
    others = ("*_labels.csv", "fitting.dat", "gaia_datalink_xp/*")
    paths = [p for top in ("formats", "spectra") for p in (data / top).rglob("*") if p.is_file()]
    for path in (path for path in paths if not any(map(path.match, others))):
        spectra = read_spectra(path)
        assert np.isfinite(spectra.flux).mean() > 0.5, path
        assert 3000 < np.nanmin(spectra.wavelength) < np.nanmax(spectra.wavelength) < 26_000, path


@pytest.mark.parametrize(
    ("name", "first_id", "medium", "power", "n_arms", "snr"),
    [
        ("apogee/apStar*", "2M17334253-1654573", "vacuum", 22500, 1, 186),
        ("apogee/apVisit*", "2M01183798+8403419", "vacuum", 22500, 3, 45),
        ("eso_phase3/*", "HD160691", "air", 107200, 1, None),
        ("galah_dr3/*", "170509003701037", "air", 28000, 1, 76),
        ("galah_dr4/*", "210115002201239", "air", 29100, 1, 759),
        ("lamost_dr10/*", "3703110", "vacuum", 1800, 1, None),
        ("lamost_mrs/*", "744812076", "vacuum", 7500, 2, 35),
    ],
)
def test_a_survey_states_its_instrument_and_errors(
    data, name, first_id, medium, power, n_arms, snr
):
    star = read_spectra(data / "formats" / name)
    assert (star.ids[0], star.medium, len(star.arms)) == (first_id, medium, n_arms)
    assert 1 / FWHM_PER_SIGMA / np.median(star.line_width()) == pytest.approx(power, rel=0.02)
    with np.errstate(invalid="ignore"):
        ratio = star.flux / star.error
    if snr is None:  # These headers do not give the median, so it is taken from the table.
        table = Table.read(star.columns["file"][0], mask_invalid=False, unit_parse_strict="silent")
        weight = (
            table["IVAR"] ** 0.5 if "IVAR" in table.colnames else 1 / np.maximum(table["ERR"], 1e-9)
        )
        snr = np.median(np.asarray(table["FLUX"]) * np.asarray(weight))
    assert np.nanmedian(ratio) == pytest.approx(snr, rel=0.3)


def test_sdss_gives_the_fibres_position_and_its_own_resolution(data):
    star = read_spectra(data / "formats" / "sdss", carry=["CLASS", "plateid"])
    assert star.ids.tolist() == ["3586-55181-0500"] and star.columns["ra"][0] == pytest.approx(
        6.7137, abs=1e-4
    )
    assert star.resolution.shape == star.flux.shape and (star.resolution > 1000).all()
    assert (star.columns["CLASS"][0], star.columns["plateid"][0]) == ("STAR", 3586)


def test_harmless_mask_bits_are_kept_unless_the_user_chooses_them(data):
    path = next((data / "formats" / "apogee").glob("apStar*"))
    bits = fits.getdata(path, 3)[0]
    persistent = bits == 1 << 11
    assert persistent.sum() > 100
    assert (
        not read_spectra(path).mask[persistent].any()
        and read_spectra(path).mask[bits & 1 > 0].all()
    )
    assert read_spectra(path, mask_bits=1 << 11).mask[persistent].all()
    assert not read_spectra(path, mask_bits=0).mask.any()


def test_only_topocentric_spectra_get_a_barycentric_correction(data):
    expected = {"apogee/apVisit*": 11.298, "eso_phase3": 11.654, "eso_xshooter_pipeline": 13.527}
    for name, velocity in expected.items():
        np.testing.assert_allclose(
            read_spectra(data / "formats" / name).barycentric, velocity, atol=0.03
        )
    for name in ("apogee/apStar*", "sdss", "lamost_dr10", "galah_dr3", "desi"):
        assert read_spectra(data / "formats" / name).barycentric is None
    assert not read_spectra(data / "formats" / "eso_phase3", barycentric=0).barycentric.any()


def test_desis_resolution_matrices_become_widths(tmp_path):
    sigma = np.array([0.7, 1.1, 0.9])
    diagonals = np.exp(-0.5 * (np.arange(-5, 6)[:, None] / sigma[:, None, None]) ** 2) * np.ones(20)
    hdus = [fits.PrimaryHDU(), fits.BinTableHDU(Table({"TARGETID": [5, 6, 7]}), name="FIBERMAP")]
    for arm, start in (("B", 4000), ("R", 6000)):
        images = {"WAVELENGTH": start + 0.8 * np.arange(20), "RESOLUTION": diagonals}
        images |= {"FLUX": np.ones((3, 20)), "IVAR": np.full((3, 20), 4.0)}
        images["MASK"] = np.eye(3, 20, dtype=np.uint32) << 31
        hdus += [fits.ImageHDU(image, name=f"{arm}_{kind}") for kind, image in images.items()]
    fits.HDUList(hdus).writeto(tmp_path / "coadd.fits")
    (spectra,) = iter_spectra(tmp_path / "coadd.fits", ReadOptions(), start=1)
    assert spectra.ids.tolist() == ["6", "7"] and spectra.arms == (20, 20)
    assert np.flatnonzero(spectra.mask[0]).tolist() == [1, 21] and (spectra.error == 0.5).all()
    np.testing.assert_allclose(spectra.fwhm[:, 7], FWHM_PER_SIGMA * 0.8 * sigma[1:])


def test_an_sdss_plate_gives_every_fibre(tmp_path):
    ones = np.ones((2, 30), np.float32)
    keys = {"TELESCOP": "SDSS 2.5-M", "COEFF0": 3.6, "COEFF1": 1e-4, "PLATEID": 266, "MJD": 51602}
    images = [4 * ones, np.full((2, 30), 1 << 4), 0 * ones, ones]
    plugs = fits.BinTableHDU(Table({"RA": [1.0, 2.0], "DEC": [3.0, 4.0]}))
    hdus = [fits.PrimaryHDU(ones, fits.Header(keys)), *map(fits.ImageHDU, images), plugs]
    fits.HDUList(hdus).writeto(tmp_path / "spPlate.fits")
    plate = read_spectra(tmp_path / "spPlate.fits")
    assert plate.ids.tolist() == ["0266-51602-0001", "0266-51602-0002"] and not plate.mask.any()
    assert plate.wavelength[0] == pytest.approx(10**3.6) and plate.columns["dec"].tolist() == [3, 4]
    np.testing.assert_allclose(plate.resolution, 1844.3, atol=0.1)


def test_lamosts_later_medium_resolution_files_have_one_row_of_arrays(tmp_path):
    hdus = [fits.PrimaryHDU(header=fits.Header({"TELESCOP": "LAMOST"}))]
    for name, start in (("COADD_B", 5000), ("COADD_R", 6400), ("B-8442", 5000)):
        arrays = {"FLUX": np.ones(9), "IVAR": np.ones(9), "WAVELENGTH": start + np.arange(9.0)}
        hdus.append(fits.BinTableHDU(Table({k: [v] for k, v in arrays.items()}), name=name))
    fits.HDUList(hdus).writeto(tmp_path / "med.fits")
    star = read_spectra(tmp_path / "med.fits")
    assert (star.arms, star.resolution, star.wavelength[9]) == ((9, 9), 7500, 6400)


def test_galahs_cameras_can_be_joined_as_arms(data, tmp_path):
    with fits.open(next((data / "formats" / "galah_dr4").iterdir())) as hdus:
        hdus.writeto(tmp_path / "2101150022012391.fits", output_verify="ignore")
        hdus[0].header["CRVAL1"] = 5650.0
        hdus.writeto(tmp_path / "2101150022012392.fits", output_verify="ignore")
    assert read_spectra(tmp_path, join=True).arms == (4096, 4096)


def test_a_new_layout_is_one_entry(tmp_path, monkeypatch):
    mine = Layout(
        "Mine",
        keys={"INSTRUME": "MINE"},
        columns={"flux": "hdu0:1", "variance": "hdu0:2", "wavelength": "hdu1"},
        unit="um",
        medium="air",
    )
    monkeypatch.setattr(layouts, "LAYOUTS", [mine])
    primary = fits.PrimaryHDU(
        np.full((2, 3), 4.0), fits.Header({"INSTRUME": "mine", "OBJECT": "V"})
    )
    fits.HDUList([primary, fits.ImageHDU(np.arange(1.0, 4))]).writeto(tmp_path / "a.fits")
    star = read_spectra(tmp_path / "a.fits")
    assert star.wavelength.tolist() == [1e4, 2e4, 3e4] and star.ids.tolist() == ["V"]
    assert (star.medium, star.error.tolist()) == ("air", [2, 2, 2])


def test_galahs_boxy_profile_becomes_the_gaussian_of_the_same_variance(data):
    path = next((data / "formats" / "galah_dr4").iterdir())
    stated, boxiness = fits.getdata(path, "resolution_profile")[99], fits.getheader(path)["B"]
    x = np.linspace(-1, 1, 4001)
    sigma = np.average(x**2, weights=0.5 ** (abs(2 * x / stated) ** boxiness)) ** 0.5
    assert read_spectra(path).fwhm[0, 99] == pytest.approx(FWHM_PER_SIGMA * sigma, rel=1e-5)


def test_a_visit_without_its_correction_gets_the_same_from_its_time_and_place(data, tmp_path):
    with fits.open(next((data / "formats" / "apogee").glob("apVisit*"))) as hdus:
        stated = hdus[0].header.pop("BC")
        hdus.writeto(tmp_path / "a.fits", output_verify="ignore")
    np.testing.assert_allclose(read_spectra(tmp_path / "a.fits").barycentric, stated, atol=0.02)


def test_spectra_that_come_at_rest_are_marked(data):
    for name in ("apogee/apStar*", "apogee/aspcap*", "ascii", "matisse_v4", "../spectra/gaia_rvs"):
        assert read_spectra(data / "formats" / name).columns["rv_is_residual"].all()
    for name in ("apogee/apVisit*", "sdss"):
        assert "rv_is_residual" not in read_spectra(data / "formats" / name).columns


def test_the_padding_of_uves_is_masked_whichever_flux_is_chosen(data):
    for flux, error in (("FLUX", "ERR"), ("FLUX_REDUCED", "ERR_REDUCED")):
        star = read_spectra(data / "formats" / "eso_phase3", columns={"flux": flux})
        np.testing.assert_array_equal(star.error, fits.getdata(star.columns["file"][0])[error])
        np.testing.assert_array_equal(star.mask | (star.error == 0), star.flux == 0)


@pytest.mark.parametrize("name", ["lamost_lrs_gz", "lamost_dr10", "sdss", "desi", "galah_dr3"])
def test_a_column_that_a_survey_lacks_is_refused(name, data, refused):
    path = next((data / "formats" / name).iterdir())
    refused(path, "no column 'nonsense'. The file holds", columns={"flux": "nonsense"})


def test_another_flux_can_be_chosen_in_a_survey(data):
    model = read_spectra(data / "formats" / "sdss", columns={"flux": "model"})
    assert model.flux[0].tolist() == fits.getdata(model.columns["file"][0])["model"].tolist()
    assert model.error is None and model.medium == "vacuum"
    exposure = read_spectra(data / "formats" / "lamost_mrs", columns={"flux": "hdu3.flux"})
    assert exposure.arms == (4136,) and exposure.error is not None
    red = read_spectra(data / "formats" / "desi", columns={"flux": "r_flux"})
    assert red.arms == (2326,) and red.wavelength[0] == 5760


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("spectra/gaia_rvs", "source_id"),
        ("formats/lamost_dr10", "obsid"),
        ("formats/lamost_mrs", "obsid"),
        ("formats/desi", "targetid"),
        ("formats/galah_dr4", "sobject_id"),
    ],
)
def test_a_surveys_id_is_also_an_integer_under_its_own_name(data, folder, name):
    spectra = read_spectra(data / folder)
    assert spectra.columns[name].dtype == np.int64
    assert spectra.columns[name].astype(str).tolist() == spectra.ids.tolist()


def test_lamosts_exposures_have_both_arms_and_dates_in_utc(data):
    found = read_spectra(data / "formats/lamost_mrs", exposures=True)
    assert (len(found), len(found.arms), len(set(found.ids))) == (3, 2, 1)
    assert found.columns["obsid"].tolist() == [744812076] * 3
    # The header's DATE-OBS is 18:38 on this day, and LMJM rises by 23 and 47 minutes.
    minutes = (found.columns["mjd"] - 58624) * 1440
    np.testing.assert_allclose(minutes, 18 * 60 + 38 + np.array([0, 23, 47]))


def test_an_apstars_visits_get_back_the_velocities_that_its_pipeline_took_out(data):
    [path] = (data / "formats/apogee").glob("apStar*")
    found, header = read_spectra(path, exposures=True), fits.getheader(path)
    np.testing.assert_array_equal(np.nan_to_num(found.flux), fits.getdata(path, 1)[2:])
    assert found.barycentric.ravel().tolist() == [header["VHELIO1"], header["VHELIO2"]]
    np.testing.assert_allclose(found.columns["mjd"], [56376.50368, 56378.50282], rtol=0, atol=1e-5)
    assert "rv_is_residual" not in found.columns
    assert read_spectra(path).columns["rv_pipeline"] == pytest.approx(header["VHELIO"])
