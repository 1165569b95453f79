"""Put blocks of spectra together: end to end as more objects, or side by side as more arms."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.catalog.meanings import INTEGER_IDS
from fauve.errors import FauveError
from fauve.spectra.spectra import Spectra
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, convert_medium

# What stands in for a field that one part has and another lacks, and what pads a shorter part.
_ABSENT = {"flux": np.nan, "error": 1.0, "mask": False, "wavelength": np.nan}
_ABSENT |= {"resolution": np.nan, "fwhm": np.nan}

ID_IS_MADE_UP = "id is made up"
"""A column that a reader adds for `join_by_id`, which takes it away again."""

_MIXED_ERRORS = "only some of the arms have errors; give them for all or for none"


def concatenate(parts: Sequence[Spectra]) -> Spectra:
    """Join spectra end to end. Shorter ones are padded, and what all share stays shared."""
    if not parts:
        raise FauveError("there are no spectra to join; check the selection")
    if len(parts) == 1:
        return parts[0]
    parts = _in_common_terms(parts)
    n_arms = max(len(part.arms) for part in parts)
    arms = tuple(np.max([part.arms + (0,) * (n_arms - len(part.arms)) for part in parts], axis=0))
    if parts[0].wavelength is None and any(part.arms != arms for part in parts):
        raise FauveError("these spectra differ in length and have no wavelengths; fit them apart")
    fields = {name: _stack_pixels(parts, name, arms) for name in _ABSENT}
    names = dict.fromkeys(name for part in parts for name in part.columns)
    return Spectra(
        **fields,
        medium=parts[0].medium,
        arms=arms,
        correlation=_stack_lags(parts),
        ids=_stack_column(parts, [part.ids for part in parts]),
        notes=_stack_notes(parts),
        columns={n: _stack_column(parts, [_column(part, n) for part in parts]) for n in names},
        barycentric=_stack_velocities(parts, n_arms),
        instrument=_stack_instruments(parts),
        error_known=None if fields["error"] is None else np.concatenate(list(map(_known, parts))),
    )


def join_arms(arms: Sequence[Spectra]) -> Spectra:
    """Join arms or exposures of the same objects, row by row, so that they are fitted together."""
    if len({len(arm) for arm in arms}) != 1:
        raise FauveError("the arms hold different numbers of spectra; give one row per object")
    if len({arm.error is None for arm in arms}) != 1:
        raise FauveError(_MIXED_ERRORS)
    arms = _in_common_terms(arms)
    fields: dict[str, Any] = {}
    for name, absent in _ABSENT.items():
        values = [getattr(arm, name) for arm in arms]
        if _shared(values) and np.ndim(values[0]) == 0:
            fields[name] = values[0]
            continue
        rows = (len(arms[0]),) if any(np.ndim(value) == 2 for value in values) else ()
        pieces = [
            np.broadcast_to(absent if value is None else value, (*rows, arm.n_pixels))
            for arm, value in zip(arms, values, strict=True)
        ]
        fields[name] = np.concatenate(pieces, axis=-1)
    if not all(np.array_equal(arm.correlation, arms[0].correlation) for arm in arms):
        raise FauveError("the arms differ in the correlation of their noise; give one for all")
    moving = any(arm.barycentric is not None for arm in arms)
    doubted = any(arm.error_known is not None for arm in arms)
    return replace(
        arms[0],
        error_known=np.all(list(map(_known, arms)), axis=0) if doubted else None,
        **fields,
        arms=tuple(size for arm in arms for size in arm.arms),
        barycentric=np.hstack([_velocities(arm) for arm in arms]) if moving else None,
    )


def join_by_id(spectra: Spectra, exposures: bool = False) -> Spectra:
    """Join the rows that share an id as the arms of one object, in order of first appearance.

    `exposures` stay apart unless they also share their `mjd`.
    """
    if spectra.ids is None:
        raise FauveError("the spectra have no ids to join them by; give them `ids`")
    names = [name or row for row, name in enumerate(spectra.ids.tolist())]
    # A date that is NaN equals no other.
    keys = list(zip(names, spectra.columns["mjd"].tolist(), strict=True)) if exposures else names
    groups: dict[Hashable, list[int]] = {}
    for row, key in enumerate(keys):
        groups.setdefault(key, []).append(row)
    columns = dict(spectra.columns)
    for row in np.flatnonzero(columns.pop(ID_IS_MADE_UP, 0) == 1).tolist():
        if len(rows := groups[keys[row]]) > 1:
            files = " and ".join(columns["file"][rows[:2]]) if "file" in columns else "the spectra"
            raise FauveError(
                f"{files} would be joined as {str(spectra.ids[row])!r}, which is only a file's "
                "name or a place in a file; name the ids (--column id=NAME), or use join_arms"
            )
    known = _known(spectra)
    if not known.all() and any(len(set(known[rows])) > 1 for rows in groups.values()):
        raise FauveError(_MIXED_ERRORS)
    spectra = spectra.changed(columns=columns)
    if len(groups) == len(spectra):
        return spectra
    return concatenate([join_arms([spectra[row] for row in rows]) for rows in groups.values()])


def _in_common_terms(parts: Sequence[Spectra]) -> list[Spectra]:
    """Express every part in the first one's medium, and all widths in one way."""
    for name in ("wavelength", "medium"):
        if len({getattr(part, name) is None for part in parts}) != 1:
            raise FauveError(f"only some of these spectra state their {name}; give it for all")
    medium = parts[0].medium
    by_resolution = any(part.resolution is not None for part in parts)
    common = []
    for part in parts:
        if part.medium != medium:
            wavelength = convert_medium(part.wavelength, part.medium, medium)
            part = replace(part, wavelength=wavelength, medium=medium)
        if by_resolution and part.fwhm is not None:
            part = replace(part, resolution=1 / FWHM_PER_SIGMA / part.line_width(), fwhm=None)
        common.append(part)
    return common


def _shared(values: Sequence[Any]) -> bool:
    """Tell whether every part has the same value, and it holds for all of a part's spectra."""
    first = values[0]
    return np.ndim(first) < 2 and all(v is first or np.array_equal(v, first) for v in values)


def _stack_pixels(parts: Sequence[Spectra], name: str, arms: tuple[int, ...]) -> Any:
    values = [getattr(part, name) for part in parts]
    if _shared(values) and (np.ndim(values[0]) == 0 or all(part.arms == arms for part in parts)):
        return values[0]
    per_pixel = name == "wavelength" or any(np.shape(v)[-1:] not in ((), (1,)) for v in values)
    dtype = np.result_type(*{value.dtype for value in values if value is not None})
    shape = (sum(map(len, parts)), sum(arms) if per_pixel else 1)
    stacked = np.full(shape, _ABSENT[name], dtype)
    starts = np.cumsum((0, *arms)).tolist()
    row = 0
    for part, value in zip(parts, values, strict=True):
        rows = slice(row, row := row + len(part))
        if value is None:
            continue
        if not per_pixel or part.arms == arms:
            stacked[rows] = value
            continue
        value = np.broadcast_to(value, part.flux.shape)
        for start, size, pixels in zip(starts, part.arms, part.arm_slices, strict=False):
            stacked[rows, start : start + size] = value[:, pixels]
    return stacked


def _stack_lags(parts: Sequence[Spectra]) -> Any:
    values = [part.correlation for part in parts]
    if _shared(values):
        return values[0]
    given = [np.zeros(1) if value is None else value for value in values]
    return _stack_ragged(parts, given)


def _stack_instruments(parts: Sequence[Spectra]) -> Any:
    if all(np.ndim(p.instrument) == 0 and p.instrument == parts[0].instrument for p in parts):
        return parts[0].instrument
    return np.concatenate([np.full(len(part), part.instrument, object) for part in parts])


def _stack_velocities(parts: Sequence[Spectra], n_arms: int) -> Any:
    if all(part.barycentric is None for part in parts):
        return None
    return _stack_ragged(parts, list(map(_velocities, parts)))[:, :n_arms]


def _stack_ragged(parts: Sequence[Spectra], values: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack (k,) or (n, k) arrays of unequal k, filling with zeros."""
    stacked = np.zeros((sum(map(len, parts)), max(value.shape[-1] for value in values)))
    row = 0
    for part, value in zip(parts, values, strict=True):
        stacked[row : (row := row + len(part)), : value.shape[-1]] = value
    return stacked


def _column(part: Spectra, name: str) -> Any:
    if name in INTEGER_IDS and name not in part.columns:
        return np.zeros(len(part), np.int64)
    return part.columns.get(name)


def _stack_column(parts: Sequence[Spectra], columns: Sequence[Any]) -> Any:
    present = [column for column in columns if column is not None]
    if not present:
        return None
    kinds = {column.dtype.kind for column in present}
    complete = len(present) == len(columns)
    # Long integers, such as identifiers, would lose digits if they were made floats to hold NaN.
    as_text = not kinds <= set("biuf") or (
        not (complete and len(kinds) == 1)
        and any(c.dtype.kind in "iu" and (np.abs(c) > 2**53).any() for c in present)
    )
    filled = [
        np.full(len(part), "" if as_text else np.nan) if column is None else column
        for part, column in zip(parts, columns, strict=True)
    ]
    return np.concatenate([column.astype(str) for column in filled] if as_text else filled)


def _stack_notes(parts: Sequence[Spectra]) -> Any:
    if all(part.notes is None for part in parts):
        return None
    return np.concatenate(
        [np.full(len(p), "", object) if p.notes is None else p.notes for p in parts]
    )


def _velocities(part: Spectra) -> NDArray[np.float64]:
    return np.zeros((len(part), len(part.arms))) if part.barycentric is None else part.barycentric


def _known(part: Spectra) -> NDArray[np.bool_]:
    if part.error is None or part.error_known is None:
        return np.full(len(part), part.error is not None)
    return part.error_known
