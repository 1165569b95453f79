"""Catalogues as Parquet, with units where both Arrow and astropy look for them."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fauve.catalog.ecsv import describe
from fauve.catalog.heading import CHUNK_ROWS, Heading, Rows

_RECORD, _ATTACHMENTS = b"fauve_catalog", b"fauve_attachments"


def write(path: Path, heading: Heading, chunks: Iterable[Rows]) -> None:
    text = {name: dtype.itemsize for name, dtype in heading.dtypes.items() if dtype.kind == "S"}
    metadata = {f"table::len::{name}": str(width) for name, width in text.items()}
    metadata["table_meta_yaml"] = describe(heading, {"fauve": heading.record()})
    stated = {name: meaning._asdict() for name, meaning in heading.meanings().items()}
    for name, unit in heading.units.items():
        stated.setdefault(name, {})["unit"] = unit
    fields = [pa.field(c.name, c.type, False, stated.get(c.name)) for c in heading.schema()]
    schema = pa.schema(fields, metadata)
    # Measurements do not repeat, so looking for repeats in them only costs time.
    repeating = [name for name in ("file", "flags", "dof", "n_rejected") if name in heading.dtypes]
    options = {"compression": "none", "use_dictionary": repeating, "write_page_checksum": True}
    with pq.ParquetWriter(path, schema, **options) as writer:
        for rows in _row_groups(chunks):
            writer.write_table(pa.table(rows.columns, schema=schema))
        attachments = json.dumps(heading.packed_attachments())
        writer.add_key_value_metadata({_RECORD: heading.record(), _ATTACHMENTS: attachments})


def _row_groups(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Join small chunks, since every row group lengthens the footer."""
    waiting, n_rows = [], 0
    for rows in chunks:
        waiting.append(rows)
        if (n_rows := n_rows + len(rows)) >= CHUNK_ROWS:
            yield pa.concat_tables(waiting)
            waiting, n_rows = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def read(path: Path) -> tuple[Heading, Iterator[Rows]]:
    metadata = pq.read_metadata(path).metadata or {}
    heading = Heading.from_record(metadata.get(_RECORD))
    return heading.with_packed(json.loads(metadata.get(_ATTACHMENTS, "{}"))), _chunks(path)


def _chunks(path: Path) -> Iterator[Rows]:
    with pq.ParquetFile(path, pre_buffer=False, page_checksum_verification=True) as file:
        for batch in file.iter_batches(CHUNK_ROWS, use_threads=False):
            yield pa.table(batch.columns, batch.schema.names)
