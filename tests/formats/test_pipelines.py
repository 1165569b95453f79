"""Small files made to each pipeline's data model."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from fauve import read_spectra

N = 30
WAVELENGTH = 5000 + 0.5 * np.arange(N)
ORDERS = WAVELENGTH + 10 * np.arange(2)[:, None]
FLUX = 1 + np.random.default_rng(0).normal(0, 0.1, (2, N))
ERROR, BAD = np.full((2, N), 0.1), np.tile(np.arange(N) == 3, (2, 1))
AXIS = {"CRVAL1": 5000.0, "CDELT1": 0.5, "CRPIX1": 1}
ESPRIT_MODES = {
    "Spectroscopy, star only, R=80,000": [FLUX, ERROR],
    "Polarimetry, R=65,000": [FLUX, FLUX - 1, FLUX - 1, FLUX - 1, ERROR],
    "Spectroscopy, star+sky, R=65,000": [FLUX, 2 * FLUX, FLUX, ERROR, 2 * ERROR, 3 * ERROR],
}


def table(name="", keys=None, **columns):
    return fits.BinTableHDU(Table(columns), fits.Header(keys or {}), name=name)


def images(**arrays):
    return [fits.ImageHDU(array, name=name) for name, array in arrays.items()]


@pytest.fixture
def read(tmp_path):
    def write_and_read(keys, image=None, extensions=(), **options):
        keys = {f"HIERARCH {key}" if " " in key else key: value for key, value in keys.items()}
        primary = fits.PrimaryHDU(image, fits.Header(keys))
        fits.HDUList([primary, *extensions]).writeto(tmp_path / "a.fits", overwrite=True)
        return read_spectra(tmp_path / "a.fits", **options)

    return write_and_read


def check(star, medium, n_orders=1, errors=True, masked=False):
    assert (len(star), star.arms, star.medium) == (1, (N,) * n_orders, medium)
    np.testing.assert_allclose(np.ravel(star.wavelength), ORDERS[:n_orders].ravel())
    np.testing.assert_allclose(star.flux[0], FLUX[:n_orders].ravel())
    assert np.allclose(star.error, 0.1) if errors else star.error is None
    assert np.ravel(star.mask).tolist() == (BAD[:n_orders].ravel().tolist() if masked else [None])


def test_uves_popler(read):
    names = ["Normalized flux spectrum", "Normalized error", "Norm. expected fluctuation"]
    names += ["Continuum by which data are normalized", "Status"]
    keys = {f"ARRAY{i}": name for i, name in enumerate(names, 1)} | {"UP_WLSRT": 5000.0}
    rows = np.array([FLUX[0], ERROR[0], 2 * ERROR[0], 9 * FLUX[1], np.where(BAD[0], -2, 1)])
    check(read(AXIS | keys, rows, [table(RA=np.ones(5))]), "vacuum", masked=True)


def test_cfhts_labelled_rows(read):
    keys = {"COL1": "Wavelength", "COL2": "Intensity", "COL3": "ErrorBar"}
    rows = np.array([ORDERS / 10, FLUX, ERROR]).reshape(3, -1)
    check(read(keys, rows), None, 2)


@pytest.mark.parametrize("mode", ESPRIT_MODES)
def test_cfhts_first_reduction_is_read_in_each_mode(mode, read):
    rows = np.reshape([ORDERS / 10, *ESPRIT_MODES[mode]], (-1, 2 * N))
    star = read({"INSTRUME": "ESPaDOnS", "INSTMODE": mode}, np.vstack([rows, *[2 * rows] * 3]))
    check(star, "air", 2)
    assert star.resolution == (80_000 if "only" in mode else 65_000)


def test_makee_keeps_its_errors_in_another_file(read, tmp_path):
    def card(*terms):
        return "".join(f"{term:17.9E}" for term in terms)

    keys = {f"WV_0_0{i + 1}": card(ORDERS[i, 0] - 0.5, 0.5, 0, 0) for i in range(2)}
    keys |= {f"WV_4_0{i + 1}": card(0, 0, 0) for i in range(2)}
    check(read(keys, FLUX), None, 2, errors=False)
    (tmp_path / "a.fits").rename(tmp_path / "Flux-012.fits")
    fits.writeto(tmp_path / "Err-012.fits", ERROR, fits.Header(keys))
    check(read_spectra(tmp_path), None, 2)


@pytest.mark.parametrize(
    ("flux", "noise", "power"),
    [
        ("q_f.fits", "q_e.fits", 1),
        ("q_F.fits.gz", "q_E.fits.gz", 1),
        ("a.spec.fits", "a.variance.fits", 2),
    ],
)
def test_a_file_of_errors_goes_with_its_flux_and_another_star_does_not(
    flux, noise, power, tmp_path
):
    header = fits.Header(AXIS)
    fits.writeto(tmp_path / flux, FLUX[0], header)
    assert "had no errors" in read_spectra(tmp_path).notes[0]
    fits.writeto(tmp_path / noise, ERROR[0] ** power, header)
    for source in (tmp_path, tmp_path / flux):
        check(read_spectra(source), None)
    for other, keys in ((FLUX[1], {}), (ERROR[0] ** power, {"OBJECT": "HD2"})):
        fits.writeto(tmp_path / noise, other, fits.Header(AXIS | keys), overwrite=True)
        assert len(both := read_spectra(tmp_path)) == 2 and both.error is None


def test_a_koa_flux_table(read):
    columns = {"col": range(N), "raw_col": range(N), "wave": WAVELENGTH, "Flux": FLUX[0]}
    hdu = table(**columns, Error=ERROR[0], Sig_to_Noise=FLUX[0] / 0.1, Sum_Flux=FLUX[1])
    check(read({}, None, [hdu]), "vacuum")


def test_spextools_orders(read):
    cube = np.stack([ORDERS / 1e4, FLUX, ERROR, BAD], axis=1)
    star = read({"XUNITS": "um", "NORDERS": 2, "NAPS": 1, "RP": 2000}, cube)
    check(star, "vacuum", 2, masked=True)
    assert star.resolution == 2000


def pypeit(name, order):
    columns = {"OPT_WAVE": ORDERS[order], "OPT_COUNTS": FLUX[order], "OPT_MASK": ~BAD[order]}
    columns |= {"OPT_COUNTS_SIG_DET": 9 * ERROR[0], "OPT_COUNTS_IVAR": ERROR[0] ** -2}
    return table(name, **columns, BOX_WAVE=ORDERS[order], BOX_COUNTS=2 * FLUX[order])


def test_pypeit_gives_each_object_its_orders(read):
    names = [f"OBJ{star}-MSC01-ORDER007{order}" for star in ("0400", "0600") for order in (1, 0)]
    hdus = [pypeit(name, i % 2) for i, name in enumerate(names)] + [table("DETECTOR", gain=[1.0])]
    stars = read({"TARGET": "HD1"}, None, hdus)
    assert stars.ids.tolist() == ["HD1_OBJ0400", "HD1_OBJ0600"]
    check(stars[1], "vacuum", 2, masked=True)
    assert read({"TARGET": "HD1"}, None, [pypeit("SPAT0176-SLIT0185-DET01", 0)]).ids == ["HD1"]


def test_pypeits_coadd_marks_good_pixels_with_one(read):
    columns = {"wave": WAVELENGTH, "flux": FLUX[0], "ivar": ERROR[0] ** -2, "mask": 1 - BAD[0]}
    check(read({}, None, [table(keys={"DMODCLS": "OneSpec"}, **columns)]), "vacuum", masked=True)


def test_stis_rejects_only_serious_flags(read):
    columns = {"WAVELENGTH": ORDERS, "NET": 2 * FLUX, "FLUX": FLUX, "NET_ERROR": 2 * ERROR}
    hdu = table("SCI", {"SDQFLAGS": 4}, **columns, ERROR=ERROR, DQ=np.where(BAD, 4, 16))
    star = read({"INSTRUME": "STIS", "TARGNAME": "HD1"}, None, [hdu])
    check(star, "vacuum", 2, masked=True)
    assert star.ids == ["HD1"]


def test_cos_rejects_the_pixels_that_have_no_weight(read):
    columns = {"SEGMENT": ["FUVA", "FUVB"], "WAVELENGTH": ORDERS[::-1], "FLUX": FLUX[::-1]}
    columns |= {"ERROR": ERROR, "ERROR_LOWER": 2 * ERROR, "VARIANCE_FLAT": ERROR, "DQ": 0 * BAD}
    hdu = table("SCI", {"SDQFLAGS": 8346}, **columns, DQ_WGT=4.0 * ~BAD)
    check(read({"INSTRUME": "COS"}, None, [hdu]), "vacuum", 2, masked=True)


def test_ispecs_images_and_tables(read):
    keys = {"CUNIT1": "NM", "CTYPE1": "AWAV", "CDELT1": 0.05, "CRVAL1": 500.0, "CRPIX1": 1}
    sigma = fits.ImageHDU(ERROR[0], fits.Header(keys), name="SIGMA")
    check(read(keys, FLUX[0], [sigma]), "air")
    hdu = table(AWAV=WAVELENGTH / 10, FLUX=FLUX[0], SIGMA=ERROR[0])
    hdu.header["TUNIT1"] = "NM"
    check(read({"ORIGIN": "iSpec"}, None, [hdu]), "air")


def test_gaia_esos_final_spectrum_is_told_from_its_normalised_one(read):
    arrays = {"final_ivar": ERROR[0] ** -2, "normalised_spectrum": FLUX[1]}
    arrays |= {"normalised_ivar": ERROR[0], "subtracted_sky": FLUX[1], "CCF": np.ones(7)}
    hdus = [fits.ImageHDU(a, fits.Header(AXIS), name=name) for name, a in arrays.items()]
    keys = AXIS | {"EXTNAME": "final_spectrum", "CTYPE1": "AWAV"}
    check(read(keys, FLUX[0], [*hdus, table("Fibinfo", CNAME=["x"], SNR=[9.0])]), "air")


def test_igrins(read):
    arrays = {"SPEC_DIVIDE_A0V": FLUX, "SPEC_DIVIDE_A0V_VARIANCE": ERROR**2}
    hdus = images(**arrays, WAVELENGTH=ORDERS / 1e4, TGT_SPEC=2 * FLUX, TGT_SPEC_VARIANCE=FLUX)
    check(read({"INSTRUME": "IGRINS"}, None, hdus), "vacuum", 2)
    check(read({"INSTRUME": "IGRINS"}, FLUX, [fits.ImageHDU(ORDERS / 1e4)]), "vacuum", 2, False)


def test_espressos_orders(read):
    hdus = images(SCIDATA=FLUX, ERRDATA=ERROR, QUALDATA=BAD.astype(np.uint16))
    hdus += images(WAVEDATA_VAC_BARY=ORDERS, WAVEDATA_AIR_BARY=ORDERS - 1)
    star = read({"ESO INS MODE": "SINGLEHR"}, None, hdus)
    check(star, "vacuum", 2, masked=True)
    assert (star.resolution, star.barycentric) == (140_000, None)


def test_harps_orders_are_in_the_telescopes_frame_and_its_merged_spectrum_is_not(read):
    keys = {"INSTRUME": "HARPS", "ESO DRS BERV": 10.0, "ESO DRS CAL TH DEG LL": 1}
    keys |= {f"ESO DRS CAL TH COEFF LL{i}": t for i, t in enumerate([5000, 0.5, 5010, 0.5])}
    check(star := read(keys, FLUX), "air", 2, errors=False)
    assert (star.barycentric == 10).all()
    check(star := read(keys | AXIS, FLUX[0]), "air", errors=False)
    assert star.barycentric is None


@pytest.mark.parametrize(
    ("instrument", "ucd", "more", "medium"),
    [
        ("HARPS", "", {"wavelength_air": WAVELENGTH - 1}, "vacuum"),
        ("ESPRESSO", "em.wl;obs.atmos", {}, "air"),
        ("ESPRESSO", "em.wl", {}, "vacuum"),
        ("XSHOOTER", "em.wl", {}, None),
        ("FEROS", "", {}, "air"),
    ],
)
def test_eso_files_own_word_on_the_medium_comes_first(instrument, ucd, more, medium, read):
    hdu = table(wavelength=WAVELENGTH, **more, flux=FLUX[0], error=ERROR[0])
    hdu.header["TUCD1"] = ucd
    check(read({"INSTRUME": instrument, "PRODCATG": "SCIENCE.SPECTRUM"}, None, [hdu]), medium)


def test_bess_gives_its_resolution_and_the_correction_that_it_still_wants(read):
    star = read(AXIS | {"BSS_VHEL": 0, "BSS_RQVH": 12.5, "BSS_ITRP": 9000}, FLUX[0])
    assert (star.medium, star.resolution, star.barycentric) == ("air", 9000, -12.5)


def test_sdss_v_finds_its_catalogue_number_in_the_second_table_or_the_name(read, tmp_path):
    columns = {"FLUX": FLUX[0], "LOGLAM": np.log10(WAVELENGTH), "IVAR": ERROR[0] ** -2}
    hdus = [table(**columns, AND_MASK=BAD[0] << 24), table(CATALOGID=[27021598108289694])]
    star = read({"PLATEID": "", "FIELDID": "112360", "MJD": 60000}, None, hdus)
    check(star, "vacuum", masked=True)
    assert star.ids == ["112360-60000-27021598108289694"]
    keys = {"FIELDID": "112360", "MJD": 60000, "PLUG_RA": 148.9658142, "PLUG_DEC": 1.5188367}
    assert read(keys, None, hdus[:1]).ids == ["112360-60000-J148.96581+1.51884"]
    named = (tmp_path / "a.fits").rename(tmp_path / "spec-112360-60000-4375924756.fits")
    assert read_spectra(named).ids == ["112360-60000-4375924756"]


def test_mwm_gives_each_visit_of_each_spectrograph(read):
    axis = {"CRVAL": 3.7, "CDELT": 1e-4}
    columns = {"flux": FLUX, "ivar": ERROR**-2, "pixel_flags": np.where(BAD, 1, 1 << 11)}
    hdus = [table(name, axis, **columns) for name in ("BOSS/APO", "APOGEE/LCO")]
    visits = read({"SDSS_ID": 5}, None, hdus)
    assert visits.ids.tolist() == ["5"] * 4 and visits.columns["rv_is_residual"].all()
    assert visits.mask.sum(axis=1).tolist() == [0, 0, 1, 1]
    assert visits.resolution[:, 0].tolist() == [2000, 2000, 22500, 22500]


def test_libre_esprits_orders_in_each_mode(tmp_path):
    for columns in ESPRIT_MODES.values():
        rows = np.reshape([ORDERS / 10, *columns], (len(columns) + 1, -1)).T
        header = f"***Reduced spectrum of 'HD 1'\n {2 * N} {len(columns)}"
        np.savetxt(tmp_path / "a.s", rows, header=header, comments="")
        check(read_spectra(tmp_path / "a.s"), "air", 2)


def test_a_spectrum_is_corrected_to_the_barycentre_once(read):
    keys = AXIS | {"SPECSYS": "TOPOCENT", "BERV": 9.0}
    assert read(keys, FLUX[0]).barycentric == 9
    assert read(keys | {"DOPCOR": "-9. all"}, FLUX[0]).barycentric is None
    assert read(keys | {"SPECSYS": "SOURCE"}, FLUX[0]).columns["rv_is_residual"].all()
    assert "lacked the time or position" in read(AXIS | {"SPECSYS": "TOPOCENT"}, FLUX[0]).notes[0]


def test_void_errors_are_absent_only_if_the_whole_file_has_none(read):
    for void in (0, np.nan):
        assert read(AXIS, FLUX, images(ERR=void * ERROR), columns={"flux": "hdu0"}).error is None
        assert read(AXIS, FLUX, images(ERR=ERROR * [[void], [1]])).error is not None
