"""What a FITS header says of an observation: where, when, and in which medium and frame."""

import re
import warnings
from typing import Any

import numpy as np

from fauve.formats.fits.header import Header
from fauve.formats.names import medium_in
from fauve.formats.sheet import as_number
from fauve.formats.units import LEAST_RESOLUTION
from fauve.spectra.wavelengths import SPEED_OF_LIGHT

_SEXAGESIMAL = re.compile(r"([+-]?)(\d+)[: ]+(\d+)[: ]+(\d+\.?\d*)")
_LONGITUDE = ("ESO TEL GEOLON", "OBSGEO-L", "SITELONG", "LONG_OBS", "GEOLON")
_LATITUDE = ("ESO TEL GEOLAT", "OBSGEO-B", "SITELAT", "LAT_OBS", "GEOLAT")
_GIVEN = ("ESO QC VRAD BARYCOR", "ESO DRS BERV", "TNG DRS BERV", "BERV")
_RESOLVING_POWERS = ("SPEC_RES", "RESOLUTION", "RESPOWER", "SPECRP", "SPECRES")
# Apache Point and Las Campanas, which APOGEE names but does not place.
_SITES = {"APO": (-105.820, 32.780), "LCO": (-70.692, -29.015)}
MJD_ZERO = 2400000.5
DAY = 86400.0


def stated_facts(header: Header, alone: bool) -> dict[str, Any]:
    """Return the fields of `Contents` that a header gives. Some hold only for a star `alone`."""
    facts: dict[str, Any] = {"medium": stated_medium(header)}
    # Files of one star each have their own resolution, whereas a file of many has one.
    shape = (1, 1) if alone and "FAUVEVER" not in header else ()
    if power := stated_resolution(header):
        facts["resolution"] = np.full(shape, power)
    elif width := as_number(header.get("SPECFWHM")):
        facts["fwhm"] = np.full(shape, width)
    if alone:
        facts["ra"], facts["dec"] = position(header)
    return facts


def position(header: Header) -> tuple[float | None, float | None]:
    """Return the target's right ascension and declination in degrees, where they are given."""
    ra = header.first("RA_TARG", "RA-D", "RA", "OBJRA")
    dec = header.first("DEC_TARG", "DEC-D", "DEC", "OBJDEC")
    return _degrees(ra, per_unit=15), _degrees(dec)


def _degrees(value: Any, per_unit: float = 1) -> float | None:
    if not (found := isinstance(value, str) and _SEXAGESIMAL.fullmatch(value.strip())):
        return as_number(value)
    size = per_unit * (int(found[2]) + int(found[3]) / 60 + float(found[4]) / 3600)
    return -size if found[1] == "-" else size


def stated_medium(header: Header) -> str | None:
    """Return "air" or "vacuum" if the header says which."""
    if (vacuum := header.text("VACUUM")) in ("TRUE", "T", "1", "FALSE", "F", "0"):
        return "vacuum" if vacuum[0] in "T1" else "air"
    if medium := medium_in(" ".join(map(header.text, ("MEDIUM", "AIRORVAC", "CTYPE1")))):
        return medium
    return {"AWAV": "air", "WAVE": "vacuum"}.get(header.text("CTYPE1").partition("-")[0])


def stated_resolution(header: Header) -> float | None:
    """Return the resolving power, if the header gives it or the lines' width in km/s."""
    power = as_number(header.first(*_RESOLVING_POWERS))
    width = as_number(header.get("RESVEL"))
    power = power or (SPEED_OF_LIGHT / width if width else 0)
    return power if power >= LEAST_RESOLUTION else None


def barycentric_correction(header: Header) -> float | None:
    """Return the km/s to add to a velocity measured at the telescope, if the header allows."""
    (ra, dec), mjd = position(header), middle_of_exposure(header)
    site = _degrees(header.first(*_LONGITUDE)), _degrees(header.first(*_LATITUDE))
    site = _SITES.get(header.text("TELESCOP")[:3], site) if None in site else site
    if header.text("SPECSYS") == "GEOCENTR":
        site = None, None
    # Pipelines' own values come second, since UVES's can be 0.1 km/s out.
    elif None in (ra, dec, mjd, *site) and (given := as_number(header.first(*_GIVEN))) is not None:
        return given
    if ra is None or dec is None or mjd is None:
        return None
    return observer_velocity(ra, dec, mjd, *site)


def as_mjd(date: str) -> float | None:
    """Convert a date and time such as "2021-11-09T19:57:25.3"."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d(:\d\d){0,2}(\.\d+)?", date):
        return None
    return float((np.datetime64(date) - np.datetime64("1858-11-17")) / np.timedelta64(1, "D"))


def middle_of_exposure(header: Header) -> float | None:
    """Return the modified Julian date, if the header allows."""
    if (middle := as_number(header.first("MJD-AVG", "MJD-MID", "UTMJD"))) is not None:
        return middle
    if (middle := as_number(header.get("JD-MID"))) is not None:
        return middle - MJD_ZERO
    start = as_number(header.get("MJD-OBS")) or as_mjd(header.text("DATE-OBS"))
    if start is None:
        return None
    end = as_number(header.get("MJD-END")) or start + (as_number(header.get("EXPTIME")) or 0) / DAY
    return (start + end) / 2


def observer_velocity(
    ra: float, dec: float, mjd: float, longitude: float | None, latitude: float | None
) -> float:
    """Return the observer's km/s towards a star, relative to the solar system's barycentre.

    ERFA's series need no tables from the network. Taking UTC for the other time scales, and
    leaving out precession and relativity, costs under 10 m/s. Without a site, the Earth's
    rotation is left out too, which costs up to 0.46 km/s.
    """
    import erfa

    with warnings.catch_warnings(action="ignore", category=erfa.ErfaWarning):
        velocity = erfa.epv00(MJD_ZERO, mjd)[1]["v"] * erfa.DAU / DAY
    if longitude is not None and latitude is not None:
        site = np.radians([longitude, latitude])
        velocity = velocity + erfa.pvtob(*site, 0, 0, 0, 0, erfa.era00(MJD_ZERO, mjd))["v"]
    return float(velocity @ erfa.s2c(*np.radians([ra, dec]))) / 1000
