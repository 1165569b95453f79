"""Parquet tables, read a column and a few rows at a time however large their row groups."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.lazy import Lazy, padded
from fauve.formats.sheet import Sheet, sheet_from_arrays, with_gaps

METADATA_KEY = b"fauve"
"""Holds, as JSON, what all the spectra share."""

_SMALL_GROUP = 16_384
_BATCH = 512
_BUFFER = 1 << 16


def row_group_starts(metadata: Any) -> NDArray[Any]:
    """Return the rows at which decoding can start, and then the number of rows."""
    sizes = (metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
    return np.cumsum([0, *sizes])


def has_small_row_groups(path: Path) -> bool:
    """A row is reached by decoding its group from the start, which is cheap only in small ones."""
    import pyarrow.parquet as pq

    return bool((np.diff(row_group_starts(pq.read_metadata(path))) <= _SMALL_GROUP).all())


def parquet_sheet(file: IO[bytes] | str) -> Sheet:
    import pyarrow.parquet as pq

    table = pq.ParquetFile(file, buffer_size=_BUFFER, pre_buffer=False)
    schema = table.schema_arrow
    stated = {key.decode(): value for key, value in (schema.metadata or {}).items()}
    shared = stated | json.loads(stated.pop(METADATA_KEY.decode(), "{}"))
    arrays = {name: np.asarray(value) for name, value in shared.items()}
    columns = {field.name: _Column(table, field).lazy() for field in schema}
    units = {f.name: f.metadata[b"unit"].decode() for f in schema if b"unit" in (f.metadata or {})}
    return sheet_from_arrays(columns | {k: v for k, v in arrays.items() if k not in columns}, units)


class _Column:
    """Decodes onward from the last rows read, or else from the start of a row group."""

    def __init__(self, table: Any, field: Any) -> None:
        self._table, self._field = table, field
        self._group_starts = row_group_starts(table.metadata)
        self._batches: Iterator[Any] = iter(())
        self._held: list[Any] = []
        self._first = self._end = -1

    def lazy(self) -> Lazy:
        kind, n_rows = self._field.type, int(self._group_starts[-1])
        if not hasattr(kind, "value_field") or not n_rows:
            return Lazy((n_rows,), lambda start, stop: _values(self._rows(start, stop)))
        self._width = getattr(kind, "list_size", None) or self._longest_list()
        return Lazy((n_rows, self._width), self._lists)

    def _longest_list(self) -> int:
        """Judge by the first rows if the count of values agrees, and otherwise by all."""
        metadata, name = self._table.metadata, self._field.name
        width = int(_lengths(self._rows(0, min(_BATCH, metadata.num_rows))[0]).max())
        paths = [metadata.schema.column(i).path for i in range(metadata.num_columns)]
        leaf = next(i for i, path in enumerate(paths) if path.startswith(f"{name}."))
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        if all(group.column(leaf).num_values == width * group.num_rows for group in groups):
            return width
        batches = self._table.iter_batches(_BATCH, columns=[name])
        return max(int(_lengths(batch[0]).max()) for batch in batches)

    def _rows(self, start: int, stop: int) -> list[Any]:
        group = int(np.searchsorted(self._group_starts, start, "right")) - 1
        if start < self._first or self._group_starts[group] > self._end:
            groups = range(group, self._table.num_row_groups)
            self._batches = self._table.iter_batches(_BATCH, groups, [self._field.name], False)
            self._held = []
            self._first = self._end = int(self._group_starts[group])
        while self._end < stop or (self._held and self._first + len(self._held[0]) <= start):
            if self._held and self._first + len(self._held[0]) <= start:
                self._first += len(self._held.pop(0))
            else:
                self._held.append(next(self._batches)[0])
                self._end += len(self._held[-1])
        pieces, first = [], self._first
        for batch in self._held:
            pieces.append(batch[max(start - first, 0) : max(stop - first, 0)])
            first += len(batch)
        return pieces

    def _lists(self, start: int, stop: int) -> NDArray[Any]:
        pieces = self._rows(start, stop)
        values = np.concatenate([piece.flatten().to_numpy(False) for piece in pieces])
        lengths = np.concatenate(list(map(_lengths, pieces)))
        if (lengths == self._width).all():
            return values.reshape(-1, self._width)
        if lengths.max() > self._width:
            raise FauveError(f"the lists in {self._field.name} differ in length; pad them with NaN")
        lengths = np.append(lengths, self._width)
        return padded(values, np.cumsum(lengths) - lengths, lengths)[:-1]


def _lengths(lists: Any) -> NDArray[Any]:
    lengths = lists.value_lengths()
    return (lengths.fill_null(0) if lengths.null_count else lengths).to_numpy()


def _values(pieces: list[Any]) -> NDArray[Any]:
    import pyarrow as pa

    if not pieces:
        return np.empty(0)
    column = pa.chunked_array(pieces)
    if pa.types.is_integer(column.type):
        return with_gaps(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if pa.types.is_primitive(column.type):
        return column.to_numpy()
    return column.cast(pa.string()).fill_null("").to_numpy().astype(str)
