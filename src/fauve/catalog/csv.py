"""Catalogues as plain CSV, which has no place for comments.

Units are constant columns such as `teff_unit`, and the first row's `provenance` holds the rest.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fauve.catalog.heading import Heading, NotACatalog, Rows

_PROVENANCE = "provenance"
_BLOCK_BYTES = 1 << 24


def write(path: Path, heading: Heading, chunks: Iterable[Rows]) -> None:
    units = {f"{name}_unit": unit for name, unit in heading.units.items()}
    constants = {name: text for name, text in units.items() if name not in heading.dtypes}

    def widened() -> Iterator[Rows]:
        record = [heading.record()]
        for rows in filter(len, chunks):
            for name, text in constants.items():
                rows = rows.append_column(name, pa.repeat(text, len(rows)))
            cells = [pa.array(record, pa.string()), pa.nulls(len(rows) - len(record), pa.string())]
            yield rows.append_column(_PROVENANCE, pa.concat_arrays(cells))
            record = []

    with path.open("wb") as file:
        write_rows(file, [*heading.dtypes, *constants, _PROVENANCE], widened())


def write_rows(file: IO[bytes], names: list[str], chunks: Iterable[Rows]) -> None:
    """Write a line of names and then the rows. Text is always quoted, and numbers never are."""
    csv.write_csv(pa.table([pa.array([], pa.string())] * len(names), names), file)
    for rows in chunks:
        for i, column in enumerate(rows.schema):
            if column.type == pa.bool_():  # Python's readers know only their own spelling.
                words = np.where(rows[i].to_numpy(), "True", "False")
                rows = rows.set_column(i, column.name, pa.array(words))
        csv.write_csv(rows, file, csv.WriteOptions(include_header=False))


def read(path: Path) -> tuple[Heading, Iterator[Rows]]:
    try:
        cells = (
            cell
            for rows in _batches(path, 0, pa.schema({_PROVENANCE: pa.string()}))
            for cell in rows[_PROVENANCE].to_pylist()
        )
        record = next(filter(None, cells), None)
    except pa.ArrowException:
        raise NotACatalog from None
    heading = Heading.from_record(record)
    return heading, read_rows(path, 0, heading)


def read_rows(path: Path, start: int, heading: Heading) -> Iterator[Rows]:
    """Read the heading's columns, from a line of names at byte `start`."""
    for rows in _batches(path, start, heading.schema()):
        # Spreadsheets and pandas save NaN as an empty cell.
        yield pa.table(
            [c.fill_null(np.nan) if c.null_count else c for c in rows], rows.schema.names
        )


def _batches(path: Path, start: int, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        file.seek(start)
        yield from csv.open_csv(
            file,
            csv.ReadOptions(block_size=_BLOCK_BYTES),
            csv.ParseOptions(newlines_in_values=True),
            csv.ConvertOptions(column_types=schema, include_columns=schema.names, null_values=[""]),
        )
