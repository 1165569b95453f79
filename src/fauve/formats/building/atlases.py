"""Published libraries of models whose files are not laid out as spectra.

Lyon's PHOENIX grids (BT-Settl, AMES-Cond, NextGen) follow phoenix.ens-lyon.fr/Grids/FORMAT. The
atlases of STScI's CDBS (Kurucz 1993, Castelli & Kurucz 2004, PHOENIX) follow the Synphot Data
User's Guide, appendix A.
"""

import re
from array import array
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from io import TextIOWrapper
from itertools import chain
from pathlib import Path

import numpy as np

from fauve.errors import FauveError
from fauve.formats.containers import kind_of
from fauve.formats.contents import MOST_PIXELS, Contents
from fauve.formats.fits.hdus import Hdu

COMPANIONS = re.compile(r"WAVE_PHOENIX.*|catalog\.fits|AA_README.*")
"""The names of files that lie among a library's models, and are none."""

_LYON_NAME = re.compile(r"lte(\d{3}(?:\.\d+)?)([-+][\d.]+?)([-+]\d\.\d+)(?:a([-+]\d\.\d+))?\.")
_LYON_SUFFIX = re.compile(r"\.7(\.spec)?(\.(gz|bz2|xz))?$")
# A minus sign may be all that parts two columns. More may follow, which identify lines.
_LYON_LINE = re.compile(
    r"\s*(\d+\.\d*(?:[DE][-+]\d\d)?)(?:\s+|(?=-))(-?\d*\.\d+(?:[DE][-+]\d\d)?)(?![\d.DE])"
)
_LONGEST_LINE = 4096
# Newer grids store log10(erg/s/cm2/cm). Older ones differ by a factor, which a continuum takes up.
_PER_ANGSTROM = -8
_HIGHEST_LOGARITHM = 60

_CDBS_NAME = re.compile(r"[a-z]+([mp])(\d\d)_(\d+)\.fits")
_CDBS_COLUMN = re.compile(r"g\d\d")


def named_parameters(path: Path) -> dict[str, float]:
    """Return the parameters in the name of one of these libraries' files."""
    if found := _LYON_NAME.match(path.name):
        # The dash before log g is only a dash, so a plus sign marks a log g below zero.
        values = round(100 * float(found[1]), 6), -float(found[2]), found[3], found[4] or 0
        names = "teff", "logg", "mh", "alpha"
        return {name: float(value) + 0.0 for name, value in zip(names, values, strict=True)}
    if found := _CDBS_NAME.match(path.name):
        return {"teff": float(found[3]), "mh": int(found[2]) / (10 if found[1] == "p" else -10)}
    return {}


def lyon_model(path: Path) -> Contents | None:
    """Read a `.7` file, whose lines are in no order and hold the logarithm of the flux.

    Under another suffix, Fortran's exponents tell it from a copy that has been converted.
    """
    if not ((is_original := _LYON_SUFFIX.search(path.name)) or _LYON_NAME.match(path.name)):
        return None
    with path.open("rb") as raw:
        kind = kind_of(raw)
        file = import_module(kind).open(raw) if kind in ("gzip", "bz2", "lzma") else raw
        text = TextIOWrapper(file, "utf-8-sig", "replace")
        lines = iter(partial(text.readline, _LONGEST_LINE), "")
        first = next(lines, "")
        if not (is_original or ((found := _LYON_LINE.match(first)) and "D" in found[2])):
            return None
        wavelength, logarithm = _lyon_columns(chain([first], lines))
    if not len(logarithm):
        raise FauveError("the file is empty; fetch it again")
    if logarithm.max() > _HIGHEST_LOGARITHM:
        raise FauveError("column 2 is not log10 of the flux, as in a .7 file; name this one .txt")
    order = np.argsort(wavelength, kind="stable")
    flux = 10 ** (logarithm[order] + _PER_ANGSTROM)
    return Contents(flux, wavelength=wavelength[order], medium="vacuum")


def _lyon_columns(lines: Iterator[str]) -> np.ndarray:
    values = array("d")
    for number, line in enumerate(lines, 1):
        if number > MOST_PIXELS:
            raise FauveError(f"the model has over {MOST_PIXELS:,} lines; cut it to what you need")
        if found := _LYON_LINE.match(line.replace("D", "E")):
            values.extend(map(float, found.groups()))
        elif line.strip():
            raise FauveError(
                f"line {number} does not start with a wavelength and log10 of the flux, as in "
                "PHOENIX's .7 files; fetch the file again"
            )
    return np.reshape(values, (-1, 2)).T


def cdbs_models(hdus: list[Hdu]) -> list[tuple[Contents, float]] | None:
    """Return each model of a table whose columns are `g00` to `g50`, with its log g."""
    if (table := next((hdu for hdu in hdus if hdu.is_table), None)) is None:
        return None
    sheet = table.sheet
    if "wavelength" not in sheet.columns or not any(map(_CDBS_COLUMN.fullmatch, sheet.columns)):
        return None
    model = partial(
        Contents,
        wavelength=sheet.numbers("wavelength")[:],
        unit=sheet.units.get("wavelength", "Angstrom"),
        medium="vacuum",
        look_up=lambda key: table.header.get(key, hdus[0].header.get(key)),
    )
    fluxes = {
        name: sheet.numbers(name)[:] for name in filter(_CDBS_COLUMN.fullmatch, sheet.columns)
    }
    # A gravity that has no model at this temperature has a column of zeros.
    return [(model(flux), int(name[1:]) / 10) for name, flux in fluxes.items() if flux.any()]


def refuse_intensities(hdus: list[Hdu]) -> None:
    for angles in (hdu for hdu in hdus if hdu.name == "MU"):
        count = f"{angles.shape[-1]} angles" if angles.shape else "several angles"
        raise FauveError(
            f"this holds intensities at {count} (the extension MU), and not the flux of the whole "
            "star; use the library's flux spectra, such as PHOENIX's HiResFITS"
        )
