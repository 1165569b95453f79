"""The names that people give to the columns of a spectrum."""

import re
from collections.abc import Iterable
from functools import lru_cache

from fauve.formats.units import angstroms_per

_ERRORS = "error err errs errors sigma sig uncertainty unc noise stddev stdev std sd"
_FLUXES = "flux flam flambda f_lambda fluxes spectrum spectra spec sci intensity counts"
_NORMALISED = "flux_norm norm_flux normflux nflux normalised_flux normalized_flux flux_normalized"

ROLES = {
    role: tuple(names.replace("_", "").split())
    for role, names in {
        "wavelength": "wavelength wave wavelengths lambda lam wl wav wvl waves spectral_axis awav",
        "loglam": "loglam log_lambda log_wavelength log_wave",
        "flux": f"{_FLUXES} {_NORMALISED} flux_normalised flux_density flux_reduced",
        "error": " ".join(f"flux{word} {word}flux {word}" for word in _ERRORS.split())
        + " e_flux d_flux flux_e ferr err_reduced",
        "ivar": "ivar flux_ivar invvar inverse_variance ivars",
        "variance": "variance var flux_var flux_variance stat",
        "mask": "mask and_mask pixmask bitmask bad qual quality dq",
        "resolution": "resolution resolving_power spec_res",
        "fwhm": "fwhm",
        "id": "id ids source_id sobject_id apogee_id target_id specobjid obsid object_id objid "
        "star_id obid object name star target designation",
        "ra": "ra ra_deg raj2000 ra_icrs target_ra",
        "dec": "dec dec_deg dej2000 decj2000 de_icrs target_dec",
    }.items()
}
"""For each role, its usual names in order of preference, without separators."""

_BRACKETED = re.compile(r"(.*?\S)\s*[(\[](.*)[)\]]")
_MEDIA = {"air": "air", "vac": "vacuum", "vacuum": "vacuum"}


def split_unit(heading: str) -> tuple[str, str]:
    """Split "Wavelength (nm)" into the name "wavelength" and the unit "nm"."""
    found = _BRACKETED.fullmatch(heading := heading.strip())
    name, unit = found.groups() if found else (heading, "")
    return "_".join(name.lower().split()), unit


def words(text: str) -> list[str]:
    """Return the runs of letters and digits in a name or a unit."""
    return re.findall(r"[^\W_]+", text.lower())


def letters(name: str) -> str:
    """Return a name without its case, spaces and punctuation."""
    return "".join(words(name))


def medium_in(text: str) -> str | None:
    """Return the medium that a name such as "wave_vac" states."""
    stated = {_MEDIA[word] for word in words(text) if word in _MEDIA}
    return stated.pop() if len(stated) == 1 else None


def without_medium(label: str) -> str:
    """Return the unit in a label such as "nm, vacuum"."""
    return re.sub(r"\b(in )?(air|vac|vacuum)\b", "", label, flags=re.IGNORECASE).strip(" ,;()")


def unit_in(text: str) -> str | None:
    """Return the unit that a name such as "wavelength_nm" states."""
    return next((word for word in words(text) if angstroms_per(word)), None)


def find_role(role: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that most likely plays `role`."""
    return _find_role(role, tuple(names))


@lru_cache(maxsize=256)
def _find_role(role: str, names: tuple[str, ...]) -> str | None:
    bare = {letters(name): name for name in reversed(names)}
    if role == "wavelength":
        for name in names:
            kept = (w for w in words(name) if w not in _MEDIA and not angstroms_per(w))
            bare.setdefault("".join(kept), name)
    return next((bare[usual] for usual in ROLES[role] if usual in bare), None)
