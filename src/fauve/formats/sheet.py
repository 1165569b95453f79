"""`Sheet`: named arrays with units and metadata, whichever kind of file they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.formats.lazy import padded


@dataclass
class Sheet:
    """A table, or a group of arrays. All names are in lower case.

    Attributes:
        columns: arrays, which may be `Lazy`.
        units: of the columns that state one.
        meta: single values, such as header keys.
    """

    columns: dict[str, Any]
    units: Mapping[str, str] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)

    def numbers(self, name: str) -> Any:
        """Return a column that must hold numbers."""
        return self.columns[name]

    def text(self, name: str) -> Any:
        """Return a column with nothing lost that `as_text` needs, such as leading zeros."""
        return self.columns[name]

    def look_up(self, name: str) -> Any:
        """Return a column or else a value of the metadata, or None."""
        return self.columns[name] if name in self.columns else self.meta.get(name)


def sheet_from_arrays(arrays: Mapping[str, Any], units: Mapping[str, str] | None = None) -> Sheet:
    """Sort named values into columns and, if they are single, metadata."""
    sheet = Sheet({}, {name.lower(): unit for name, unit in (units or {}).items()})
    meta = {}
    for name, value in arrays.items():
        if getattr(value, "ndim", 0):
            sheet.columns[name.lower()] = value
        else:
            meta[name.lower()] = as_values(value).item()
    sheet.meta = meta
    return sheet


def sheet_from_table(table: Any) -> Sheet:
    """Convert an astropy table."""
    names = {name.lower(): name for name in table.colnames}
    units = {key: getattr(table[name], "unit", None) for key, name in names.items()}
    return Sheet(
        {key: _plain(table[name]) for key, name in names.items()},
        {key: str(unit) for key, unit in units.items() if unit is not None},
        {str(key).lower(): value for key, value in table.meta.items()},
    )


def _plain(column: Any) -> Any:
    """Return a column as a plain array, with NaN where numbers are masked or rows run out."""
    values = np.asarray(column)
    if values.dtype == object and any(np.ndim(cell) for cell in values):
        rows = [np.ma.filled(np.ma.atleast_1d(cell).astype(float), np.nan) for cell in values]
        lengths = np.array([len(row) for row in rows])
        return padded(np.concatenate(rows), np.cumsum(lengths) - lengths, lengths)
    return with_gaps(values, getattr(column, "mask", False))


def with_gaps(values: NDArray[Any], mask: Any) -> NDArray[Any]:
    """Put NaN where values are missing or, if floats cannot hold the others, empty text."""
    if not np.any(mask):
        return values
    if values.dtype.kind == "f" or (
        values.dtype.kind in "iu" and (mask | (abs(values) < 2**53)).all()
    ):
        return np.where(mask, np.nan, values)
    return np.where(mask, "", as_text(values))


def as_text(values: Any) -> NDArray[np.str_]:
    """Return values as text, without the blanks that files pad it with."""
    values = np.asarray(values)
    if values.dtype == object:
        values = np.array(values.tolist())
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "replace")
    return np.asarray(np.strings.strip(values) if values.dtype.kind == "U" else values.astype(str))


def as_values(values: Any) -> NDArray[Any]:
    """Return numbers in the machine's byte order, and anything else as text."""
    values = np.asarray(values)
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    return as_text(values)


def as_number(value: Any) -> float | None:
    """Return a value of the metadata as a finite number, or None."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if np.isfinite(number) else None
