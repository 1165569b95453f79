"""An image of the sky, with its beam and coordinates, and how to read one from FITS."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fauve.errors import FauveError
from fauve.formats.failures import blaming
from fauve.kernels.jit import Array

if TYPE_CHECKING:
    from astropy.io.fits import HDUList, Header, ImageHDU
    from astropy.wcs import WCS

_AIPS_BEAM = re.compile(r"BMAJ\s*=\s*(\S+)\s+BMIN\s*=\s*(\S+)\s+BPA\s*=\s*(\S+)")

# The search needs about 40 bytes a pixel.
_MOST_PIXELS = 2**30


@dataclass(frozen=True, eq=False)
class Image:
    """A plane of pixels.

    Attributes:
        values: (height, width), NaN where there are no data.
        wcs: astropy's celestial coordinates, if known.
        beam: (major, minor, angle), as full widths at half maximum in pixels and radians from x.
        unit: of the values.
    """

    values: Array
    wcs: WCS | None = None
    beam: tuple[float, float, float] | None = None
    unit: str = ""


def read_image(
    path: str | PathLike[str], *, hdu: int | str | None = None, plane: int | None = None
) -> Image:
    """Read the first image in a FITS file, or that of an `hdu`.

    Further axes, such as frequency and polarisation, must have one `plane`, unless one is chosen.
    """
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning
    from astropy.wcs import WCS

    # Real headers break the standard in many harmless ways, and astropy remarks on each.
    with blaming(path), warnings.catch_warnings(action="ignore", category=AstropyWarning):
        with Path(path).open("rb") as file:
            try:
                hdus = fits.open(file)
            except OSError:
                raise FauveError("this is not a FITS file; give a FITS image") from None
            chosen = _choose_hdu(hdus, hdu)
            wcs = WCS(chosen.header, hdus)
            axes = sorted((wcs.wcs.lng, wcs.wcs.lat)) if wcs.has_celestial else [0, 1]
            values = _take_plane(chosen, axes, plane)
            wcs = wcs.sub([axis + 1 for axis in axes]) if wcs.has_celestial else None
            beam = _stated_beam(hdus, chosen.header, plane or 0) if wcs else None
        unit = str(chosen.header.get("BUNIT", "")).strip()
        return Image(values, wcs, _in_pixels(beam, wcs) if beam else None, _standard_unit(unit))


def _choose_hdu(hdus: HDUList, wanted: int | str | None) -> ImageHDU:
    images = [i for i, hdu in enumerate(hdus) if hdu.is_image and sum(n > 1 for n in hdu.shape) > 1]
    if not images:
        raise FauveError("the file holds no image; check that it is the right one")
    for i in images:
        if wanted is None or str(wanted).upper() in (str(i), hdus[i].name.upper()):
            return hdus[i]
    choices = ", ".join(f"{i} {hdus[i].name}".strip() for i in images)
    raise FauveError(f"HDU {wanted} is not an image; choose from {choices}")


def _take_plane(hdu: ImageHDU, sky_axes: list[int], plane: int | None) -> Array:
    sky = [len(hdu.shape) - 1 - axis for axis in reversed(sky_axes)]
    others = [n for axis, n in enumerate(hdu.shape) if axis not in sky]
    n_planes = int(np.prod(others))
    if (plane is None and n_planes > 1) or not 0 <= (plane or 0) < n_planes:
        raise FauveError(f"the image has {n_planes} planes; choose --plane 0 to {n_planes - 1}")
    if np.prod(hdu.shape) // n_planes > _MOST_PIXELS:
        raise FauveError(f"the image has over {_MOST_PIXELS:,} pixels; cut it into tiles")
    cube = np.moveaxis(hdu.data, sky, (-2, -1))
    return cube[np.unravel_index(plane or 0, others) if others else ()].astype(float)


def _stated_beam(hdus: HDUList, header: Header, plane: int) -> tuple[float, ...] | None:
    """Return (major, minor, position angle) in degrees, from keywords, CASA's table or AIPS."""
    for cards in (header, hdus[0].header):
        if float(cards.get("BMAJ") or 0) > 0:
            major = float(cards["BMAJ"])
            return major, float(cards.get("BMIN") or major), float(cards.get("BPA") or 0)
    if "BEAMS" in hdus:
        row = hdus["BEAMS"].data[plane]
        return row["BMAJ"] / 3600, row["BMIN"] / 3600, row["BPA"]
    found = _AIPS_BEAM.findall("\n".join(map(str, header.get("HISTORY", ()))))
    return tuple(map(float, found[-1])) if found else None


def _in_pixels(beam: tuple[float, ...], wcs: WCS) -> tuple[float, float, float]:
    """Carry a beam to the image at the reference point. Imagers keep it the same in all pixels."""
    east_north = wcs.pixel_scale_matrix[[wcs.wcs.lng, wcs.wcs.lat]]
    angle = np.radians(beam[2])
    axes = np.array([[np.sin(angle), np.cos(angle)], [np.cos(angle), -np.sin(angle)]]) * beam[:2]
    directions, (major, minor), _ = np.linalg.svd(np.linalg.solve(east_north, axes))
    return float(major), float(minor), float(np.arctan2(directions[1, 0], directions[0, 0]) % np.pi)


def _standard_unit(text: str) -> str:
    """Return a unit as the FITS standard spells it, or "" if it is none of the standard's."""
    from astropy.units import Unit

    for usual in ("Jy", "beam", "adu", "count"):
        text = re.sub(f"(?i){usual}s?", usual, text)
    try:
        return Unit(text).to_string("fits")
    except ValueError:
        return ""
