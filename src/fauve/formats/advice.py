"""What to tell the user of a file that was not understood: what it holds, and what to try.

The values are looked at only to make a suggestion, which the user must give back as `--column`.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fauve.formats.fits.sheets import FitsSheet
from fauve.formats.names import noise_of
from fauve.formats.roles import MOST_KINDS, is_monotonic, sample, scatter
from fauve.formats.sheet import Sheet
from fauve.wording import first_few

# Each with the power that makes it an error, and its least size beside the flux's scatter.
_NOISE_ROLES = (("error", 1, 1 / 8), ("ivar", -0.5, 1 / 8), ("variance", 0.5, 1 / 2))


def holdings(sheets: Sequence[Sheet]) -> str:
    """List each sheet's arrays under addresses that `--column` takes."""
    listed = []
    for sheet in sheets:
        names = [_with_shape(name, sheet) for name in sheet.columns if " " not in name]
        prefix = _table_name(sheet)
        listed.append((f"the table {prefix} of " if prefix else "") + first_few(names, 16))
    return first_few(listed, 5) or "no data"


def _with_shape(name: str, sheet: Sheet) -> str:
    shape = sheet.shape(name)
    size = " x ".join(map(str, shape))
    if len(shape) > 1 and 1 < shape[0] <= MOST_KINDS:
        labels = {address: label for label, address in sheet.aliases.items() if not label.isdigit()}
        parts = [f"{name}:{i + 1}" for i in range(shape[0])]
        if parts[0] in labels:
            size += ": " + ", ".join(f"{part} {labels.get(part, '')}" for part in parts)
        else:
            size += f", in parts {parts[0]} to {parts[-1]}"
    return f"{name[:30]} ({size})" if len(shape) > 1 or "image" in sheet.aliases else name[:30]


def _table_name(sheet: Sheet) -> str:
    if isinstance(sheet, FitsSheet) and sheet.hdu.is_table:
        return f"hdu{sheet.hdus.index(sheet.hdu)}"
    return ""


def as_options(choice: Mapping[str, str]) -> str:
    return " ".join(f"--column {shlex.quote(f'{role}={name}')}" for role, name in choice.items())


def choices(sheets: Sequence[Sheet]) -> Iterator[dict[str, str]]:
    """Yield the roles that the values suggest, for each sheet that may hold a spectrum."""
    for sheet in sheets[:8]:
        for addresses in _sets_of_arrays(sheet):
            samples = {a: v for a in addresses[:40] if len(v := sample(sheet.array(a))) > 2}
            has_axis = bool(samples) and sheet.axis(next(iter(samples)), None)[0] is not None
            if choice := _choice(samples, has_axis):
                yield choice


def _sets_of_arrays(sheet: Sheet) -> Iterator[list[str]]:
    """Yield addresses of one shape: whole arrays if there are several, or else the parts of one."""
    by_shape: dict[tuple[int, ...], list[str]] = {}
    for name, column in sheet.columns.items():
        if " " not in name and column.shape[0]:
            by_shape.setdefault(column.shape, []).append(name)
    for shape, names in by_shape.items():
        if names[1:] or len(shape) == 1:
            yield names
        if len(shape) > 1 and shape[0] <= MOST_KINDS:
            yield [f"{names[0]}:{i + 1}" for i in range(shape[0])]
        if len(shape) > 1 and shape[1] <= MOST_KINDS:
            yield [f"{names[0]}::{i + 1}" for i in range(shape[1])]
        if len(shape) == 2:
            yield names + by_shape.get(shape[1:], []) + by_shape.get(shape[:1], [])


def _counts(values: Any) -> bool:
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def _could_be_axis(values: Any) -> bool:
    """Tell whether values run one way in steps that change slowly, and do more than count."""
    steps = np.diff(values[np.isfinite(values)])
    if _counts(values) or not is_monotonic(values):
        return False
    return bool(np.median(abs(np.diff(steps))) < 0.2 * np.median(abs(steps)))


def _choice(samples: dict[str, Any], has_axis: bool) -> dict[str, str]:
    """Prefer a flux for which some other array is about as large as its scatter."""
    axes = [address for address, values in samples.items() if _could_be_axis(values)]
    if not axes and not has_axis:
        return {}
    axis = {} if has_axis else {"wavelength": axes[0]}
    if axis and 3 < np.nanmedian(samples[axes[0]]) < 4.5 and np.ptp(samples[axes[0]]) < 1:
        axis = {"loglam": axes[0]}
    others = {
        a: v for a, v in samples.items() if a not in axes and not _counts(v) and np.any(v > 0)
    }
    typical = {a: np.median(v[np.isfinite(v) & (v != 0)]) for a, v in others.items()}
    positive = [a for a, v in others.items() if np.mean(v < 0) < 0.1 and 0 < typical[a] < np.inf]
    varying = [a for a, v in others.items() if scatter(v) > 0]
    for flux in varying:
        if named := noise_of(flux, tuple(other for other in others if other != flux), True):
            return axis | {"flux": flux, **named}
        for role, power, least in _NOISE_ROLES:
            ratios = {a: typical[a] ** power / scatter(others[flux]) for a in positive if a != flux}
            if fitting := [a for a, ratio in ratios.items() if least < ratio < 3]:
                return axis | {"flux": flux, role: min(fitting, key=lambda a: abs(ratios[a] - 1))}
    return axis | {"flux": (varying or list(others))[0], "error": "none"} if others else {}
