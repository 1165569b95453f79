"""Find the spectra in any table: one pixel a row, or one spectrum a row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.contents import Contents
from fauve.formats.failures import NoSpectrum
from fauve.formats.lazy import Lazy, derived, padded
from fauve.formats.names import medium_in, unit_in, without_medium
from fauve.formats.options import ReadOptions
from fauve.formats.roles import NOISE, assign_roles
from fauve.formats.sheet import Sheet, as_number, as_text
from fauve.formats.units import LEAST_RESOLUTION, angstroms_per

LAYOUT_VERSION = 1
"""Of the files of many spectra that fauve writes."""

_OF_PIXELS = ("flux", "wavelength", "loglam", *NOISE, "mask", "resolution", "fwhm")


def read(sheet: Sheet, options: ReadOptions) -> Contents:
    """Describe the spectra in a table or a group of arrays."""
    if (as_number(sheet.meta.get("fauvever")) or 0) > LAYOUT_VERSION:
        raise FauveError("a newer fauve wrote this file; upgrade fauve")
    roles = assign_roles(sheet, dict(options.columns))
    arrays = _pixel_arrays(sheet, roles)
    arrange = _one_spectrum_a_row if arrays["flux"].ndim > 1 else _one_pixel_a_row
    arrays, per_spectrum = arrange(arrays, sheet.text(roles["id"]) if "id" in roles else None)
    fields = _stated(sheet)
    if arrays.keys() & {"resolution", "fwhm"}:
        fields["resolution"] = fields["fwhm"] = None
    named = {role: roles.get(role) for role in ("ra", "dec")} | {"barycentric": "barycentric"}
    for field, name in named.items():
        if name in sheet.columns:
            fields[field] = per_spectrum(sheet.columns[name])
    axis = roles.get("wavelength", "")
    label = sheet.units.get(axis, "")
    fields["medium"] = medium_in(f"{axis} {label}") or fields["medium"]
    return Contents(
        **fields | arrays,
        unit=without_medium(label) or unit_in(axis) or sheet.meta.get("unit"),
        look_up=lambda key: per_spectrum(sheet.look_up(key)),
    )


def _pixel_arrays(sheet: Sheet, roles: dict[str, str]) -> dict[str, Any]:
    arrays = {role: sheet.numbers(roles[role]) for role in _OF_PIXELS if role in roles}
    if "loglam" in arrays:
        arrays["wavelength"] = derived(arrays.pop("loglam"), lambda x: 10 ** x.astype(float))
    if "fwhm" in arrays and (size := angstroms_per(sheet.units.get(roles["fwhm"], ""))):
        arrays["fwhm"] = derived(arrays["fwhm"], lambda width: width * size)
    return arrays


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
    """Return what the metadata, and arrays beside the table, say of the spectra."""
    meta = sheet.meta
    keys = ("error", "fwhm", "ra", "dec", "barycentric")
    fields: dict[str, Any] = {key: as_number(meta.get(key)) for key in keys}
    powers = (as_number(meta.get(key)) for key in ("resolution", "resolving_power", "spec_res"))
    if power := next((power for power in powers if power and power >= LEAST_RESOLUTION), None):
        fields["resolution"], fields["fwhm"] = power, None
    ids = (meta.get(key) for key in ("id", "ids", "source_id", "obid", "object"))
    fields["ids"] = next((str(value) for value in ids if value not in (None, "")), None)
    medium, lags, arms = (_whole(sheet, key) for key in ("medium", "correlation", "arms"))
    media = {medium_in(word) for word in np.unique(as_text(medium))}
    if len(media) > 1:
        raise FauveError("some rows are in air and some in vacuum; put them in separate files")
    fields["medium"] = media.pop() if media else None
    fields["correlation"] = lags if np.ndim(lags) else as_number(lags)
    fields["arms"] = tuple(arms) if np.ndim(arms) == 1 else ()
    return fields


def _whole(sheet: Sheet, name: str) -> Any:
    return sheet.columns[name][:] if name in sheet.columns else sheet.meta.get(name)
