"""Gaia's mean RVS spectra, from DataLink in any container or from the bulk files, and MATISSE's."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.contents import Contents
from fauve.formats.failures import NoSpectrum
from fauve.formats.layouts.layout import Layout
from fauve.formats.sheet import Sheet

RESOLUTION = 11_500.0
FIRST, LAST = 8460.0, 8700.0
"""The ends of every spectrum, in Angstrom in vacuum."""

_DR3_STEP, _DR3_CORRELATION = 0.1, (0.78, 0.40, 0.13, 0.03)
_DETECTOR_PIXEL = 0.245
_XP_SAMPLES = 343
# MATISSE's 800 pixels are means of three of DR3's, whose correlations then sum to this one.
_BINNED_STEP, _BINNED_CORRELATION = 0.03, (0.29,)


class XpSpectrum(NoSpectrum):
    def __init__(self) -> None:
        super().__init__(
            "this holds Gaia XP spectra and no RVS spectrum; ask DataLink for the product RVS"
        )


def sampling(n_pixels: int) -> NDArray[np.float64]:
    """Return the vacuum wavelengths in Angstrom: DR3 has 2401, and DR4 is to have 961."""
    return np.linspace(FIRST, LAST, n_pixels)


def noise_correlation(step: float) -> tuple[float, ...]:
    """Return the noise's correlation at lags 1, 2, ... for samples `step` Angstrom apart.

    A mean spectrum averages many transits, each interpolated linearly from the detector's pixels
    at its own phase. That correlates the noise as a cubic B-spline in units of those pixels,
    which gives 0.80, 0.41 and 0.12 for DR3, just as measured, and 0.23 for 961 samples.
    """
    if math.isclose(step, _DR3_STEP, rel_tol=0.01):
        return _DR3_CORRELATION
    lags = np.arange(step, 2 * _DETECTOR_PIXEL, step) / _DETECTOR_PIXEL
    return tuple(((2 - lags) ** 3 / 4 - np.maximum(1 - lags, 0) ** 3).tolist()) or (0.0,)


def is_other_product(name: str) -> bool:
    """Tell whether DataLink gives this name to a product that is not a mean RVS spectrum."""
    return bool(re.search(r"(^|/)(?!RVS(-|_RAW|_COMB))[A-Z_]+(-Gaia|_RAW|_COMBINED)", name))


def _is_gaias(sheet: Sheet) -> bool:
    names = sheet.columns.keys()
    if "bp_coefficients" in names:
        return True
    if not {"flux", "flux_error"} <= names or "fauvever" in sheet.meta:
        return False
    if _has(sheet, "solution_id", "solution", "combined_transits"):
        return "wavelength" in names or sheet.columns["flux"].ndim == 2
    if not _has(sheet, "source_id", "sourceid"):
        return False
    if "wavelength" not in names:
        return sheet.columns["flux"].shape[1:] in ((961,), (2401,))
    wavelength = sheet.numbers("wavelength")[:2]
    return bool(wavelength.min() > FIRST / 10 - 0.1 and wavelength.max() < LAST / 10)


def _has(sheet: Sheet, *names: str) -> bool:
    return any(name in sheet.columns or name in sheet.meta for name in names)


def _bulk_axis(sheet: Sheet) -> Any:
    """Return the wavelengths that the bulk files leave out."""
    if "bp_coefficients" in sheet.columns or sheet.shape("flux")[1:] == (_XP_SAMPLES,):
        raise XpSpectrum
    return None if "wavelength" in sheet.columns else sampling(sheet.shape("flux")[-1])


def _sampling_and_source(contents: Contents, sheet: Sheet) -> None:
    first = contents.wavelength if contents.wavelength.ndim == 1 else contents.wavelength[:1][0]
    if len(first := first[np.isfinite(first)]) < 2:
        raise FauveError("the first star has no wavelengths; fetch the file again")
    if (shortest := min(first[0], first[-1])) < 800:
        raise XpSpectrum
    contents.unit = "nm" if shortest < LAST / 10 else "Angstrom"
    steps = np.abs(np.diff(first[:50])) * (10 if contents.unit == "nm" else 1)
    contents.correlation = noise_correlation(max(float(steps.min()), _DR3_STEP / 10))
    if "id" not in contents.origin:
        contents.ids = str(sheet.meta.get("source_id") or sheet.meta.get("sourceid") or "") or None
    if contents.ra is None:
        contents.ra, contents.dec = _position(sheet)


def _position(sheet: Sheet) -> Any:
    place = sheet.meta.get("spatiallocation", sheet.meta.get("pos", ""))
    text = place if isinstance(place, str) else " ".join(map(str, place))
    numbers = re.findall(r"-?[\d.]+(?:[eE][-+]?\d+)?", text)
    return map(float, numbers) if len(numbers) == 2 else (None, None)


def _is_matisses(sheet: Sheet) -> bool:
    """MATISSE v4 takes a (pixels, stars) image, and then a start and a step in nm."""
    return sheet.shape("hdu1") in ((2,), (2, 1), (1, 2)) and "CRVAL1" not in sheet.meta


def _matisse_axis(sheet: Sheet) -> Any:
    start, step = sheet.numbers(sheet.aliases["hdu1"])[:].ravel()
    return start + step * np.arange(sheet.shape("hdu0")[0])


def _if_in_gaias_window(contents: Contents, sheet: Sheet) -> None:
    """The layout states neither medium nor resolution, so only Gaia's own window implies them."""
    start, step = contents.wavelength[0], contents.wavelength[1] - contents.wavelength[0]
    if abs(10 * start - FIRST) < 5:
        contents.instrument, contents.frame = "Gaia RVS", "SOURCE"
        contents.medium, contents.resolution = "vacuum", RESOLUTION
        binned = np.isclose(step, _BINNED_STEP)
        contents.correlation = _BINNED_CORRELATION if binned else noise_correlation(10 * step)


LAYOUTS = [
    Layout(
        "Gaia RVS",
        "Gaia RVS",
        when=_is_gaias,
        columns={"wavelength": _bulk_axis},
        tables="each",
        medium="vacuum",
        frame="SOURCE",
        resolution=RESOLUTION,
        integer_id="source_id",
        finish=_sampling_and_source,
    ),
    Layout(
        "MATISSE v4",
        holds="hdu0 hdu1",
        when=_is_matisses,
        columns={
            "flux": lambda sheet: sheet.numbers(sheet.aliases["hdu0"])[:].T,
            "wavelength": _matisse_axis,
        },
        unit="nm",
        finish=_if_in_gaias_window,
    ),
]
