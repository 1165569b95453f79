"""`Sheet`: named arrays with units and metadata, whichever kind of file they came from."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.lazy import padded
from fauve.formats.names import medium_in

_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d\d")


@dataclass
class Sheet:
    """A table, or a group of arrays. All names are in lower case.

    Attributes:
        columns: arrays, which may be `Lazy`.
        units: of the columns that state one.
        meta: single values, such as header keys.
        aliases: other names for columns.
        source: the name of a FITS file.
        extensions: the names of all its extensions.

    An address is a column's name or number, with any part of it after colons: "data:2" is the
    second row or band of "data", and "data::2" the second along its next axis. All count from 1.
    """

    columns: dict[str, Any]
    units: Mapping[str, str] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    source: str = ""
    extensions: Sequence[str] = ()

    def locate(self, address: str) -> str | None:
        """Return an address in terms of a column's own name, or None if nothing is there."""
        if address in self.columns:
            return address
        if address.isidentifier() and address not in self.aliases:
            return None
        if (found := self.aliases.get(address, address)) in self.columns:
            return found
        name, *places = found.split(":")
        name = self.aliases.get(name, "_".join(name.split()))
        if name not in self.columns and name.isdigit() and 0 < int(name) <= len(self.columns):
            name = list(self.columns)[int(name) - 1]
        if name not in self.columns:
            return None
        if max(len(places), sum(map(bool, places)) + 1) > self.columns[name].ndim:
            return None
        for place, size in zip(places, self.columns[name].shape, strict=False):
            if place and not (place.isdigit() and 0 < int(place) <= size):
                return None
        return ":".join([name, *places])

    def shape(self, address: str) -> tuple[int, ...]:
        """Return the shape of what is at an address, which is empty if nothing is."""
        if (found := self.locate(address)) is None or found in self.columns:
            return self.columns[found].shape if found else ()
        name, *places = found.split(":")
        return tuple(n for n, place in zip_longest(self.columns[name].shape, places) if not place)

    def array(self, address: str) -> Any:
        """Return a column, or a part of one."""
        if address in self.columns:
            return self.columns[address]
        name, *places = address.split(":")
        rest = [int(place) - 1 if place else slice(None) for place in places[1:]]
        if places[0]:
            return self.columns[name][int(places[0]) - 1 : int(places[0])][0, *rest]
        return self.columns[name][:][:, *rest]

    def numbers(self, address: str) -> Any:
        """Return an array that must hold numbers."""
        return self.array(address)

    def text(self, address: str) -> Any:
        """Return an array with nothing lost that `as_text` needs, such as leading zeros."""
        return self.array(address)

    def flags(self, address: str) -> Any:
        """Return a column of numbers, or of true and false."""
        return self.numbers(address)

    def fact(self, key: str) -> str:
        """Return a value of the metadata as text in upper case, or "" if there is none."""
        value = self.meta.get(key.lower())
        return "" if value is None else str(value).strip().upper()

    def axis(self, flux: str, unit: str | None) -> tuple[Any, str | None]:
        """Return the wavelengths that the metadata give a flux, if any, and their unit."""
        return None, self.meta.get("unit")

    def medium(self, name: str) -> str | None:
        """Return the medium that a column of wavelengths states, or that one beside it implies."""
        stated = medium_in(f"{name} {self.units.get(name, '')}")
        for word, other in (("air", "vacuum"), ("vac", "air"), ("vacuum", "air")):
            stated = stated or (other if f"{name}_{word}" in self.columns else None)
        return stated

    def look_up(self, name: str, n_spectra: int) -> Any:
        """Return a column or else a value of the metadata, or None."""
        return self.columns[name] if name in self.columns else self.meta.get(name)

    def without_totals(self) -> Sheet:
        """Return the table less a last row that is labelled as its totals."""
        return self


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


def as_ids(values: Any) -> NDArray[np.str_]:
    """Return identifiers as text. Refuse long numbers that have been through floating point."""
    if isinstance(values, str) and "+" not in values:
        return np.asarray(values.strip())
    values = np.asarray(values)
    if values.dtype.kind == "f":
        known = np.nan_to_num(values)
        rounded = values[abs(known) > 2 ** (np.finfo(values.dtype).nmant + 1)]
        whole = not rounded.size and (known == known.round()).all()
        ids = np.where(np.isnan(values), "", as_text(known.astype(np.int64) if whole else values))
    else:
        ids = as_text(values)
        suspects = ids[np.strings.find(ids, "+") > 0]
        rounded = np.array(list(filter(_ROUNDED.fullmatch, suspects.tolist())))
    if rounded.size:
        raise FauveError(
            f"the ids are damaged: {rounded[0]} is a long number that lost its last digits, in a "
            "spreadsheet or as a float; export the ids again, as text or integers"
        )
    return ids


def as_values(values: Any) -> NDArray[Any]:
    """Return numbers in the machine's byte order, and anything else as text."""
    values = np.asarray(values)
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    return as_text(values)


def floats_or_nan(values: Any) -> NDArray[np.float64]:
    """Return values as floats, with NaN for whatever else one file may have among them."""
    values = as_values(values)
    if values.dtype.kind == "U":
        return np.array([as_number(value) for value in values.flat], float).reshape(values.shape)
    return values.astype(np.float64)


def as_number(value: Any) -> float | None:
    """Return a value of the metadata as a finite number, or None."""
    if value is None:
        return None
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None
