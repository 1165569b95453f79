"""Stream rows into a FITS binary table, for catalogues and for files of spectra alike."""

from collections.abc import Iterable, Mapping
from typing import IO, Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from fauve.errors import FauveError

UNSIGNED_ZERO = 2**63
"""FITS has no unsigned 64-bit integers, so it stores them less this `TZERO`."""

_BLOCK = 2880
_CODES = {"b1": "L", "u1": "B", "i2": "I", "i4": "J", "i8": "K", "f4": "E", "f8": "D"}
_WIDER = {"i1": "i2", "u2": "i4", "u4": "i8", "u8": "i8", "f2": "f4", "f16": "f8"}
_MOST_COLUMNS = 999

# Columns are interleaved for this many bytes at once, which keeps them in the second-level cache.
_INTERLEAVED_BYTES = 1 << 19


def write_table(
    file: IO[bytes],
    dtypes: Mapping[str, np.dtype[Any]],
    units: Mapping[str, str],
    cards: Mapping[str, str | float],
    chunks: Iterable[Mapping[str, NDArray[Any]]],
) -> None:
    """Add a table where a file stands, after the HDUs that it already has.

    Args:
        dtypes: of each column's cells. Text is "S", and an array's type includes its shape.
        cards: further keys of the header.
        chunks: the columns, some rows at a time.
    """
    record = np.dtype([("", stored_type(dtype.base), dtype.shape) for dtype in dtypes.values()])
    header, start = _header(dtypes, units, record), file.tell()
    header.update(cards)
    file.write(header.tostring().encode())
    at_once = max(_INTERLEAVED_BYTES // record.itemsize, 1)
    for chunk in chunks:
        columns = [_cells(chunk[name]) for name in dtypes]
        for first in range(0, n_rows := len(columns[0]), at_once):
            records = np.empty(min(at_once, n_rows - first), record)
            for name, cells in zip(record.names or (), columns, strict=True):
                records[name] = cells[first : first + at_once]
            file.write(records.data)
        header["NAXIS2"] += n_rows
    file.write(bytes(-file.tell() % _BLOCK))
    file.seek(start)
    file.write(header.tostring().encode())


def in_ascii(text: str) -> str:
    """Return a name as a header can hold it."""
    return text.encode("unicode_escape").decode()


def without_dex(unit: str) -> str:
    """The standards have no dex, and astropy would warn of it each time that a file is opened."""
    return " ".join(factor for factor in unit.split() if factor != "dex")


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(">" + _WIDER.get(dtype.str[1:], dtype.str[1:]))


def _header(
    dtypes: Mapping[str, np.dtype[Any]], units: Mapping[str, str], record: np.dtype[Any]
) -> fits.Header:
    if len(dtypes) > _MOST_COLUMNS:
        raise FauveError(f"FITS holds at most {_MOST_COLUMNS} columns; write Parquet instead")
    header = fits.Header({"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2})
    header.update(NAXIS1=record.itemsize, NAXIS2=0, PCOUNT=0, GCOUNT=1, TFIELDS=len(dtypes))
    for i, (name, dtype) in enumerate(dtypes.items(), 1):
        unit, length = in_ascii(units.get(name, "")), dtype.shape[0] if dtype.shape else ""
        header[f"TTYPE{i}"] = in_ascii(name), f"[{unit}]" if "dex" in unit else ""
        header[f"TFORM{i}"] = (
            f"{dtype.itemsize}A"
            if dtype.kind == "S"
            else f"{length}{_CODES[record[i - 1].base.str[1:]]}"
        )
        if unit := without_dex(unit):
            header[f"TUNIT{i}"] = unit
        if dtype == np.uint64:
            header[f"TZERO{i}"] = UNSIGNED_ZERO
    return header


def _cells(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "b":
        return np.where(values, b"T", b"F").view(bool)
    return values ^ np.uint64(UNSIGNED_ZERO) if values.dtype == np.uint64 else values
