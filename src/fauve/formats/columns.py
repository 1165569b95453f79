"""Find the spectra in any table: one pixel a row, or one spectrum a row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.contents import Contents
from fauve.formats.failures import NoSpectrum
from fauve.formats.lazy import Lazy, derived, padded
from fauve.formats.names import ROLES, find_role, medium_in, unit_in
from fauve.formats.options import ReadOptions
from fauve.formats.sheet import Sheet, as_number
from fauve.formats.units import angstroms_per

LAYOUT_VERSION = 1
"""Of the files of many spectra that fauve writes."""

_NOISE = ("error", "ivar", "variance")
_OF_PIXELS = ("flux", "wavelength", "loglam", *_NOISE, "mask", "resolution", "fwhm")
_NOT_WAVELENGTHS = {"pixel", "pix", "index", "time", "jd", "mjd", "bjd", "hjd", "phase"}
_NOT_ERRORS = {"sky", "continuum", "cont", "model", "fit", "snr", "telluric", "background"}

# A "resolution" under this is a width in some unit, and no resolving power.
_LEAST_RESOLUTION = 20


def read(sheet: Sheet, options: ReadOptions) -> Contents:
    """Describe the spectra in a table or a group of arrays."""
    if (as_number(sheet.meta.get("fauvever")) or 0) > LAYOUT_VERSION:
        raise FauveError("a newer fauve wrote this file; upgrade fauve")
    roles = _assign_roles(sheet, dict(options.columns))
    arrays = {role: sheet.numbers(roles[role]) for role in _OF_PIXELS if role in roles}
    name = roles.get("wavelength", "")
    label = sheet.units.get(name, "")
    unit = label if angstroms_per(label) else unit_in(label) or label or unit_in(name)
    if "loglam" in arrays:
        arrays["wavelength"] = derived(arrays.pop("loglam"), lambda x: 10 ** x.astype(float))
    if "fwhm" in arrays and (size := angstroms_per(sheet.units.get(roles["fwhm"], ""))):
        arrays["fwhm"] = derived(arrays["fwhm"], lambda width: width * size)
    ids = sheet.text(roles["id"]) if "id" in roles else None
    arrange = _one_spectrum_a_row if arrays["flux"].ndim > 1 else _one_pixel_a_row
    arrays, per_spectrum = arrange(arrays, ids)
    fields = _stated(sheet) | arrays
    if "resolution" in arrays or ("fwhm" in fields and "resolution" in fields):
        fields.pop("fwhm" if "resolution" in arrays or "fwhm" not in arrays else "resolution", None)
    for role in ("ra", "dec"):
        if role in roles and (values := per_spectrum(sheet.columns[roles[role]])) is not None:
            fields[role] = values
    fields["barycentric"] = per_spectrum(sheet.look_up("barycentric"))
    fields["medium"] = medium_in(f"{name} {label}") or fields["medium"]
    return Contents(
        **fields,
        unit=unit or sheet.meta.get("unit"),
        look_up=lambda key: per_spectrum(sheet.look_up(key)),
    )


def _assign_roles(sheet: Sheet, chosen: dict[str, str]) -> dict[str, str]:
    """Return the column for each role: the one chosen, or else by its name, or by its place."""
    names = list(sheet.columns)
    for role, name in chosen.items():
        if name not in names and not (name.isdigit() and 0 < int(name) <= len(names)):
            raise NoSpectrum(f"there is no column {name!r}; choose from {_listed(names)}")
        chosen[role] = name if name in names else names[int(name) - 1]
    free = [name for name in names if name not in chosen.values()]
    roles = {role: name for role in ROLES if (name := find_role(role, free))}  # type: ignore[assignment]
    for rivals in (_NOISE, ("wavelength", "loglam"), ("resolution", "fwhm")):
        present = [r for r in rivals if r in chosen] or [r for r in rivals if r in roles]
        roles = {r: name for r, name in roles.items() if r not in rivals or r == present[0]}
    roles |= chosen
    on_axis = "wavelength" in roles or "loglam" in roles
    if "flux" in roles and (on_axis or sheet.columns[roles["flux"]].ndim > 1):
        return roles
    return _roles_by_place(sheet, roles, chosen)


def _roles_by_place(sheet: Sheet, named: dict[str, str], chosen: dict[str, str]) -> dict[str, str]:
    """Take a narrow table, or one whose flux was chosen, to start with wavelength and flux."""
    names = list(sheet.columns)
    refusal = NoSpectrum(
        f"no wavelength and flux were recognised among the columns {_listed(names)}; if this is "
        "a spectrum, say which they are (--column wavelength=1 --column flux=2 --column error=3)"
    )
    if len(names) < 2 or (len(names) > 3 and not chosen.keys() & {"flux", *_NOISE}):
        raise refusal
    axis = "loglam" if "loglam" in chosen or named.get("loglam") == names[0] else "wavelength"
    roles = {axis: names[0], "flux": names[1]} | chosen
    first = sheet.columns[roles[axis]]
    if axis not in chosen and (names[0] in _NOT_WAVELENGTHS or not _is_monotonic(first)):
        raise refusal
    if len(names) == 3 and names[2] not in roles.values() and not chosen.keys() & set(_NOISE):
        role = next((role for role in (*_NOISE, "mask") if named.get(role) == names[2]), None)
        if role or (named.get("flux") != names[1] and names[2] not in _NOT_ERRORS):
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
    return ", ".join(name[:30] for name in names[:12]) + (", ..." if len(names) > 12 else "")


def _one_spectrum_a_row(
    arrays: dict[str, Any], ids: Any
) -> tuple[dict[str, Any], Callable[..., Any]]:
    """Return the fields, and a function that gives any column's value for each spectrum."""
    shape = arrays["flux"].shape
    if "wavelength" in arrays and arrays["wavelength"].shape == shape[:1] != shape[1:]:
        arrays = {role: a[:].T if a.shape == shape else a for role, a in arrays.items()}
    n, n_pixels = arrays["flux"].shape[0], arrays["flux"].shape[-1]
    for role, array in list(arrays.items()):
        if array.shape == (1, n_pixels) and n > 1:
            arrays[role] = array[:][0]
        elif array.shape == (n,) != (n_pixels,):
            arrays[role] = derived(array, lambda values: values[:, None], (n, 1))
            if role == "mask":  # A grade for the whole spectrum says nothing of its pixels.
                del arrays[role]
    if ids is not None:
        if ids.shape != (n,):
            raise FauveError(f"there are {len(ids):,} ids for {n:,} spectra; give one for each")
        arrays["ids"] = ids
    return arrays, lambda column: column if getattr(column, "shape", ())[:1] in ((), (n,)) else None


def _one_pixel_a_row(arrays: dict[str, Any], ids: Any) -> tuple[dict[str, Any], Callable[..., Any]]:
    """Like `_one_spectrum_a_row`. Rows with the same id make one spectrum."""
    n_rows = len(arrays["flux"])
    if n_rows < 2:
        raise NoSpectrum("the table has fewer than two pixels; fetch or write it again")
    arrays = {role: a[:] if len(a) > 1 else a[:][0] for role, a in arrays.items()}
    labels = None if ids is None or len(ids) not in (1, n_rows) else ids[:]
    order, starts = _group(labels)
    if labels is not None and len(starts) < n_rows:
        firsts = starts if order is None else order[starts]
    else:  # An id that changes with every pixel only counts the rows.
        labels, firsts = None, np.zeros(1, int)
    if len(firsts) > 1:
        lengths = np.diff(starts, append=n_rows)
        for role, values in arrays.items():
            values = values if role == "mask" else values.astype(np.result_type(values, np.float32))
            arrays[role] = padded(values if order is None else values[order], starts, lengths)
    if labels is not None:
        arrays["ids"] = labels[firsts]

    def per_spectrum(column: Any) -> Any:
        if not isinstance(column, Lazy | np.ndarray):
            return column
        return column[:1] if len(firsts) == 1 else column[:][firsts]

    return arrays, per_spectrum


def _group(labels: Any) -> tuple[Any, Any]:
    """Return an order that brings equal labels together, or None, and where each group starts."""
    if labels is None:
        return None, np.zeros(1, int)
    starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    if len(set(labels[starts].tolist())) == len(starts):
        return None, starts
    _, first, group = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first[group], kind="stable")
    return order, np.flatnonzero(np.diff(first[group][order], prepend=-1))


def _stated(sheet: Sheet) -> dict[str, Any]:
    """Return what the metadata say of all the spectra."""
    meta = sheet.meta
    fields = {role: as_number(meta.get(role)) for role in ("error", "fwhm", "ra", "dec")}
    powers = (as_number(meta.get(key)) for key in ("resolution", "resolving_power", "spec_res"))
    fields["resolution"] = next((r for r in powers if r and r >= _LEAST_RESOLUTION), None)
    ids = (meta.get(key) for key in ("id", "ids", "source_id", "obid", "object"))
    found: dict[str, Any] = {key: value for key, value in fields.items() if value is not None}
    found["ids"] = next((str(value) for value in ids if value not in (None, "")), None)
    for key in ("medium", "correlation", "arms"):
        value = sheet.columns[key][:] if key in sheet.columns else meta.get(key)
        found[key] = value
    media = {medium_in(str(medium)) for medium in np.unique(np.asarray(found["medium"], str))}
    if len(media) > 1:
        raise FauveError("some rows are in air and some in vacuum; put them in separate files")
    found["medium"] = media.pop()
    found["arms"] = () if found["arms"] is None else tuple(np.ravel(found["arms"]))
    return found
