"""Units of wavelength, air and vacuum, and the width of the line-spread function."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError

SPEED_OF_LIGHT = 299_792.458
"""km/s."""

FWHM_PER_SIGMA = 2.3548200450309493

SAME_WIDTH = 0.02
"""Line widths that differ by less than this share count as equal."""

# Below this, air is opaque and wavelengths are quoted in vacuum by convention.
_SHORTEST_IN_AIR = 2000.0


def as_floats(values: Any, name: str) -> NDArray[Any]:
    """Return native floats with NaN at masked entries, without copying those that already are."""
    try:
        array = np.asanyarray(values)
        single = array.dtype.kind == "f" and array.dtype.itemsize <= 4
        array = array.astype(np.float32 if single else np.float64, copy=False)
    except (TypeError, ValueError):
        raise FauveError(f"{name} must be a rectangular array of numbers") from None
    return np.asarray(array.filled(np.nan) if hasattr(array, "filled") else array)


def in_angstrom(wavelength: Any, name: str = "wavelength") -> NDArray[np.float64]:
    """Return wavelengths in Angstrom, from a Quantity or from numbers that already are."""
    if getattr(wavelength, "unit", None) is not None:
        from astropy import units

        try:
            wavelength = units.Quantity(wavelength).to_value(units.AA, units.spectral())
        except units.UnitsError:
            raise FauveError(f"{wavelength.unit} is not a wavelength; give Angstrom") from None
    return as_floats(wavelength, name).astype(np.float64, copy=False)


def check_medium(medium: Any) -> str | None:
    """Return "air", "vacuum" or, where it is not known, None."""
    name = None if medium is None else str(medium).strip().lower()
    if name not in (None, "air", "vacuum"):
        raise FauveError(f"medium is {medium!r}; give 'air' or 'vacuum'")
    return name


def convert_medium(
    wavelength: NDArray[np.float64], source: str | None, target: str | None
) -> NDArray[np.float64]:
    """Convert Angstrom between air and vacuum. An unknown medium changes nothing."""
    if source == target or source is None or target is None:
        return wavelength
    if target == "air":
        return wavelength / _refractive_index(wavelength)
    vacuum = wavelength
    for _ in range(3):
        vacuum = wavelength * _refractive_index(vacuum)
    return vacuum


def _refractive_index(vacuum: NDArray[np.float64]) -> NDArray[np.float64]:
    """Standard air, as the IAU uses it (Morton 2000), held constant in the far ultraviolet."""
    wavenumber2 = (1e4 / np.maximum(vacuum, _SHORTEST_IN_AIR)) ** 2
    return 1 + 8.34254e-5 + 2.406147e-2 / (130 - wavenumber2) + 1.5998e-4 / (38.9 - wavenumber2)


def line_width(wavelength: Any, resolution: Any, fwhm: Any) -> NDArray[np.float64]:
    """Return the line-spread function's sigma in ln(wavelength), or NaN where it is not known."""
    if fwhm is not None:
        return fwhm / FWHM_PER_SIGMA / wavelength
    return (
        np.ones_like(wavelength) / FWHM_PER_SIGMA / (np.nan if resolution is None else resolution)
    )


def doppler(velocity: NDArray[Any] | float) -> NDArray[np.float64]:
    """Return the shift in ln(wavelength) for km/s, where observed = rest x (1 + v/c)."""
    return np.log1p(np.asarray(velocity) / SPEED_OF_LIGHT)
