"""A user's table as `Columns`, whose names are found however they were spelt."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.containers import open_parts
from fauve.formats.failures import blaming
from fauve.formats.names import ERROR_WORDS, FILE_COLUMNS, find_role, letters
from fauve.formats.sheet import Sheet, as_ids, as_number, as_values, sheet_from_table
from fauve.formats.text.dialect import MEND_NUMBER

_SPELLINGS = {
    "value": ("{}",),
    "error": tuple(form for word in ERROR_WORDS for form in (f"{{}}_{word}", f"{word}_{{}}")),
    "lower": ("{}_lower", "{}_min"),
    "upper": ("{}_upper", "{}_max"),
}
_METALLICITIES = {"mh": "feh", "feh": "mh"}


class Columns(dict[str, NDArray[Any]]):
    """Columns under names in lower case, which are found in any case."""

    source = "the table"

    def __missing__(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise KeyError(name)
        return self[name.lower()]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """Return a column as floats, or say why it cannot be."""
        if name not in self:
            raise FauveError(f"{self.source} has no column {name!r}; it has {', '.join(self)}")
        column = self[name]
        if column.dtype.kind != "U":
            return column.astype(np.float64)
        column = np.char.replace(column, "\N{MINUS SIGN}", "-")
        for row, cell in enumerate(column.tolist()):
            if as_number(cell) is None and cell.lower() not in ("", "nan"):
                raise FauveError(
                    f"{self.source} has {cell!r} in row {row + 1} of {name}, which is no "
                    f"number; {MEND_NUMBER}"
                )
        return np.where(column == "", "nan", column).astype(np.float64)

    def find(self, parameter: str, role: str = "value") -> str | None:
        """Return the column with a parameter's value, error, lower bound or upper bound.

        Case, spaces and punctuation do not matter, so "log g" and "[M/H]" are found.
        """
        spelt = {letters(name): name for name in reversed(self)}
        spelt |= {name: name for name in self}
        name = parameter.lower()
        forms = [form.format(name) for form in _SPELLINGS[role]]
        found = next((spelt[f] for f in (*forms, *map(letters, forms)) if f in spelt), None)
        if found is None and role == "value" and (twin := _METALLICITIES.get(name)) in spelt:
            raise FauveError(
                f"{self.source} has {spelt[twin]} and the grid has {parameter}; "
                f"if they mean the same, rename that column {parameter}"
            )
        return found

    def like(self, parameter: str) -> list[str]:
        """Return the columns that mention a parameter, but are none of its own."""
        own = {self.find(parameter, role) for role in _SPELLINGS}
        mention = re.compile(rf"(^|[\W_]){re.escape(parameter.lower())}($|[\W_])")
        return [name for name in self if mention.search(name) and name not in own]

    @property
    def id_column(self) -> str | None:
        return find_role("id", self)

    @property
    def file_column(self) -> str | None:
        return next((name for name in FILE_COLUMNS if name in self), None)


def read_table(source: Any) -> Columns:
    """Read a table of text, FITS, VOTable, HDF5, Parquet or npz, or take one that is in memory.

    Identifiers and file names stay text, and missing numbers are NaN.
    """
    if not isinstance(source, str | PathLike):
        if hasattr(source, "colnames"):
            return _columns(sheet_from_table(source))
        return _columns(Sheet({str(name).lower(): np.atleast_1d(source[name]) for name in source}))
    with blaming(source):
        for _, part in open_parts(Path(source)):
            sheets = [part] if isinstance(part, Sheet) else [h.sheet for h in part if h.is_table]
            if sheets:
                table = _columns(sheets[0].without_totals())
                table.source = str(source)
                if "provenance" in table:
                    from fauve.catalog.csv import unescaped

                    table.update(unescaped(table))
                return table
        raise FauveError("the file holds no table; check that it is the right one")


def _columns(sheet: Sheet) -> Columns:
    textual = {find_role("id", sheet.columns), "star", *FILE_COLUMNS}
    return Columns(
        (name, as_ids(sheet.text(name)[:]) if name in textual else as_values(column[:]))
        for name, column in sheet.columns.items()
    )
