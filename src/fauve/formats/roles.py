"""Decide which column of a table is the wavelength, which the flux, and so on."""

import re
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.failures import NoSpectrum
from fauve.formats.names import ROLES, find_role
from fauve.formats.sheet import Sheet
from fauve.wording import first_few

NOISE = ("error", "ivar", "variance")

_RIVALS = (NOISE, ("wavelength", "loglam"), ("resolution", "fwhm"))
_NOT_WAVELENGTHS = {"pixel", "pix", "index", "time", "jd", "mjd", "bjd", "hjd", "phase"}
_LIKE_AN_ERROR = re.compile(r"err|sig|unc|^e$|^e_|^e?[df]$|^ef")
_WEIGHTS = {"weight", "weights", "wt"}
_UNLIKE_AN_ERROR = re.compile(r"flux|sky|cont|model|fit|snr|s/n|tell|back|var|weight|flag")


def assign_roles(sheet: Sheet, wanted: dict[str, str]) -> dict[str, str]:
    """Return the column for each role: the one that is wanted, or else by its name or its place."""
    names = list(sheet.columns)
    chosen = {role: _column(name, names) for role, name in wanted.items()}
    free = [name for name in names if name not in chosen.values()]
    roles = {role: name for role in ROLES if (name := find_role(role, free))}
    for rivals in _RIVALS:
        present = [r for r in rivals if r in chosen] or [r for r in rivals if r in roles]
        roles = {r: name for r, name in roles.items() if r not in rivals or r == present[0]}
    roles |= chosen
    if "flux" in roles and sheet.columns[roles["flux"]].ndim > 1:
        return roles
    if "flux" not in roles or not roles.keys() & {"wavelength", "loglam"}:
        roles = _by_place(sheet, roles, chosen)
    following = [*names, ""][names.index(roles["flux"]) + 1]
    unclaimed = following not in roles.values() and not roles.keys() & set(NOISE)
    if unclaimed and following in _WEIGHTS:
        raise FauveError(
            f"the column {following} may be an inverse variance; if so, give "
            f"--column ivar={following}, and if not, remove it"
        )
    return roles | {"error": following} if unclaimed and _LIKE_AN_ERROR.search(following) else roles


def _column(name: str, names: list[str]) -> str:
    if name in names:
        return name
    if name.isdigit() and 0 < int(name) <= len(names):
        return names[int(name) - 1]
    raise NoSpectrum(f"there is no column {name!r}; choose from {_listed(names)}")


def _by_place(sheet: Sheet, named: dict[str, str], chosen: dict[str, str]) -> dict[str, str]:
    """Take a narrow table, or one with a chosen column, to start with wavelength and flux."""
    names = list(sheet.columns)
    refusal = NoSpectrum(
        f"no wavelength and flux were recognised among the columns {_listed(names)}; if this is "
        "a spectrum, say which they are (--column wavelength=1 --column flux=2 --column error=3)"
    )
    narrow = len(names) <= 3 and len({column.shape for column in sheet.columns.values()}) == 1
    if len(names) < 2 or not (narrow or chosen.keys() & {"flux", *NOISE}):
        raise refusal
    axis = "loglam" if "loglam" in chosen or named.get("loglam") == names[0] else "wavelength"
    roles = {axis: names[0], "flux": names[1]} | chosen
    # With no header at all, a cell that is no number is more likely a slip than a label.
    first = sheet.numbers(roles[axis]) if names[0] == "1" else sheet.columns[roles[axis]]
    if axis not in chosen and (names[0] in _NOT_WAVELENGTHS or not _is_monotonic(first)):
        raise refusal
    if len(names) == 3 and names[2] not in roles.values() and not chosen.keys() & set(NOISE):
        role = next((role for role in (*NOISE, "mask") if named.get(role) == names[2]), None)
        if role or (named.get("flux") != names[1] and not _UNLIKE_AN_ERROR.search(names[2])):
            roles[role or "error"] = names[2]
    if len(set(roles.values())) < len(roles):
        raise refusal
    return roles


def _is_monotonic(column: Any) -> bool:
    """Tell whether a column runs one way, but for steps back where orders overlap."""
    if column.ndim != 1 or len(column) < 3 or (values := column[:]).dtype.kind not in "fiu":
        return False
    steps = np.diff(values.astype(float))
    return bool(max(np.mean(steps > 0), np.mean(steps < 0)) > 0.9)


def _listed(names: list[str]) -> str:
    return first_few([name[:30] for name in names], 12)
