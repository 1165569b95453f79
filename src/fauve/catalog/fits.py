"""Catalogues as a FITS table in the first extension, with an image for each attachment."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from astropy.io import fits
from numpy.typing import NDArray

from fauve.catalog.fits_table import UNSIGNED_ZERO, in_ascii, write_table
from fauve.catalog.heading import CHUNK_ROWS, Heading, NotACatalog, Rows, as_rows
from fauve.errors import FauveError
from fauve.version import __version__


def write(path: Path, heading: Heading, chunks: Iterable[Rows]) -> None:
    cards = {"EXTNAME": "CATALOG", "CREATOR": f"fauve {__version__}", "LONGSTRN": "OGIP 1.0"}
    # A doubled quote may be cut in two where a long value is continued.
    cards["FAUVE"] = heading.record().replace("'", r"\u0027")
    meanings = heading.meanings()
    for i, name in enumerate(heading.dtypes, 1):
        stated = zip(("TCOMM", "TUCD"), meanings.get(name, ()), strict=False)
        cards |= {f"{key}{i}": in_ascii(text).replace("'", "") for key, text in stated if text}
    columns = (
        {name: as_cells(batch[name], dtype) for name, dtype in heading.dtypes.items()}
        for rows in chunks
        for batch in rows.to_batches(CHUNK_ROWS)
    )
    with path.open("wb") as file:
        file.write(fits.PrimaryHDU().header.tostring().encode())
        write_table(file, heading.dtypes, heading.units, cards, columns)
    if heading.attachments:
        with fits.open(path, "append") as hdus:
            for name, array in heading.attachments.items():
                hdus.append(fits.ImageHDU(np.array(array, ndmin=1), name=name))


def as_cells(column: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Convert a column. Text is filled out with zero bytes, which unlike spaces are not text."""
    if dtype.kind != "S":
        return column.to_numpy(zero_copy_only=False)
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


def _chunks(
    path: Path, heading: Heading, columns: fits.ColDefs, start: int, header: fits.Header
) -> Iterator[Rows]:
    """Read the bytes directly, since astropy takes the table whole and trims its text."""
    record, n_rows = columns.dtype.newbyteorder(">"), header["NAXIS2"]
    if start + n_rows * record.itemsize > path.stat().st_size:
        raise OSError("its rows end early")
    names = {in_ascii(name): name for name in heading.dtypes}
    for row in range(0, n_rows, CHUNK_ROWS):
        count = min(CHUNK_ROWS, n_rows - row)
        records = np.fromfile(path, record, count, offset=start + row * record.itemsize)
        yield as_rows({names.get(c.name, c.name): _values(records[c.name], c) for c in columns})


def _values(cells: NDArray[Any], column: fits.Column) -> NDArray[Any]:
    if column.format == "L":
        return cells == ord("T")
    if column.bzero == UNSIGNED_ZERO:
        return cells.astype(np.uint64) ^ np.uint64(UNSIGNED_ZERO)
    return cells
