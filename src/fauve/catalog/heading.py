"""`Heading`: everything in a catalogue but its rows."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fauve.catalog.meanings import Meaning, meanings
from fauve.errors import FauveError
from fauve.version import __version__

FORMAT_VERSION = 1

CHUNK_ROWS = 1 << 16
"""Rows that are read or converted at once."""

Rows: TypeAlias = Any
"""A `pyarrow.Table` without nulls."""


class NotACatalog(FauveError):
    def __init__(self) -> None:
        super().__init__(
            "this is not a catalogue as fauve writes them, or its provenance was lost in editing; "
            "give the original file"
        )


@dataclass(frozen=True)
class Heading:
    """The description of a catalogue.

    Attributes:
        dtypes: of each column, in order. Text is "S", with the most bytes that it takes in UTF-8.
        units: of the columns that have one.
        meta: how the catalogue was made, in values that JSON can hold.
        attachments: small arrays of numbers, under names in lower case.
    """

    dtypes: Mapping[str, np.dtype[Any]]
    units: Mapping[str, str] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    attachments: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @staticmethod
    def of(rows: Rows, *described: Any) -> Heading:
        """Describe `rows`, with the other fields as given."""
        return Heading({name: _dtype(rows[name]) for name in rows.column_names}, *described)

    def record(self) -> str:
        """Return all but the attachments as one line of JSON in ASCII."""
        record = {"format_version": FORMAT_VERSION, "version": __version__, **self.meta}
        record["columns"] = {name: dtype.str[1:] for name, dtype in self.dtypes.items()}
        record["units"] = dict(self.units)
        return json.dumps(record, default=lambda value: np.asarray(value).tolist())

    @staticmethod
    def from_record(text: str | bytes | None) -> Heading:
        """Undo `record`."""
        if not text:
            raise NotACatalog
        meta = json.loads(text)
        if (version := meta.pop("format_version")) > FORMAT_VERSION:
            raise FauveError(
                f"the catalogue is in format {version}, newer than {FORMAT_VERSION}; upgrade fauve"
            )
        dtypes = {name: np.dtype(code) for name, code in meta.pop("columns").items()}
        return Heading(dtypes, meta.pop("units"), meta)

    def meanings(self) -> dict[str, Meaning]:
        """Return the description and the UCD of each column that has them."""
        return meanings(self.dtypes, self.meta)

    def packed_attachments(self) -> dict[str, str]:
        """Return each attachment as an `.npy` file in base 64, for formats that keep only text."""
        packed = {}
        for name, array in self.attachments.items():
            np.save(file := io.BytesIO(), array, allow_pickle=False)
            packed[name] = base64.b64encode(file.getvalue()).decode()
        return packed

    def with_packed(self, packed: Mapping[str, str]) -> Heading:
        """Undo `packed_attachments`."""
        files = {name: io.BytesIO(base64.b64decode(text)) for name, text in packed.items()}
        return replace(self, attachments={name: np.load(file) for name, file in files.items()})

    def joined(self, other: Heading) -> Heading:
        """Return a heading for the rows and the grids of both, with this one's other `meta`."""
        names, place = list(self.dtypes), 0
        for name in other.dtypes:
            if name not in self.dtypes:
                names.insert(place, name)
            place = names.index(name) + 1
        dtypes = {
            name: np.result_type(*(h.dtypes[name] for h in (self, other) if name in h.dtypes))
            for name in names
        }
        meta = dict(self.meta)
        if "grids" in other.meta:
            meta["grids"] = {**meta.get("grids", {}), **other.meta["grids"]}
        if "parameters" in meta:
            fitted = {*meta["parameters"], *other.meta["parameters"]}
            meta["parameters"] = [name for name in names if name in fitted]
        return replace(self, dtypes=dtypes, units={**self.units, **other.units}, meta=meta)

    def schema(self) -> Any:
        """Return the columns as Arrow describes them."""
        import pyarrow as pa

        return pa.schema(
            (name, pa.string() if dtype.kind == "S" else pa.from_numpy_dtype(dtype))
            for name, dtype in self.dtypes.items()
        )

    def conform(self, rows: Rows) -> Rows:
        """Return rows with just these columns. Those they lack are NaN, zero or empty."""
        import pyarrow as pa

        if rows.schema.equals(schema := self.schema()):
            return rows
        columns = []
        for column, dtype in zip(schema, self.dtypes.values(), strict=True):
            if column.name in rows.column_names:
                columns.append(rows[column.name].cast(column.type, safe=False))
            else:
                blank = {"S": "", "f": np.nan, "b": False}.get(dtype.kind, 0)
                columns.append(pa.repeat(pa.scalar(blank, column.type), len(rows)))
        return pa.table(columns, schema=schema)


def as_rows(columns: Mapping[str, NDArray[Any]]) -> Rows:
    """Convert columns of one dimension. Whatever is not a number becomes text."""
    import pyarrow as pa

    def convert(name: str, values: NDArray[Any]) -> Any:
        if values.ndim != 1:
            raise FauveError(f"the column {name} has shape {values.shape}; give one value a row")
        if values.dtype.kind in "biuf":
            return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))
        if values.dtype.kind == "S":
            values = np.strings.decode(values, "utf-8", "replace")
        if len(values) > 1 and not values.strides[0]:
            return pa.repeat(convert(name, values[:1])[0], len(values))
        try:
            return pa.array(values.astype(str, copy=False), pa.string())
        except UnicodeError:  # File names need not be UTF-8.
            return pa.array(np.strings.encode(values, "utf-8", "backslashreplace"), pa.string())

    return pa.table({name: convert(name, np.asarray(values)) for name, values in columns.items()})


def as_columns(heading: Heading, chunks: Iterable[Rows]) -> dict[str, NDArray[Any]]:
    """Join chunks of rows into NumPy columns."""
    import pyarrow as pa

    rows = pa.concat_tables(list(chunks) or [heading.schema().empty_table()])
    arrays = {name: rows[name].to_numpy() for name in rows.column_names}
    return {name: a.astype(str) if a.dtype.hasobject else a.copy() for name, a in arrays.items()}


def _dtype(column: Any) -> np.dtype[Any]:
    if column.type != "string":
        return column[:0].to_numpy().dtype
    ends = (
        np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1, 4 * chunk.offset)
        for chunk in filter(len, column.chunks)
    )
    return np.dtype(f"S{max((np.diff(end).max(initial=1) for end in ends), default=1)}")
