"""Catalogues as plain CSV, which has no place for comments.

Units are constant columns such as `teff_unit`, and the first row's `provenance` holds the rest.
Where there are no rows, that text ends the line of names.
Text that a spreadsheet would take for a formula gets an apostrophe in front, which reading removes.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from csv import reader
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from fauve.catalog.heading import Heading, NotACatalog, Rows, as_columns, as_rows
from fauve.errors import FauveError

_PROVENANCE = "provenance"
_LINE_OF_NAMES = re.compile(rb'(?im)^[^\n]*?(?:([,;\t]) *"?provenance\b|provenance"?([,;\t]))')
_LONGEST_PREAMBLE = 1 << 16
_BLOCK_BYTES = 1 << 24

# Text that has apostrophes there already gets one more, so that no two texts become the same.
_FORMULA = r"('*[-+=@ \t\r\n])"
_ESCAPE, _UNESCAPE = (f"^{_FORMULA}", r"'\1"), (f"^'{_FORMULA}", r"\1")
_ESCAPED = "formulas_escaped"


def write(path: Path, heading: Heading, chunks: Iterable[Rows]) -> None:
    constants, filled = _unit_columns(heading), filter(len, chunks)
    provenance = replace(heading, meta={**heading.meta, _ESCAPED: True}).record()
    first = list(islice(filled, 1))

    def widened() -> Iterator[Rows]:
        record = [provenance]
        for rows in chain(first, filled):
            for name, text in constants.items():
                rows = rows.append_column(name, pa.repeat(text, len(rows)))
            cells = [pa.array(record, pa.string()), pa.nulls(len(rows) - len(record), pa.string())]
            yield _substituted(rows, *_ESCAPE).append_column(_PROVENANCE, pa.concat_arrays(cells))
            record = []

    names = [re.sub(*_ESCAPE, name) for name in (*heading.dtypes, *constants, _PROVENANCE)]
    with path.open("wb") as file:
        write_rows(file, names if first else [*names, provenance], widened())


def _unit_columns(heading: Heading) -> dict[str, str]:
    units = {f"{name}_unit": unit for name, unit in heading.units.items()}
    return {name: text for name, text in units.items() if name not in heading.dtypes}


def _substituted(rows: Rows, pattern: str, replacement: str) -> Rows:
    """Return rows with a regular expression replaced in all their text."""
    columns = [
        pc.replace_substring_regex(c, pattern, replacement) if c.type == pa.string() else c
        for c in rows
    ]
    return pa.table(columns, rows.schema.names)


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
    """Read a catalogue, which a spreadsheet may have sorted, given a title or a new separator."""
    with path.open("rb") as file:
        found = _LINE_OF_NAMES.search(file.read(_LONGEST_PREAMBLE))
    if not found:
        raise NotACatalog
    start, separator = found.start(), (found[1] or found[2]).decode()
    chunks = read_rows(path, start, separator, pa.schema({_PROVENANCE: pa.string()}))
    cells = (cell for rows in chunks for cell in rows[_PROVENANCE].to_pylist())
    among_names = (name for name in _names(path, start, separator)[0] if name.startswith('{"'))
    heading = Heading.from_record(next(chain(among_names, filter(None, cells)), None))
    meta, schema = dict(heading.meta), heading.schema()
    if marks := [
        name for name, unit in _unit_columns(heading).items() if unit and name.encode() in found[0]
    ]:
        marked = read_rows(path, start, separator, schema.append(pa.field(marks[0], pa.string())))
        chunks = map(_without_mark, marked)
    else:
        chunks = read_rows(path, start, separator, schema)
    if meta.pop(_ESCAPED, False):
        chunks = (_substituted(rows, *_UNESCAPE) for rows in chunks)
    return replace(heading, meta=meta), chunks


def unescaped(columns: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.str_]]:
    """Return the true text of a catalogue that was read as any other table would be."""
    if not any(_ESCAPED in str(cell) for cell in columns[_PROVENANCE]):
        return {}
    text = as_rows({name: column for name, column in columns.items() if column.dtype.kind == "U"})
    return as_columns(Heading.of(text), [_substituted(text, *_UNESCAPE)])


def _without_mark(rows: Rows) -> Rows:
    """Drop the last column, a unit that all of fauve's rows have and a row of totals has not."""
    if (row := pc.index(rows.columns[-1], "").as_py()) >= 0:
        raise FauveError(
            f"the row that starts {rows[0][row]} has no {rows.column_names[-1]}, so it is not "
            "one of the fits; remove it"
        )
    return rows.remove_column(rows.num_columns - 1)


def _names(path: Path, start: int, separator: str) -> tuple[list[str], int]:
    """Return the cells of the line at byte `start`, and where the next begins."""
    with path.open("rb") as file:
        file.seek(start)
        line = file.readline()
    text = line.decode("utf-8-sig").strip()
    if "\r" in text:
        raise ValueError("its lines end as on an old Macintosh, where LF or CRLF is needed")
    return next(reader([text], delimiter=separator, skipinitialspace=True)), start + len(line)


def read_rows(path: Path, start: int, separator: str, schema: pa.Schema) -> Iterator[Rows]:
    """Read some columns, from a line of names at byte `start`."""
    names, first_row = _names(path, start, separator)
    proper = {name.lower(): name for name in schema.names}
    proper |= {spelt: name for name in schema.names for spelt in (re.sub(*_ESCAPE, name), name)}
    names = [proper.get(name) or proper.get(name.strip().lower(), name) for name in names]
    with pa.OSFile(str(path)) as file:
        file.seek(first_row)
        if file.tell() == file.size():
            return
        for rows in csv.open_csv(
            file,
            csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=_skip_blank
            ),
            csv.ConvertOptions(column_types=schema, include_columns=schema.names, null_values=[""]),
        ):
            yield _without_nulls(pa.table(rows))


def _skip_blank(row: csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"


def _without_nulls(rows: Rows) -> Rows:
    """Drop rows without a number. In the others, spreadsheets and pandas save NaN as nothing."""
    if not any(column.null_count for column in rows):
        return rows
    numbers = (column for column in rows if column.type != pa.string())
    rows = rows.filter(np.any([column.is_valid().to_numpy() for column in numbers], axis=0))
    return pa.table([c.fill_null(np.nan) if c.null_count else c for c in rows], rows.schema.names)
