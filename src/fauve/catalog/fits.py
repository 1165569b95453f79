"""Catalogues as a FITS table in the first extension, with an image for each attachment."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from fauve.catalog.heading import CHUNK_ROWS, Heading, NotACatalog, Rows, as_rows
from fauve.errors import FauveError
from fauve.version import __version__

_BLOCK = 2880
_CODES = {"b1": "L", "u1": "B", "i2": "I", "i4": "J", "i8": "K", "f4": "E", "f8": "D"}
_WIDER = {"i1": "i2", "u2": "i4", "u4": "i8", "u8": "i8", "f2": "f4"}
_MOST_COLUMNS = 999

# Columns are interleaved for this many rows at once, which keeps them in the second-level cache.
_INTERLEAVED_ROWS = 2048


def write(path: Path, heading: Heading, chunks: Iterable[Rows]) -> None:
    record = np.dtype([("", _stored(dtype)) for dtype in heading.dtypes.values()])
    header = _header(heading, record)
    with path.open("wb") as file:
        file.write(fits.PrimaryHDU().header.tostring().encode() + header.tostring().encode())
        for rows in chunks:
            for batch in rows.to_batches(CHUNK_ROWS):
                file.writelines(_records(batch, record))
            header["NAXIS2"] += len(rows)
        file.write(bytes(-file.tell() % _BLOCK))
        file.seek(_BLOCK)
        file.write(header.tostring().encode())
    if heading.attachments:
        with fits.open(path, "append") as hdus:
            for name, array in heading.attachments.items():
                hdus.append(fits.ImageHDU(np.array(array, ndmin=1), name=name))


def _stored(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(">" + _WIDER.get(dtype.str[1:], dtype.str[1:]))


def _header(heading: Heading, record: np.dtype[Any]) -> fits.Header:
    if len(heading.dtypes) > _MOST_COLUMNS:
        raise FauveError(f"FITS holds at most {_MOST_COLUMNS} columns; write Parquet instead")
    header = fits.Header({"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2})
    header.update(NAXIS1=record.itemsize, NAXIS2=0, PCOUNT=0, GCOUNT=1, TFIELDS=len(heading.dtypes))
    for i, (name, dtype) in enumerate(heading.dtypes.items(), 1):
        unit = _ascii(heading.units.get(name, ""))
        header[f"TTYPE{i}"] = _ascii(name), f"[{unit}]" if "dex" in unit else ""
        header[f"TFORM{i}"] = _CODES.get(record[i - 1].str[1:], f"{dtype.itemsize}A")
        # The standard has no dex, and astropy would warn of it each time that the file is opened.
        if unit := " ".join(factor for factor in unit.split() if factor != "dex"):
            header[f"TUNIT{i}"] = unit
        if dtype == np.uint64:
            header[f"TZERO{i}"] = 2**63
    header.update(EXTNAME="CATALOG", CREATOR=f"fauve {__version__}", LONGSTRN="OGIP 1.0")
    # A doubled quote may be cut in two where a long value is continued.
    header["FAUVE"] = heading.record().replace("'", r"\u0027")
    return header


def _ascii(text: str) -> str:
    return text.encode("unicode_escape").decode()


def _records(batch: Any, record: np.dtype[Any]) -> Iterator[Any]:
    columns = [_cells(column, record[i]) for i, column in enumerate(batch.columns)]
    for start in range(0, len(batch), _INTERLEAVED_ROWS):
        records = np.empty(min(_INTERLEAVED_ROWS, len(batch) - start), record)
        for name, cells in zip(record.names or (), columns, strict=True):
            records[name] = cells[start : start + _INTERLEAVED_ROWS]
        yield records.data


def _cells(column: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "S":
        return _padded_text(column, dtype)
    values = column.to_numpy(zero_copy_only=False)
    if dtype.kind == "b":
        return np.where(values, b"T", b"F").view(bool)
    return values ^ np.uint64(2**63) if values.dtype == np.uint64 else values


def _padded_text(column: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return UTF-8 filled out with zero bytes, which unlike spaces leave the text as it was."""
    import pyarrow.compute as pc

    padded = pc.ascii_rpad(column, dtype.itemsize, "\0")
    _, ends, text = padded.buffers()
    if np.frombuffer(ends, np.int32)[len(column)] != len(column) * dtype.itemsize:
        raise FauveError("some text is longer than its catalogue says; write Parquet instead")
    return np.frombuffer(text, dtype, len(column))


def read(path: Path) -> tuple[Heading, Iterator[Rows]]:
    with warnings.catch_warnings(action="ignore"), fits.open(path, memmap=False) as hdus:
        table = next((hdu for hdu in hdus if "FAUVE" in hdu.header), None)
        if not isinstance(table, fits.BinTableHDU):
            raise NotACatalog
        heading = Heading.from_record(table.header["FAUVE"])
        images = [hdu for hdu in hdus if isinstance(hdu, fits.ImageHDU)]
        attachments = {
            hdu.name.lower(): hdu.data.astype(hdu.data.dtype.newbyteorder("=")) for hdu in images
        }
        chunks = _chunks(path, heading, table.columns, table.fileinfo()["datLoc"], table.header)
    return replace(heading, attachments=attachments), chunks


def _chunks(path: Path, heading: Heading, columns: Any, start: int, header: Any) -> Iterator[Rows]:
    """Read the bytes directly, since astropy takes the table whole and trims its text."""
    record, n_rows = columns.dtype.newbyteorder(">"), header["NAXIS2"]
    if start + n_rows * record.itemsize > path.stat().st_size:
        raise OSError("its rows end early")
    names = {_ascii(name): name for name in heading.dtypes}
    for row in range(0, n_rows, CHUNK_ROWS):
        count = min(CHUNK_ROWS, n_rows - row)
        records = np.fromfile(path, record, count, offset=start + row * record.itemsize)
        yield as_rows({names.get(c.name, c.name): _values(records[c.name], c) for c in columns})


def _values(cells: NDArray[Any], column: Any) -> NDArray[Any]:
    if column.format == "L":
        return cells == ord("T")
    return cells.astype(np.uint64) ^ np.uint64(2**63) if column.bzero == 2**63 else cells
