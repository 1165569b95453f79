"""Wavelengths from a FITS header: linear and logarithmic axes, and IRAF's multispec."""

import re
from itertools import count, takewhile
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.failures import NoSpectrum
from fauve.formats.fits.header import Header
from fauve.formats.names import unit_in, without_medium
from fauve.formats.units import angstroms_per

_OTHER_AXES = ("RA--", "DEC-", "GLON", "GLAT", "ELON", "VELO", "VRAD", "VOPT", "TIME", "PIX")
_WAT_WIDTH = 68

# No logarithm of a wavelength is above this, and no wavelength in Angstrom or nm below it.
_LARGEST_LOGARITHM = 15


def wavelength_axis(header: Header, n_pixels: int, unit: str | None) -> NDArray[np.float64] | None:
    """Return the wavelengths along the first axis, or None if the header has none.

    An axis that is labelled as pixels counts only if `unit` is a length.
    """
    if is_multispec(header):
        return multispec_axes(header, n_pixels)
    kind, start = header.text("CTYPE1"), header.first("CRVAL1", "W0")
    step = header.first("CD1_1") or header.get("PC1_1", 1) * (header.first("CDELT1", "WPC") or 0)
    other = kind.startswith(_OTHER_AXES) and not (kind[:3] == "PIX" and angstroms_per(unit or ""))
    if other or start is None or not step or (step == 1 and start in (0, 1)):
        return None
    if re.fullmatch(r"(WAVE|AWAV)-(?!LOG|WAV)\w{3}", kind):
        raise FauveError(f"a {kind} axis is not supported; save the wavelengths in a table")
    start = float(start)
    # The standard's reference pixel is 0 unless given. IRAF's older W0 is at the first.
    reference = float(header.get("CRPIX1", 0 if "CRVAL1" in header else 1))
    offsets = float(step) * (np.arange(1, n_pixels + 1) - reference)
    logarithmic = "LOG" in kind + header.text("WFITTYPE") or header.text("DC-FLAG") in (
        "1",
        "1.0",
        "TRUE",
    )
    with np.errstate(over="ignore"):
        # The standard's form gives the wavelength itself, although some files give its logarithm.
        in_angstrom = angstroms_per(unit or "A") == 1
        if kind.endswith("-LOG") and not (in_angstrom and start < _LARGEST_LOGARITHM):
            return start * np.exp(offsets / start)
        if logarithmic and start < _LARGEST_LOGARITHM:
            # A common logarithm above 6 would be far infrared, so it is a natural one.
            return np.exp(start + offsets) if start > 6 else 10 ** (start + offsets)
    return start + offsets


def axis_unit(header: Header) -> str | None:
    """Return the unit of the first axis, if the header states it."""
    iraf = re.search(r"units=(\S+)", _attributes(header, 1))
    stated = without_medium(str(header.get("CUNIT1") or ""))
    return stated or unit_in(iraf[1] if iraf else header.text("CTYPE1"))


def is_multispec(header: Header) -> bool:
    return header.text("CTYPE1") == "MULTISPE" or "MULTISPEC" in header.text("WAT0_001")


def multispec_axes(header: Header, n_pixels: int) -> NDArray[np.float64]:
    """Return (apertures, n_pixels) wavelengths, as IRAF's `specwcs` help page defines them."""
    entries = re.findall(r'spec\d+\s*=\s*"([^"]*)"', _attributes(header, 2))
    physical = (np.arange(1, n_pixels + 1) - header.get("LTV1", 0)) / header.get("LTM1_1", 1)
    numbers = ([float(word.upper().replace("D", "E")) for word in e.split()] for e in entries)
    return np.array([_aperture(entry, physical) for entry in numbers])


def polynomial_axes(terms: NDArray[Any], pixels: NDArray[Any]) -> NDArray[np.float64]:
    """Return (orders, pixels) wavelengths from (orders, powers) coefficients."""
    return polynomial.polyval(pixels.astype(float), terms.T)


def _attributes(header: Header, axis: int) -> str:
    keys = takewhile(header.__contains__, (f"WAT{axis}_{i:03}" for i in count(1)))
    return "".join(str(header[key]).ljust(_WAT_WIDTH) for key in keys)


def _aperture(entry: list[float], pixels: Any) -> Any:
    kind, start, step, _, redshift = entry[2:7]
    if kind < 0:
        raise NoSpectrum("the apertures have no wavelength solution; run dispcor on them first")
    if kind < 2:
        axis = (start + step * (pixels - 1)) / (1 + redshift)
        return 10**axis if kind == 1 and start < _LARGEST_LOGARITHM else axis
    total, rest = 0.0, entry[9:]
    while rest:
        weight, offset, function = rest[:3]
        values, rest = _dispersion(int(function), int(rest[3]), rest[4:], pixels)
        total += weight * (offset + values)
    return total / (1 + redshift)


def _dispersion(function: int, order: int, words: list[float], pixels: Any) -> tuple[Any, Any]:
    """Evaluate one of IRAF's six dispersion functions. Also return the words after its own."""
    if function == 5:
        return np.interp(pixels, np.arange(1, order + 1), words[:order]), words[order:]
    if function == 6:
        pairs = words[1 : 1 + 2 * order]
        return np.interp(pixels, pairs[::2], pairs[1::2]), words[1 + 2 * order :]
    size = order + {1: 0, 2: 0, 3: 3, 4: 1}[function]
    terms, rest = np.array(words[2 : 2 + size]), words[2 + size :]
    fraction = (pixels - words[0]) / (words[1] - words[0])
    if function < 3:
        series = chebyshev.chebval if function == 1 else legendre.legval
        return series(2 * fraction - 1, terms), rest
    piece = np.clip(np.floor(fraction * order), 0, order - 1).astype(int)
    b = fraction * order - piece
    a = 1 - b
    cubic = (a**3, 1 + 3 * a * (1 + a * b), 1 + 3 * b * (1 + a * b), b**3)
    weights = cubic if function == 3 else (a, b)
    return sum(terms[piece + i] * weight for i, weight in enumerate(weights)), rest
