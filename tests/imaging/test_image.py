import numpy as np
import pytest
from astropy.io import fits

from fauve import FauveError
from fauve.imaging.image import read_image

BEAM = 5, 3, np.radians(120)


@pytest.mark.lowest
def test_a_radio_image_loses_its_extra_axes_and_gives_its_beam_in_pixels(radio):
    image = read_image(radio)
    assert (image.values.shape, image.unit, image.wcs.naxis) == ((80, 100), "Jy beam-1", 2)
    np.testing.assert_allclose(image.beam, BEAM)


@pytest.mark.parametrize("writer", ["aips", "casa"])
def test_the_beam_is_found_where_other_packages_keep_it(radio, writer):
    with fits.open(radio, "update") as hdus:
        major, minor, angle = (hdus[0].header.pop(key) for key in ("BMAJ", "BMIN", "BPA"))
        if writer == "aips":
            hdus[0].header["HISTORY"] = (
                f"AIPS   CLEAN BMAJ=  {major:.6E} BMIN=  {minor:.6E} BPA=  30.00"
            )
        else:
            row = np.rec.fromrecords([(5.0, 3.0, angle)], names="BMAJ,BMIN,BPA")
            hdus.append(fits.BinTableHDU(row, name="BEAMS"))
    np.testing.assert_allclose(read_image(radio).beam, BEAM, rtol=1e-5)


def test_a_cube_needs_a_plane(tmp_path, rng):
    cube = rng.random((3, 9, 8))
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(cube, name="SCI")]).writeto(
        tmp_path / "c.fits.gz"
    )
    with pytest.raises(FauveError, match="3 planes; choose --plane 0 to 2"):
        read_image(tmp_path / "c.fits.gz")
    np.testing.assert_array_equal(
        read_image(tmp_path / "c.fits.gz", hdu="sci", plane=2).values, cube[2]
    )


@pytest.mark.parametrize(
    ("length", "message"), [(0, "not a FITS"), (99, "not a FITS"), (9000, "cut short")]
)
def test_a_broken_file_is_named(radio, length, message):
    radio.write_bytes(radio.read_bytes()[:length])
    with pytest.raises(FauveError, match=f"radio.fits: .*{message}"):
        read_image(radio)
