"""Find the row of a table that belongs to each spectrum."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.tables.columns import Columns, read_table
from fauve.spectra import Spectra
from fauve.wording import first_few


@dataclass(frozen=True, eq=False)
class Match:
    """Which row of a table belongs to each spectrum.

    Attributes:
        rows: (n_spectra,) the table's row, or -1 where it has none.
        missing: the ids or files of the spectra that have no row.
        keys: the ids or files of all the table's rows.
    """

    rows: NDArray[np.intp]
    missing: NDArray[np.str_]
    keys: NDArray[np.str_]

    @property
    def unused(self) -> NDArray[np.str_]:
        """The ids or files of the rows that no spectrum has."""
        return np.delete(self.keys, self.rows[self.found])

    @property
    def found(self) -> NDArray[np.bool_]:
        """(n_spectra,) true where there is a row."""
        return self.rows >= 0

    def take(self, column: Any) -> NDArray[np.float64]:
        """Return a column of numbers in the order of the spectra, with NaN for no row."""
        return np.where(self.found, np.asarray(column, np.float64)[self.rows], np.nan)

    def report(self) -> str:
        """Say in one line what did not match, or return "" if everything did."""
        kinds = {
            "spectra have no row in the table": self.missing,
            "rows match no spectrum": self.unused,
        }
        return "; ".join(
            f"{len(keys):,} {what} ({_examples(keys)})" for what, keys in kinds.items() if len(keys)
        )


class RowIndex:
    """Finds the rows of a table by id, or by file name. Build it once to match many chunks."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self.table = table if isinstance(table, Columns) else read_table(table)
        names = [name for name in (self.table.id_column, self.table.file_column) if name]
        if not names:
            raise FauveError(
                f"{self.table.source} has no column id or file; add one, to match rows to spectra"
            )
        self._sorted = {name: self._sort(name) for name in names}

    def _sort(self, name: str) -> tuple[Any, Any]:
        keys = self.table[name] if name == self.table.id_column else _base_names(self.table[name])
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    def match(self, spectra: Spectra) -> Match:
        """Match by id or by file, whichever finds more rows."""
        tried = []
        for name in self._sorted:
            by_id = name == self.table.id_column
            if (keys := spectra.ids if by_id else spectra.columns.get("file")) is not None:
                rows = self._find(name, keys) if by_id else self.find_files(keys)
                tried.append((name, keys, rows))
        if not tried:
            raise FauveError("the spectra have no ids to match the table by; give them `ids`")
        name, keys, rows = max(tried, key=lambda attempt: np.count_nonzero(attempt[2] != -1))
        if (rows < -1).any():
            raise FauveError(
                f"{self.table.source} has several rows for "
                f"{_examples(np.unique(keys[rows < -1]))}; keep one of each"
            )
        return Match(rows, keys[rows < 0], self.table[name])

    def why_unmatched(self, spectra: Spectra) -> str:
        """Say that no row matches any of the spectra, with examples of both."""
        match = self.match(spectra)
        return (
            f"no row of {self.table.source} matches a spectrum: it has {_examples(match.unused)}, "
            f"and the spectra are {_examples(match.missing)}; make the ids agree"
        )

    def _find(self, name: str, keys: Any) -> NDArray[np.intp]:
        """Return the row of each key: -1 if there is none, and -2 if there are several."""
        known, order = self._sorted[name]
        first, end = np.searchsorted(known, keys), np.searchsorted(known, keys, "right")
        rows = np.append(order, -1)[first]
        return np.select([(end == first) | (keys == ""), end == first + 1], [-1, rows], -2)

    def find_files(self, files: Any) -> NDArray[np.intp]:
        """Match by the file's own name, and by its folders too where names repeat."""
        name = self.table.file_column or ""
        rows = self._find(name, bases := _base_names(files))
        known, order = self._sorted[name]
        for i in np.flatnonzero(rows < -1):
            rivals = order[
                np.searchsorted(known, bases[i]) : np.searchsorted(known, bases[i], "right")
            ]
            parts = Path(files[i]).absolute().parts
            ends = ((row, PurePath(self.table[name][row]).parts) for row in rivals)
            agreeing = [row for row, end in ends if parts[-len(end) :] == end]
            rows[i] = agreeing[0] if len(agreeing) == 1 else -2 if agreeing else -1
        return rows


def match_rows(table: Mapping[str, Any], spectra: Spectra) -> Match:
    """Match a table's rows to spectra by its column `id` or `file`. At least one must match."""
    index = RowIndex(table)
    match = index.match(spectra)
    if not match.found.any():
        raise FauveError(index.why_unmatched(spectra))
    return match


def _base_names(paths: Any) -> NDArray[np.str_]:
    distinct, where = np.unique(paths, return_inverse=True)
    names = [
        path.replace("\\", "/").rpartition("/")[2].removesuffix(".gz") for path in distinct.tolist()
    ]
    return np.array(names, str)[where]


def _examples(keys: Any) -> str:
    return first_few(keys, 3)
