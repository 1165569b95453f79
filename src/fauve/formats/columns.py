"""Describe the spectra in a sheet, from the user's word, the file's and its layout's in turn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fauve.catalog.meanings import INTEGER_IDS
from fauve.errors import FauveError
from fauve.formats import rows
from fauve.formats.contents import Contents, join_as_arms
from fauve.formats.failures import Unclear
from fauve.formats.fits import observation
from fauve.formats.fits.header import Header
from fauve.formats.layouts.layout import UNKNOWN, Layout, pipelines_velocity
from fauve.formats.lazy import Lazy, derived
from fauve.formats.names import NOISE, medium_in, unit_in, without_medium
from fauve.formats.options import ReadOptions
from fauve.formats.roles import AXES, GROUPINGS, MOST_KINDS, assign_roles, is_keyword
from fauve.formats.sheet import Sheet, as_number, as_text, floats_or_nan
from fauve.formats.units import LEAST_RESOLUTION, angstroms_per
from fauve.spectra.spectra import AT_REST

LAYOUT_VERSION = 1
"""Of the files of many spectra that fauve writes."""

_FITS_IDS = ("OBJECT", "TARGNAME", "OBJNAME")
_OTHER_IDS = ("id", "ids", "source_id", "obid", "object")


def read(sheet: Sheet, layout: Layout, options: ReadOptions) -> Contents:
    """Describe the spectra in a table or a group of arrays."""
    if (as_number(sheet.meta.get("fauvever")) or 0) > LAYOUT_VERSION:
        raise FauveError("a newer fauve wrote this file; upgrade fauve")
    chosen = {role: _located(sheet, role, address) for role, address in options.columns}
    arms = [_known_roles(sheet, layout, arm) for arm in layout.arms]
    if len(arms) > 1:
        arms = [known for known in arms if "flux" in known]
    if "flux" in chosen:
        arms = [known for known in arms if known.get("flux") == chosen["flux"]] or arms[:1]
    return join_as_arms([_read_arm(sheet, layout, options, chosen, known) for known in arms])


def _located(sheet: Sheet, role: str, address: str) -> str:
    if found := sheet.locate(address) or (is_keyword(role, address) and address):
        return found
    raise Unclear(f"there is no column {address!r}")


def _known_roles(sheet: Sheet, layout: Layout, arm: str) -> dict[str, str]:
    """Return the addresses of the layout's roles, adding to the sheet those that it computes."""
    known = {}
    for role, where in layout.columns.items():
        if isinstance(where, str):
            choices = where.format(arm=arm).split()
            found = (a if is_keyword(role, a) else sheet.locate(a) for a in choices)
            if address := next(filter(None, found), None):
                known[role] = address
        elif (values := where(sheet)) is not None:
            known[role] = f"the layout's {role}"
            sheet.columns[known[role]] = values
    return known


def _read_arm(
    sheet: Sheet,
    layout: Layout,
    options: ReadOptions,
    chosen: Mapping[str, str],
    known: Mapping[str, str],
) -> Contents:
    roles = assign_roles(sheet, chosen, known)
    grouping = roles.pop("id") if roles.get("id") in GROUPINGS else None
    arrays, unit = _pixel_arrays(sheet, roles, options.unit)
    flux, is_image = arrays["flux"], "image" in sheet.aliases
    if is_image and "wavelength" not in arrays:
        raise Unclear(f"{roles['flux']} has no wavelength axis (CRVAL1 and CDELT1) or image")
    if is_image and not ("flux" in chosen or "flux" in known or grouping):
        _check_rows_are_spectra(sheet, roles, arrays)
    if flux.ndim > 2:
        raise Unclear(f"nothing says which band of {roles['flux']} is the flux")
    keys = (*layout.id_keys, *(_FITS_IDS if isinstance(sheet.meta, Header) else _OTHER_IDS))
    name = next((str(v) for key in keys if (v := sheet.meta.get(key)) not in (None, "")), None)
    ids = sheet.text(roles["id"]) if "id" in roles else None
    if is_image and ids is not None and ids.shape != flux.shape[:-1]:
        ids = None
    chosen_id = roles.get("id") if "id" in chosen else None
    name = None if grouping == "each" else name
    is_own = "fauvever" in sheet.meta
    if flux.ndim == 2:
        grouping = grouping or ("each" if is_own else None)
        found = rows.one_spectrum_a_row(arrays, ids, sheet, grouping, is_image or bool(name))
    else:
        found = rows.one_pixel_a_row(arrays, ids, sheet, grouping or chosen_id)
    arrays = found.arrays
    n_spectra = 1 if arrays["flux"].ndim == 1 else len(arrays["flux"])
    alone = n_spectra == 1
    fields = _stated(sheet, alone)
    if widths := arrays.keys() & {"resolution", "fwhm"}:
        fields["resolution"] = fields["fwhm"] = None
        # A survey's widths are each star's own, and so need not keep its fit apart from others'.
        arrays |= {r: arrays[r][None] for r in widths if r in known and arrays[r].ndim == 1}
    elif fields.get("resolution") is None and fields.get("fwhm") is None:
        fields["resolution"] = layout.resolving_power(sheet)
    for field in ("ra", "dec", "barycentric"):
        if (column := sheet.columns.get(roles.get(field, field))) is not None:
            fits = not is_image or column.shape == flux.shape[:-1]
            fields[field] = found.per_spectrum(column) if fits else fields.get(field)
    axis = roles.get("wavelength", "")
    fields["medium"] = sheet.medium(axis) or fields["medium"] or layout.medium
    fields["unit"] = unit or unit_in(axis) or fields.get("unit") or layout.unit
    fields["arms"] = fields["arms"] or found.arms
    # The OBJECT of many spectra is their field.
    named = alone or bool(layout.id_keys) or not isinstance(sheet.meta, Header)
    contents = Contents(
        **fields | arrays,
        mask_bits=layout.mask_bits,
        ids=name if found.ids is None and named else found.ids,
        look_up=lambda key: found.per_spectrum(sheet.look_up(key, n_spectra)),
        layout=layout.name,
        instrument=str(sheet.meta.get("fauveins", "")) or layout.instrument,
        origin=roles,
        sheet=sheet,
    )
    _set_frame(contents, sheet, layout)
    # A survey gives a weight of zero on purpose.
    if not is_own and (layout is UNKNOWN or "ivar" not in roles):
        contents.drop_void_errors()
    layout.finish(contents, sheet)
    contents.ids = found.ids if chosen_id else contents.ids
    if (integer_id := roles.get("id", layout.integer_id)) in INTEGER_IDS and grouping != "each":
        contents.integer_id = integer_id
    if layout.velocity:
        *names, size = layout.velocity
        contents.facts |= pipelines_velocity(*(size * _one_each(contents, n) for n in names))
    if options.exposures:
        _date_and_split(contents, sheet, layout)
    return contents


def _one_each(contents: Contents, key: str) -> Any:
    """Return a header's value or a column as a float for each spectrum, or else NaN."""
    is_in_header = len(contents) == 1 and key in contents.sheet.meta
    value = contents.sheet.meta[key] if is_in_header else contents.look_up(key)
    if not getattr(value, "shape", ()):
        return np.nan if (number := as_number(value)) is None else number
    return floats_or_nan(value[:]) if value.shape == (len(contents),) else np.nan


def _date_and_split(contents: Contents, sheet: Sheet, layout: Layout) -> None:
    if contents.ids is None:
        raise FauveError(
            "nothing says which star these exposures are of; name the ids (--column id=NAME)"
        )
    middle = None
    if isinstance(sheet.meta, Header) and len(contents) == 1:
        middle = observation.middle_of_exposure(sheet.meta)
    contents.facts["mjd"] = middle or _one_each(contents, "mjd")
    layout.split(contents, sheet)


def _pixel_arrays(
    sheet: Sheet, roles: Mapping[str, str], unit: str | None
) -> tuple[dict[str, Any], str | None]:
    """Return the arrays in the terms of `Spectra`, and the wavelengths' unit if it is stated."""
    wanted = ("flux", *AXES, *NOISE, "resolution", "fwhm")
    arrays = {role: sheet.numbers(roles[role]) for role in wanted if role in roles}
    arrays |= {role: sheet.flags(roles[role]) for role in ("mask", "good") if role in roles}
    for role, array in arrays.items():
        if array.ndim > 2 and sum(size > 1 for size in array.shape) <= 2:
            arrays[role] = np.atleast_2d(array[:].squeeze())
    flux = arrays["flux"]
    for role, (becomes, change) in _CONVERSIONS.items():
        if role in arrays:
            arrays[becomes] = derived(arrays.pop(role), change)
    if (relative := arrays.pop("relative_error", None)) is not None:
        arrays["error"] = Lazy(flux.shape, lambda i, j: abs(relative[i:j] * flux[i:j]))
    if "fwhm" in arrays and (size := angstroms_per(sheet.units.get(roles["fwhm"], ""))):
        arrays["fwhm"] = derived(arrays["fwhm"], lambda width: width * size)
    if "wavelength" not in arrays:
        axis, unit = sheet.axis(roles["flux"], unit)
        if axis is not None:
            arrays["wavelength"] = axis[0] if flux.ndim < axis.ndim else axis
        return arrays, unit
    label = without_medium(sheet.units.get(roles.get("wavelength", ""), ""))
    # A unit that is not UTF-8, such as Windows' Angstrom sign, is as good as unstated.
    return arrays, label if label and "\ufffd" not in label else None


@np.errstate(divide="ignore", invalid="ignore")
def _root(variance: Any) -> Any:
    return np.sqrt(variance)


@np.errstate(divide="ignore", invalid="ignore")
def _inverse_root(ivar: Any) -> Any:
    return 1 / np.sqrt(ivar)


_CONVERSIONS = {
    "loglam": ("wavelength", lambda logarithm: 10 ** logarithm.astype(float)),
    "ivar": ("error", _inverse_root),
    "variance": ("error", _root),
    "good": ("mask", lambda good: ~(good > 0)),
}


def _check_rows_are_spectra(sheet: Sheet, roles: Mapping[str, str], arrays: dict[str, Any]) -> None:
    """A few bare rows may as well be one star's flux, errors and sky."""
    shape = arrays["flux"].shape
    if len(shape) != 2 or not 1 < shape[0] <= MOST_KINDS:
        return
    has_partner = sum(array.shape == shape for array in arrays.values()) > 1
    has_table = any(column.shape == shape[:1] for column in sheet.columns.values())
    if roles["flux"].startswith("hdu") and not (has_partner or has_table):
        raise Unclear(f"nothing says what the {shape[0]} rows of {roles['flux']} are")


def _stated(sheet: Sheet, alone: bool) -> dict[str, Any]:
    """Return what the metadata, and arrays beside the table, say of the spectra."""
    meta = sheet.meta
    if isinstance(meta, Header):  # Here FWHM is the seeing.
        fields, meta = observation.stated_facts(meta, alone), {}
    else:
        keys = ("error", "fwhm", "ra", "dec", "barycentric")
        fields = {key: as_number(meta.get(key)) for key in keys} | {"unit": meta.get("unit")}
        powers = (as_number(meta.get(key)) for key in ("resolution", "resolving_power", "spec_res"))
        if power := next((power for power in powers if power and power >= LEAST_RESOLUTION), None):
            fields["resolution"], fields["fwhm"] = power, None
    stated: list[Any] = [
        sheet.columns[key][:] if key in sheet.columns else meta.get(key)
        for key in ("medium", "correlation", "arms")
    ]
    medium, lags, arms = stated
    media = set() if medium is None else {medium_in(word) for word in np.unique(as_text(medium))}
    if len(media) > 1:
        raise FauveError("some rows are in air and some in vacuum; put them in separate files")
    fields["medium"] = media.pop() if media else fields.get("medium")
    fields["correlation"] = lags if lags is None or np.ndim(lags) else as_number(lags)
    fields["arms"] = tuple(arms) if arms is not None and np.ndim(arms) == 1 else ()
    return fields


def _set_frame(contents: Contents, sheet: Sheet, layout: Layout) -> None:
    """Correct velocities to the barycentre once, and only where they are known to need it."""
    contents.frame = sheet.fact("SPECSYS") or layout.frame
    if AT_REST in sheet.columns and np.all(sheet.flags(AT_REST)[:] == 1):
        contents.frame = "SOURCE"
    elif AT_REST in sheet.columns and sheet.shape(AT_REST) == (len(contents),):
        contents.facts[AT_REST] = sheet.flags(AT_REST)[:] == 1
    if contents.frame != "SOURCE" and (sheet.fact("DOPCOR") or sheet.fact("DOPCOR01")):
        contents.frame = "DOPCOR"
    moving = contents.frame in ("TOPOCENT", "GEOCENTR") and contents.barycentric is None
    if moving and isinstance(sheet.meta, Header) and len(contents) == 1:
        contents.barycentric = observation.barycentric_correction(sheet.meta)
