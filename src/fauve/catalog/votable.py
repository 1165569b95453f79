"""Catalogues as a VOTable, with rows of fixed width in its BINARY form.

astropy holds a whole table in memory, and converts it cell by cell. So it reads only the files that
another program has saved again.
"""

import re
import warnings
from base64 import b64decode, encodebytes
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any
from xml.sax.saxutils import escape, quoteattr, unescape

import numpy as np
import pyarrow as pa
from astropy import units
from numpy.typing import NDArray

from fauve.catalog.fits import as_cells
from fauve.catalog.fits_table import in_ascii, stored_type, without_dex
from fauve.catalog.heading import CHUNK_ROWS, Heading, NotACatalog, Rows, as_rows
from fauve.catalog.meanings import Meaning
from fauve.errors import FauveError

_TYPES = {"b1": "boolean", "u1": "unsignedByte", "i2": "short", "i4": "int", "i8": "long"}
_TYPES |= {"f4": "float", "f8": "double"}
_DIGITS = np.dtype("S20")  # VOTable has no unsigned long, so those are text.

# Programs that save the file again drop the comment.
_START = b'<!-- rows as fauve wrote them --><DATA><BINARY><STREAM encoding="base64">\n'
_END = b"</STREAM></BINARY></DATA></TABLE></RESOURCE></VOTABLE>\n"
_LINE_BYTES, _BLOCK = 57, 1 << 22

_RECORD, _ATTACHMENT = "fauve", "fauve_attachment_"
_STATED = re.compile(rb"""<(?:PARAM|INFO) name="(fauve\w*)"[^\n]*? value="([^"]*)"/>""")
_REMOTE = re.compile(rb"<(\w+:)?STREAM[^>]*\bhref\s*=")
_SIZE = re.compile(rb"""\b(?:nrows|arraysize)\s*=\s*["'](\d+)""")


def write(path: Path, heading: Heading, chunks: Iterable[Rows]) -> None:
    record, waiting = _record(heading), b""
    with path.open("wb") as file:
        file.write("\n".join(_preamble(heading)).encode() + b"\n" + _START)
        for batch in (batch for rows in chunks for batch in rows.to_batches(CHUNK_ROWS // 8)):
            records = np.empty(len(batch), record)
            for field, (name, dtype) in zip(
                record.names or (), heading.dtypes.items(), strict=True
            ):
                records[field] = _encoded(batch[name], dtype)
            # Only the last line of base 64 may be short.
            whole = len(waiting := waiting + records.tobytes()) // _LINE_BYTES * _LINE_BYTES
            file.write(encodebytes(waiting[:whole]))
            waiting = waiting[whole:]
        file.write(encodebytes(waiting) + _END)


def _preamble(heading: Heading) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield '<VOTABLE version="1.4" xmlns="http://www.ivoa.net/xml/VOTable/v1.3">'
    yield '<RESOURCE type="results">'
    for name, text in heading.packed_attachments().items():
        yield f'<INFO name="{_ATTACHMENT}{name}" value="{text}"/>'
    yield '<TABLE name="catalog">'
    record = escape(heading.record(), {'"': "&quot;"})
    yield f'<PARAM name="{_RECORD}" datatype="char" arraysize="*" value="{record}"/>'
    meanings = heading.meanings()
    for i, (name, dtype) in enumerate(heading.dtypes.items(), 1):
        yield _field(i, name, dtype, heading.units.get(name, ""), meanings.get(name, Meaning("")))


def _field(number: int, name: str, dtype: np.dtype[Any], unit: str, meaning: Meaning) -> str:
    stated = {"name": name if name.isprintable() else in_ascii(name)}
    if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII):
        stated["ID"] = f"column_{number}"
    if width := _text_width(dtype):
        stated |= {"datatype": "unicodeChar", "arraysize": str(width)}
    else:
        stated["datatype"] = _TYPES[stored_type(dtype).str[1:]]
    stated |= {"unit": (standard := _standard_unit(unit)), "ucd": meaning.ucd}
    remark = f" [{unit}]" if unit and (not standard or "dex" in unit) else ""
    description = escape(in_ascii(meaning.description + remark).strip())
    attributes = " ".join(f"{key}={quoteattr(value)}" for key, value in stated.items() if value)
    return f"<FIELD {attributes}><DESCRIPTION>{description}</DESCRIPTION></FIELD>"


def _standard_unit(unit: str) -> str:
    """Return a unit as VOUnits spells it, or nothing if it cannot."""
    try:
        with warnings.catch_warnings(action="error"):
            parsed = units.Unit(without_dex(unit))
            return "0.1nm" if parsed == units.AA else parsed.to_string("vounit")
    except (ValueError, Warning):
        return ""


def _text_width(dtype: np.dtype[Any]) -> int:
    return _DIGITS.itemsize if dtype == np.uint64 else dtype.itemsize * (dtype.kind == "S")


def _record(heading: Heading) -> np.dtype[np.void]:
    """No text has more units in UTF-16 than it has bytes in UTF-8."""
    return np.dtype(
        [
            ("", ">u2", (width,))
            if (width := _text_width(dtype))
            else ("", "S1" if dtype.kind == "b" else stored_type(dtype))
            for dtype in heading.dtypes.values()
        ]
    )


def _encoded(column: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype == np.uint64:
        column, dtype = column.cast(pa.string()), _DIGITS
    cells = as_cells(column, dtype)
    if dtype.kind != "S":
        return np.where(cells, b"T", b"F") if dtype.kind == "b" else cells
    letters = cells.view(np.uint8).reshape(len(cells), dtype.itemsize).astype(">u2")
    for row in np.flatnonzero(letters.max(axis=1) > 127):
        text = cells[row].decode().encode("utf-16-be")
        letters[row] = np.frombuffer(text.ljust(2 * dtype.itemsize, b"\0"), ">u2")
    return letters


def _decoded(cells: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if cells.ndim == 1:
        return cells == b"T" if dtype.kind == "b" else cells.astype(dtype)
    text = cells.astype(np.uint8).view(f"S{cells.shape[1]}")[:, 0]
    for row in np.flatnonzero(cells.max(axis=1) > 127):
        text[row] = cells[row].tobytes().decode("utf-16-be").rstrip("\0").encode()
    return text.astype(dtype)


def read(path: Path) -> tuple[Heading, Iterator[Rows]]:
    stated: dict[str, str] = {}
    with path.open("rb") as file:
        while (line := file.readline()) and b"<DATA" not in line:
            if found := _STATED.match(line):
                stated[found[1].decode()] = unescape(found[2].decode(), {"&quot;": '"'})
        if line != _START:
            return _read_resaved(file)
        heading = Heading.from_record(stated.pop(_RECORD, None))
        packed = {name.removeprefix(_ATTACHMENT): text for name, text in stated.items()}
        return heading.with_packed(packed), _chunks(path, file.tell(), heading)


def _chunks(path: Path, start: int, heading: Heading) -> Iterator[Rows]:
    record, waiting, has_ended = _record(heading), b"", False
    with path.open("rb") as file:
        file.seek(start)
        while not has_ended and (text := file.read(_BLOCK) + file.readline()):
            has_ended = text.endswith(_END)
            waiting += b64decode(text.removesuffix(_END))
            records = np.frombuffer(waiting, record, len(waiting) // record.itemsize)
            waiting = waiting[records.nbytes :]
            fields = zip(record.names or (), heading.dtypes.items(), strict=True)
            yield as_rows({name: _decoded(records[f], dtype) for f, (name, dtype) in fields})
    if waiting or not has_ended:
        raise OSError("its rows end early")


def _read_resaved(file: IO[bytes]) -> tuple[Heading, Iterator[Rows]]:
    for table in parsed_tables(file):
        for record in (param.value for param in table.params if param.name == _RECORD):
            heading, found = Heading.from_record(record), table.to_table(use_names_over_ids=True)
            columns = {
                column.name: column.filled(np.nan) if column.dtype.kind == "f" else column
                for column in type(found)(found, masked=True).itercols()
            }
            rows = as_rows(columns).select(list(heading.dtypes))
            return heading, iter([heading.conform(rows)])
    raise NotACatalog


def parsed_tables(file: IO[bytes]) -> Iterator[Any]:
    """Read any VOTable with astropy, which would fetch any address and take any memory."""
    from astropy.io import votable

    claimed, block = 0, b""
    file.seek(0)
    while more := file.read(_BLOCK):
        block = block[-_BLOCK:] + more  # A tag may lie across two blocks.
        if _REMOTE.search(block):
            raise FauveError("this VOTable keeps its data elsewhere; save it with the data inside")
        claimed = max([claimed, *map(int, _SIZE.findall(block))])
    if claimed > max(file.tell(), 1 << 16):
        raise FauveError(
            f"the VOTable claims {claimed:,} bytes but the file holds {file.tell():,}, so it is "
            "cut short or damaged; fetch or write it again"
        )
    file.seek(0)
    return votable.parse(file, verify="ignore").iter_tables()
