import gzip
import io

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import EarthLocation, SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time
from astropy.utils import iers
from astropy.wcs import WCS
from scipy.interpolate import BSpline

from fauve import FauveError, read_spectra
from fauve.formats.fits import hdus as own
from fauve.formats.fits.axis import multispec_axes
from fauve.formats.fits.header import Header

PIXELS = np.arange(50)
LINEAR, LOGARITHMIC = 5000 + 0.5 * PIXELS, 10 ** (3.7 + 1e-4 * PIXELS)
AXIS = {"CRVAL1": 5000.0, "CDELT1": 0.5, "CRPIX1": 1}


@pytest.fixture
def read(tmp_path):
    def write_and_read(keys, flux=None, extensions=(), **options):
        primary = fits.PrimaryHDU(np.ones(50) if flux is None else flux, fits.Header(keys))
        fits.HDUList([primary, *extensions]).writeto(tmp_path / "star.fits", overwrite=True)
        return read_spectra(tmp_path / "star.fits", **options)

    return write_and_read


def reopened(*hdus):
    fits.HDUList(list(hdus)).writeto(file := io.BytesIO())
    return own.read_hdus(file, "")


def test_headers_are_read_as_astropy_reads_them():
    keys = {
        "A": 1,
        "B": -2.5e-30,
        "C": True,
        "D": "it's / odd",
        "E": "long " * 40 + "end",
        "F": None,
    }
    header = fits.Header(keys | {"HIERARCH ESO TEL X": 3.5, "G": "END"})
    header["COMMENT"] = "A = 2"
    (hdu,) = reopened(fits.PrimaryHDU(header=header))
    assert {key: hdu.header[key.lower()] for key in keys} == keys
    assert hdu.header["ESO TEL X"] == 3.5


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_images_and_columns_are_read_as_they_were_written(dtype, monkeypatch):
    monkeypatch.setattr(own, "_MOST_READ", 1)
    values = np.arange(24).reshape(4, 6).astype(dtype)
    values[3, 0] = np.iinfo(dtype).max if dtype[0] != "f" else np.pi
    table = Table({"name": list("abcd"), "good": [True, False] * 2, "x": values})
    image, binary = reopened(fits.PrimaryHDU(values), fits.table_to_hdu(table))
    assert image.image[1:].tolist() == binary.sheet.columns["x"][1:].tolist() == values[1:].tolist()
    assert binary.sheet.columns["good"][:2].tolist() == [True, False]


def test_scaled_and_compressed_images_and_ascii_tables_are_read(star):
    scaled = fits.PrimaryHDU(star[0].copy())
    scaled.scale("int16", bscale=0.25, bzero=8460)
    packed = fits.CompImageHDU(np.arange(12, dtype=np.int32).reshape(3, 4))
    text = fits.TableHDU.from_columns([fits.Column("WAVE", "F10.2", array=star[0])])
    hdus = reopened(scaled, packed, text)
    assert (
        hdus[0].image[:].tolist() == hdus[2].sheet.columns["wave"][:].tolist() == star[0].tolist()
    )
    assert hdus[1].image[2:].tolist() == [[8, 9, 10, 11]]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (AXIS, LINEAR),
        ({"CRVAL1": 5049.5, "CDELT1": 0.5, "CRPIX1": 100}, LINEAR),
        ({"CRVAL1": 5000.0, "CD1_1": 0.5, "CDELT1": 1.0}, LINEAR),
        ({"CRVAL1": 5000.0, "PC1_1": 0.25, "CDELT1": 2.0}, LINEAR),
        ({"CRVAL1": 5024.5, "CDELT1": -0.5}, LINEAR),
        ({"CRVAL1": 500.0, "CDELT1": 0.05, "CUNIT1": "nm"}, LINEAR),
        ({"CRVAL1": 5e-7, "CDELT1": 5e-11, "CUNIT1": "m", "CTYPE1": "WAVE"}, LINEAR),
        ({"CRVAL1": 3.7, "CDELT1": 1e-4, "CTYPE1": "LINEAR", "DC-FLAG": 1}, LOGARITHMIC),
        ({"CRVAL1": 3.7099, "CD1_1": 1e-4, "CRPIX1": 100, "DC-FLAG": 1}, LOGARITHMIC),
        ({"CRVAL1": 3.7, "CDELT1": 1e-4, "CTYPE1": "AWAV-LOG"}, LOGARITHMIC),
        ({"CRVAL1": 10**3.7, "CDELT1": 10**-0.3 * np.log(10), "CTYPE1": "WAVE-LOG"}, LOGARITHMIC),
    ],
)
def test_an_axis_is_the_same_however_its_header_puts_it(keys, expected, read):
    np.testing.assert_allclose(read({"CRPIX1": 1} | keys).wavelength, expected, rtol=1e-12)


def test_the_reference_pixel_is_zero_unless_given_as_in_astropy(read):
    keys = {"CRVAL1": 5000.0, "CDELT1": 0.5}
    expected = WCS(fits.Header(keys)).wcs_pix2world(PIXELS, 0)[0]
    np.testing.assert_allclose(read(keys).wavelength, expected, rtol=1e-12)
    np.testing.assert_allclose(read({"W0": 5000.0, "WPC": 0.5}).wavelength, LINEAR)


def test_an_axis_of_pixels_is_no_wavelength_unless_it_has_a_length_for_its_unit(read):
    with pytest.raises(FauveError, match="no wavelength axis"):
        read(AXIS | {"CTYPE1": "PIXEL"})
    assert read(AXIS | {"CTYPE1": "PIXEL"}, unit="Angstrom").wavelength[0] == 5000


def test_blank_pixels_of_an_integer_image_have_no_flux(read):
    flux = read(AXIS | {"BLANK": -99}, np.where(PIXELS == 7, -99, 3).astype(np.int16)).flux
    assert np.isnan(flux[0, 7]) and np.nansum(flux) == 3 * 49


def test_a_cell_with_two_dimensions_holds_orders(tmp_path):
    wavelength = np.array([LINEAR, LINEAR + 20])
    table = Table({"WAVE": [wavelength], "FLUX": [2 * wavelength]}, meta={"OBJECT": "Vega"})
    table.write(tmp_path / "a.fits")
    star = read_spectra(tmp_path / "a.fits")
    assert star.arms == (50, 50) and star.flux[0].tolist() == (2 * wavelength.ravel()).tolist()


@pytest.mark.parametrize("name", ["lamost_lrs_gz/*", "apogee/apStar*", "galah_dr3/*", "desi/*"])
def test_a_survey_file_is_the_same_after_tile_compression(name, data, tmp_path):
    path = next((data / "formats").glob(name))
    with fits.open(path) as hdus:
        lossless = {"compression_type": "GZIP_2", "quantize_level": 0}
        packed = [
            fits.CompImageHDU(hdu.data, hdu.header, hdu.header.get("EXTNAME"), **lossless)
            if hdu.is_image and hdu.size
            else hdu
            for hdu in hdus
        ]
        packed = [fits.PrimaryHDU()] * bool(hdus[0].size) + packed
        fits.HDUList(packed).writeto(tmp_path / "a.fits.fz", output_verify="ignore")
    found, expected = read_spectra(tmp_path / "a.fits.fz"), read_spectra(path)
    assert (found.ids.tolist(), found.medium) == (expected.ids.tolist(), expected.medium)
    for field in ("flux", "error", "wavelength", "mask"):
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))


@pytest.mark.parametrize(
    ("keys", "medium"),
    [
        ({"CTYPE1": "AWAV"}, "air"),
        ({"CTYPE1": "WAVE"}, "vacuum"),
        ({"CTYPE1": "WAVE", "VACUUM": False}, "air"),
        ({"AIRORVAC": "vac"}, "vacuum"),
        ({"CTYPE1": "WAVELENGTH"}, None),
        ({"CTYPE1": "LINEAR"}, None),
    ],
)
def test_the_medium_is_taken_only_from_a_header_that_states_it(keys, medium, read):
    assert read(AXIS | keys).medium == medium


def test_a_headers_resolution_is_that_spectrums_own_and_its_seeing_is_no_width(read):
    star = read(AXIS | {"SPEC_RES": 9000, "FWHM": 1.2})
    assert star.resolution.tolist() == [[9000]] and star.fwhm is None


def test_named_extensions_give_errors_masks_and_ids(read):
    mask = np.tile([0, 1, 4, 0, 0], (3, 10))
    extensions = [fits.ImageHDU(np.full((3, 50), 4.0), name="IVAR"), fits.ImageHDU(mask, name="DQ")]
    extensions += [fits.ImageHDU(LINEAR, name="WAVELENGTH")]
    extensions += [fits.table_to_hdu(Table({"ID": ["007", "b", "c"], "G": [1.0, 2, 3]}))]
    stars = read({}, np.ones((3, 50)), extensions, mask_bits=4, carry="g")
    assert stars.ids.tolist() == ["007", "b", "c"] and stars.columns["g"].tolist() == [1, 2, 3]
    assert (stars.error == 0.5).all() and stars.mask.tolist() == (mask == 4).tolist()


def multispec(*entries):
    text = "wtype=multispec " + " ".join(f'spec{i} = "{i} 1 {e}"' for i, e in enumerate(entries, 1))
    cards = {f"WAT2_{i // 68 + 1:03}": text[i : i + 68] for i in range(0, len(text), 68)}
    return {"CTYPE1": "MULTISPE", "WAT1_001": "wtype=multispec units=angstroms"} | cards


FRACTION = PIXELS / 49


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("0 5000. 0.5 50 0. 1 2", LINEAR),
        ("0 5000. 0.5 50 0.01 1 2", LINEAR / 1.01),
        ("1 3.7 1.0D-4 50 0. 1 2", LOGARITHMIC),
        (
            "2 1 1 50 0. 1 2 1. 0. 1 3 1. 50. 5000 10 1",
            5000 + 10 * (2 * FRACTION - 1) + np.cos(2 * np.arccos(2 * FRACTION - 1)),
        ),
        (
            "2 1 1 50 0. 1 2 1. 0. 2 3 1. 50. 5000 10 2",
            4999 + 10 * (2 * FRACTION - 1) + 3 * (2 * FRACTION - 1) ** 2,
        ),
        (
            "2 1 1 50 0. 1 2 1. 0. 3 2 1. 50. 800 805 809 815 819",
            6 * BSpline(np.arange(-3, 6), [800, 805, 809, 815, 819], 3)(2 * FRACTION),
        ),
        ("2 1 1 50 0. 1 2 0.5 2. 4 1 1. 50. 4998 5022.5 0.5 0. 4 1 1. 50. 5000 5024.5", LINEAR),
        ("2 1 1 50 0. 1 2 1. 0. 5 50 " + " ".join(map(str, LINEAR)), LINEAR),
    ],
)
def test_irafs_dispersion_functions_follow_their_definitions(entry, expected):
    header = Header(fits.Header(multispec(entry)).tostring(endcard=False, padding=False).encode())
    np.testing.assert_allclose(multispec_axes(header, 50)[0], expected, rtol=1e-12)


def test_echelle_orders_are_arms_and_fibres_are_spectra(read):
    bands = np.stack([np.ones((2, 50)), np.zeros((2, 50)), np.full((2, 50), 0.1)])
    keys = {"BANDID1": "spectrum", "BANDID2": "background", "BANDID3": "sigma - background fit"}
    orders = read(keys | multispec("0 5020 .5 50 0 1 2", "0 5000 .5 50 0 1 2"), bands)
    assert orders.arms == (50, 50) and orders.wavelength[0] == 5000 and (orders.error == 0.1).all()
    fibres = read(keys | multispec("0 5001 .5 50 0 1 2", "0 5000 .5 50 0 1 2"), bands)
    assert fibres.wavelength[:, 0].tolist() == [5001, 5000]


def test_the_barycentric_correction_agrees_with_astropys(read):
    keys = {"SPECSYS": "TOPOCENT", "RA": "17:44:08.8", "DEC": "-51:50:02", "EXPTIME": 7200}
    keys |= {"DATE-OBS": "2016-05-22T00:53:34", "SITELONG": -70.4, "SITELAT": -24.6}
    site = EarthLocation.from_geodetic(-70.4, -24.6)
    star = SkyCoord(keys["RA"], keys["DEC"], unit=(units.hourangle, units.deg))
    with iers.conf.set_temp("auto_download", False):
        expected = star.radial_velocity_correction(
            obstime=Time("2016-05-22T01:53:34"), location=site
        )
    assert read(AXIS | keys).barycentric[0, 0] == pytest.approx(expected.to_value("km/s"), abs=0.01)
    assert read(AXIS | keys | {"SPECSYS": "BARYCENT"}).barycentric is None


def test_a_picture_of_the_sky_is_no_spectrum(tmp_path, refused):
    fits.writeto(
        path := tmp_path / "sky.fits", np.ones((9, 9)), fits.Header(AXIS | {"CTYPE1": "RA---TAN"})
    )
    refused(path, "no wavelength axis")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_header_that_claims_an_absurd_size_is_refused(pack, tmp_path, refused):
    header = fits.PrimaryHDU(np.ones(3), fits.Header(AXIS)).header
    header["NAXIS1"] = 10**15
    (path := tmp_path / "huge.fits").write_bytes(pack(header.tostring().encode() + bytes(2880)))
    refused(path, "claims 8,000,000,000,000,000 bytes")
