"""From a user's table to pixels, and from fitted pixels to the sky."""

from dataclasses import replace
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.names import find_role
from fauve.formats.tables import Columns, read_table
from fauve.kernels.jit import Array
from fauve.result import Result
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

# The names of pixel coordinates, and the number that each gives to the first pixel.
_PIXEL_COLUMNS = (("x", "y", 0), ("xwin_image", "ywin_image", 1), ("x_image", "y_image", 1))


def read_positions(source: Any, wcs: Any) -> tuple[Array, Array | None]:
    """Return (n, 2) pixel positions from a table or an array of them, and the table's ids."""
    if isinstance(source, list | tuple | np.ndarray) and np.asarray(source).dtype.names is None:
        if np.shape(source)[-1:] != (2,):
            raise FauveError("give positions as (n, 2) x and y, or as a table")
        return np.reshape(source, (-1, 2)).astype(float), None
    table = read_table(source)
    ids = table[table.id_column] if table.id_column else None
    ra, dec = find_role("ra", table), find_role("dec", table)
    if ra and dec and wcs:
        return _to_pixels(table, ra, dec, wcs), ids
    for x, y, first in _PIXEL_COLUMNS:
        if x in table and y in table:
            return np.column_stack([table.numbers(x), table.numbers(y)]) - first, ids
    if ra and dec:
        raise FauveError(f"the image has no sky coordinates; give x and y in {table.source}")
    raise FauveError(f"{table.source} has {', '.join(table)}; give columns ra and dec, or x and y")


def _to_pixels(table: Columns, ra: str, dec: str, wcs: Any) -> Array:
    from astropy.coordinates import SkyCoord

    cells = [table[name].astype(str) for name in (ra, dec)]
    sexagesimal = any(":" in cell or "h" in cell for cell in cells[0])
    angles = cells if sexagesimal else (table.numbers(ra), table.numbers(dec))
    try:
        sky = SkyCoord(*angles, unit=("hourangle" if sexagesimal else "deg", "deg"))
    except ValueError:
        raise FauveError(
            f"{table.source} has an impossible ra or dec; give degrees, or hh:mm:ss and dd:mm:ss"
        ) from None
    with np.errstate(invalid="ignore"):
        return np.column_stack(wcs.world_to_pixel(sky))


def add_sky_columns(result: Result, wcs: Any) -> Result:
    """Add ICRS positions, and sizes and errors on the sky, through the local scale and rotation."""
    x, y, major, minor, angle = result.values[:, 1:6].T
    with np.errstate(invalid="ignore"):
        centre = wcs.pixel_to_world(x, y).icrs
        moved = (wcs.pixel_to_world(x + dx, y + dy).icrs for dx, dy in ((1, 0), (0, 1)))
        # (n, 2, 2): arcseconds east and north for a pixel in x and in y.
        offsets = [[part.arcsec for part in centre.spherical_offsets_to(to)] for to in moved]
        scale = np.transpose(offsets, (2, 1, 0))
        variance = np.einsum("nij,njk,nik->in", scale, result.covariance[:, 1:3, 1:3], scale)
    cos, sin = np.cos(angle), np.sin(angle)
    axes = scale @ np.transpose(
        [[major * cos, -minor * sin], [major * sin, minor * cos]], (2, 0, 1)
    )
    directions, lengths, _ = np.linalg.svd(np.nan_to_num(axes))
    fitted = np.where(np.isfinite(axes).all(axis=(1, 2)), 1, np.nan)
    in_arcsec = {
        "ra_error": np.sqrt(variance[0]),
        "dec_error": np.sqrt(variance[1]),
        "fwhm_major": fitted * FWHM_PER_SIGMA * lengths[:, 0],
        "fwhm_minor": fitted * FWHM_PER_SIGMA * lengths[:, 1],
    }
    bearing = fitted * np.degrees(np.arctan2(*directions[:, :, 0].T)) % 180
    units = dict.fromkeys(in_arcsec, "arcsec") | dict.fromkeys(
        ("ra", "dec", "position_angle"), "deg"
    )
    return replace(
        result,
        source={**result.source, "ra": centre.ra.deg, "dec": centre.dec.deg},
        columns={**result.columns, **in_arcsec, "position_angle": bearing},
        units={**result.units, **units},
    )
