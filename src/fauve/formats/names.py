"""The names that people give to the columns of a spectrum."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from fauve.formats.units import angstroms_per

_ERRORS = "error err errs errors errorbar sigma sig uncertainty unc noise stddev stdev std sd e"
ERROR_WORDS = tuple(_ERRORS.split())
"""What marks a column as another's one-sigma error, in spectra and in tables of labels alike."""

NOISE = {
    "error": (*ERROR_WORDS, "d", "ferr"),
    "ivar": ("ivar", "invvar", "inversevariance", "ivars"),
    "variance": ("variance", "var", "stat"),
    "relative_error": ("relativeerror",),
}
"""The roles that give the noise, each with the words that mark it."""

_FLUXES = "flux flam flambda f_lambda fluxes spectrum spectra spec sci intensity counts"
_NORMALISED = "flux_norm norm_flux normflux nflux normalised_flux normalized_flux flux_normalized"

ROLES = NOISE | {
    role: tuple(names.replace("_", "").split())
    for role, names in {
        "wavelength": "wavelength wave wavelengths lambda lam wl wav wvl waves spectral_axis awav "
        "waveobs",
        "loglam": "loglam log_lambda log_wavelength log_wave",
        "flux": f"{_FLUXES} {_NORMALISED} flux_normalised flux_density flux_reduced",
        "mask": "mask and_mask pixmask bitmask pixel_flags bad bpm qual quality dq",
        "good": "good gpm valid",
        "resolution": "resolution resolving_power spec_res",
        "fwhm": "fwhm",
        "id": "id ids source_id sobject_id apogee_id target_id specobjid obsid object_id objid "
        "star_id obid object name star target designation",
        "ra": "ra ra_deg raj2000 ra_icrs target_ra",
        "dec": "dec dec_deg dej2000 decj2000 de_icrs target_dec",
    }.items()
}
"""For each role, its usual names in order of preference, without separators."""

FILE_COLUMNS = ("file", "filename", "file_name", "path")

_BRACKETED = re.compile(r"(.*?\S)\s*[(\[](.*)[)\]]")
_ANY_FLUX = re.compile("flux|data|spectrum|spec|sci")
_MEDIA = {"air": "air", "vac": "vacuum", "vacuum": "vacuum", "awav": "air"}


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


@lru_cache(maxsize=256)
def medium_in(text: str) -> str | None:
    """Return the medium that a name such as "wave_vac" states."""
    stated = {_MEDIA[word] for word in words(text) if word in _MEDIA}
    return stated.pop() if len(stated) == 1 else None


def without_medium(label: str) -> str:
    """Return the unit in a label such as "nm, vacuum"."""
    return re.sub(r"(?i)\b((in )?(air|vac|vacuum)|wavelength)\b", "", label).strip(" ,;()[]")


@lru_cache(maxsize=256)
def unit_in(text: str) -> str | None:
    """Return the unit that a name such as "wavelength_nm" states."""
    return next((word for word in words(text) if angstroms_per(word)), None)


def find_role(role: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that most likely plays `role`."""
    return usual_roles(tuple(names)).get(role)


@lru_cache(maxsize=256)
def usual_roles(names: tuple[str, ...]) -> Mapping[str, str]:
    """Return the roles that some of `names` usually play, leaving out the noise."""
    bare = {letters(name): name for name in reversed(names)}
    for name in names:
        kept = "".join(w for w in words(name) if w not in _MEDIA and not angstroms_per(w))
        if kept in ROLES["wavelength"]:
            bare.setdefault(kept, name)
    return {
        role: found
        for role, usual in ROLES.items()
        if role not in NOISE and (found := next((bare[u] for u in usual if u in bare), None))
    }


@lru_cache(maxsize=256)
def noise_of(flux: str, names: tuple[str, ...], is_main: bool) -> Mapping[str, str]:
    """Return the role and name of a flux's own noise, such as "err_reduced" for "flux_reduced".

    A name that mentions no flux, such as "error", belongs to the main one alone.
    """
    preferred = sorted(names, key=lambda name: "flux" not in name)
    bare = {_stem(name): name for name in reversed(preferred)}
    for stem in [_stem(flux)] + [""] * is_main:
        for role, marks in NOISE.items():
            forms = (stem[:i] + mark + stem[i:] for mark in marks for i in range(len(stem) + 1))
            if found := next((bare[form] for form in forms if form in bare), None):
                return {role: found}
    return {}


def _stem(name: str) -> str:
    return _ANY_FLUX.sub("", letters(name))
