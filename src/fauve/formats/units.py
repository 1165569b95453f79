"""The unit of a file's wavelengths."""

from functools import lru_cache
from typing import Any

import numpy as np

from fauve.errors import FauveError

LEAST_RESOLUTION = 20
"""A stated "resolution" under this is a width in some unit, and no resolving power."""

_SPELLINGS = {
    1.0: "a aa å ang angs angstrom angstroem ångström 0.1nm",
    10.0: "nm nanometer nanometre",
    1e4: "um µm μm micron micrometer micrometre",
    1e7: "mm",
    1e8: "cm",
    1e10: "m meter metre",
}
_ANGSTROMS = {name: size for size, names in _SPELLINGS.items() for name in names.split()}


@lru_cache(maxsize=256)
def angstroms_per(unit: str) -> float | None:
    """Return the length of a unit in Angstrom, or None if it is not a known length."""
    name = unit.lower().replace(" ", "")
    return _ANGSTROMS.get(name) or (_ANGSTROMS.get(name[:-1]) if name[3:].endswith("s") else None)


def to_angstrom(wavelength: Any, unit: str | None) -> Any:
    """Convert from a stated unit, which may be a frequency, or from the only plausible one."""
    if size := angstroms_per(unit) if unit else _plausible_unit(wavelength):
        return wavelength if size == 1 else wavelength * size
    from astropy import units

    try:
        with np.errstate(divide="ignore"):
            return units.Unit(unit).to(units.AA, wavelength, units.spectral())
    except (ValueError, units.UnitsError):
        raise FauveError(
            f"the wavelengths are in {unit!r}, which is not known; give their unit (--unit)"
        ) from None


def _plausible_unit(wavelength: Any) -> float:
    """Starlight is seen from the Lyman limit to the mid infrared, which mostly settles it."""
    if wavelength.size and wavelength.item(-1) > 3000:
        return 1.0
    known = wavelength[wavelength > 0]
    if not known.size or known.max() > 3000:
        return 1.0
    if known.max() < 100:
        return 1e10 if known.max() < 3e-5 else 1e4
    if known.min() < 900:
        return 10.0
    raise FauveError(
        f"wavelengths of {known.min():g} to {known.max():g} could be Angstrom or nm; "
        "give their unit (--unit)"
    )
