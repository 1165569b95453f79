"""Read a table of text as sheets. pyarrow cuts it into cells, which are parsed when asked for."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.lazy import Lazy
from fauve.formats.sheet import Sheet, as_text
from fauve.formats.text.cells import MISSING, read_arrays
from fauve.formats.text.dialect import ECSV, Dialect, find_dialect

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK = 1 << 23
"""Bytes read at a time."""

LONGEST_LINE = 32 << 20
MOST_BYTES = 2**31 - 1
"""In a table with one number a cell, which is held whole. Tables of arrays may be of any size."""

MEND_NUMBER = "mend it, with one decimal mark throughout and no separator of thousands"
_OTHER_KINDS = "FITS, HDF5, Parquet, npz or VOTable"

# A spreadsheet's "#N/A" and "#DIV/0!" are cells.
_REMARK = rb"#(?!N/A|[A-Z/0]+[!?])[^\r\n]*"
_COMMENT = re.compile(rb"(?<![^\r\n])[ \t]*" + _REMARK)
_COMMENT_AFTER_BLANK = re.compile(rb'("[^"\r\n]*")|(?<!\S)' + _REMARK)
_QUOTED = re.compile(rb'(?<![^\s,;|])"[^"]*(?:""[^"]*)*"(?![^\s,;|])')
_NUMBER = r"^(-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)$"
_NO_VALUE = f"^[-+]?({'|'.join(map(re.escape, MISSING))})?$"
_TRUTHS = {"true": 1, "t": 1, "yes": 1, "false": 0, "f": 0, "no": 0, "": 0}


def text_sheets(file: IO[bytes]) -> Iterator[Sheet]:
    """Yield a table whole or, if its cells hold arrays, a block of rows at a time."""
    import pyarrow as pa

    blocks = _whole_rows(file)
    text = next(blocks, b"")
    if b"\0" in text[:4096]:
        raise FauveError(
            f"this is not text, {_OTHER_KINDS}; give one of those, and save text as UTF-8"
        )
    dialect = find_dialect(text)
    above = text[: dialect.start]
    line = 1 + (above.count(b"\n") or above.count(b"\r"))
    tables, size = [], 0
    for block in chain([text[dialect.start :]], blocks):
        table = _cells(block, dialect, line)
        if dialect.arrays and len(table):
            yield TextSheet(table, dialect, [(line, block)])
        elif not dialect.arrays:
            tables.append((table, (line, block)))
            if (size := size + len(block)) > MOST_BYTES:
                raise FauveError(
                    f"this table is over the limit of 2 GB; split it, or save it as {_OTHER_KINDS}"
                )
        line += len(table) if dialect.arrays or len(block) < BLOCK // 2 else block.count(b"\n")
    if tables:
        whole = pa.concat_tables([table for table, _ in tables]).combine_chunks()
        yield TextSheet(whole, dialect, [source for _, source in tables])


def whole_lines(file: IO[bytes], size: int = BLOCK) -> Iterator[bytes]:
    """Yield blocks of about `size` bytes that end where a line does."""
    while block := file.read(size):
        yield block + _rest_of_line(file) if len(block) == size else block


def _rest_of_line(file: IO[bytes]) -> bytes:
    if len(rest := file.readline(LONGEST_LINE)) == LONGEST_LINE:
        raise FauveError(
            f"a line is over the limit of 32 MB; check that this is a table, {_OTHER_KINDS}"
        )
    return rest


def _whole_rows(file: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks with a line for each row, although quoted cells may have had line breaks."""
    may_wrap = True
    for block in whole_lines(file):
        may_wrap &= not block.startswith(ECSV)
        if may_wrap and b'"' in block and any(b"\n" in cell for cell in block.split(b'"')[1::2]):
            more, is_open = bytearray(), block.count(b'"') % 2
            while is_open and len(more) < LONGEST_LINE and (line := _rest_of_line(file)):
                more += line
                is_open ^= line.count(b'"') % 2
            block = _QUOTED.sub(lambda cell: b" ".join(cell[0].splitlines()), block + more)
        yield block


def _cells(text: bytes, dialect: Dialect, first_line: int) -> pa.Table:
    """Return the rows of some lines as columns of text."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    if b"#" in text:
        text = (
            _COMMENT.sub(b"", text) if dialect.delimiter else _COMMENT_AFTER_BLANK.sub(rb"\1", text)
        )
    text = text if dialect.delimiter else _single_blanks(text)
    delimiter, names = dialect.delimiter or " ", dialect.names

    def parse(text: bytes) -> pa.Table:
        return arrow.read_csv(
            pa.BufferReader(text or b"\n"),
            arrow.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 2),
            arrow.ParseOptions(delimiter=delimiter),
            arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).combine_chunks()

    try:
        table = parse(text)
        if _is_regular(table, dialect, quoted=b'"' in text):
            return table
    except pa.ArrowInvalid:
        pass
    return parse(_regular_rows(text, delimiter, len(names), first_line))


def _single_blanks(text: bytes) -> bytes:
    """Leave one space between cells, and none at the ends of lines."""
    if not text:
        return text
    values = np.frombuffer(text.replace(b"\t", b" "), np.uint8)
    blank = values == ord(" ")
    if b'"' in text:
        blank &= ~np.logical_xor.accumulate(values == ord('"'))
    blank[:-1] &= values[1:] <= ord(" ")
    return values[~blank].tobytes().replace(b"\n ", b"\n").replace(b"\r ", b"\r").lstrip(b" ")


def _is_regular(table: pa.Table, dialect: Dialect, quoted: bool) -> bool:
    """Tell whether no row may be empty, and every quote was understood."""
    import pyarrow.compute as pc

    if not len(table):
        return True
    first = table.column(0).chunk(0)
    offsets, text = _buffers(first)
    if (offsets[1:] == offsets[:-1]).any() or (text[offsets[1:] - 1] <= ord(" ")).any():
        return False
    plain = (table[name] for name in dialect.names if quoted and name not in dialect.arrays)
    return not any(pc.any(pc.match_substring_regex(c, r'\n|^\s+"')).as_py() for c in plain)


def _regular_rows(text: bytes, delimiter: str, width: int, first_line: int) -> bytes:
    """Write the lines again without empty rows and spare delimiters, or name one that is wrong."""
    csv.field_size_limit(LONGEST_LINE)
    written = io.StringIO()
    writer = csv.writer(written, delimiter=delimiter, lineterminator="\n")
    for number, line in enumerate(text.splitlines(), first_line):
        # Latin-1 gives back every byte as it was.
        lines = [line.decode("latin-1").strip("\x1a") + "\n"]
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        if cells and cells[-1].endswith("\n"):
            raise FauveError(f"line {number} opens a quote that is not closed; mend it")
        filled = max((i for i, cell in enumerate(cells, 1) if cell.strip()), default=0)
        if filled > width or (filled and len(cells) < width):
            raise FauveError(
                f"line {number} has {max(filled, min(len(cells), width))} of the table's {width} "
                "columns; if the file is whole, mend that line or start it with #"
            )
        if filled:
            writer.writerow(cells[:width])
    return written.getvalue().encode("latin-1")


def _buffers(cells: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return where each cell starts and the last ends, and the bytes of them all."""
    _, offsets, text = cells.buffers()
    places = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return places, np.frombuffer(memoryview(text or b"").toreadonly(), np.uint8)


class TextSheet(Sheet):
    """Rows of a table. Its `columns` are integers, floats or text, as their cells allow.

    `sources` are the blocks of text, each after the number of its first line.
    """

    def __init__(self, table: pa.Table, dialect: Dialect, sources: list[tuple[int, bytes]]) -> None:
        self._table, self._dialect, self._sources = table, dialect, sources
        columns = {name: Lazy((len(table),), partial(self._values, name)) for name in dialect.names}
        arrays = {name: self._arrays(name) for name in dialect.arrays}
        super().__init__(columns | arrays, dialect.units, dialect.meta)

    def without_totals(self) -> Sheet:
        if not self._dialect.ends_in_totals or self._dialect.arrays:
            return self
        dialect = replace(self._dialect, ends_in_totals=False)
        return TextSheet(self._table.slice(0, len(self._table) - 1), dialect, self._sources)

    def numbers(self, address: str) -> Any:
        if address in self._dialect.arrays or address not in self._dialect.names:
            return super().numbers(address)
        cells = self._cells(address)
        if isinstance(numbers := _parse(cells, self._dialect.point), int):
            raise self._not_a_number(address, _as_bytes(cells.slice(numbers, 1))[0])
        return numbers

    def flags(self, address: str) -> Any:
        if address in self._dialect.names and address not in self._dialect.arrays:
            words, where = np.unique(as_text(self.text(address)), return_inverse=True)
            truths = [_TRUTHS.get(word.lower()) for word in words]
            if None not in truths:
                return np.array(truths, bool)[where]
        return self.numbers(address)

    def text(self, address: str) -> Any:
        text = _as_bytes(self._cells(address))
        try:
            text.tobytes().decode()
        except UnicodeDecodeError:
            raise FauveError(f"the column {address} is not UTF-8; save the file as UTF-8") from None
        return text

    def _cells(self, name: str) -> pa.Array:
        column = self._table[name]
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def _not_a_number(self, name: str, entry: bytes) -> FauveError:
        first, text = next((s for s in self._sources if entry in s[1]), self._sources[0])
        cell = re.search(rb"(?<![\w.])%b(?![\w.])" % re.escape(entry), text)
        line = first + len((text[: cell.start() if cell else text.find(entry)] + b".").splitlines())
        return FauveError(
            f"line {line - 1} has {entry[:30].decode('utf-8', 'replace')!r} in column {name}, "
            f"which is not a number; {MEND_NUMBER}"
        )

    def _values(self, name: str, start: int, stop: int) -> NDArray[Any]:
        cells = self._cells(name).slice(start, max(stop - start, 0))
        if isinstance(numbers := _parse(cells, self._dialect.point), int):
            return as_text(_as_bytes(cells))
        if (numbers != np.floor(numbers))[np.isfinite(numbers)].any():
            return numbers
        text = _as_bytes(cells)
        joined = b" %b " % b" ".join(text.tolist())
        # Leading zeros and long runs of digits mark identifiers, which floats would change.
        if re.search(rb" 0\d+ | \d{16,} ", joined):
            return as_text(text)
        whole = re.fullmatch(rb"[-+\d ]+", joined) and np.isfinite(numbers).all()
        return numbers.astype(np.int64) if whole else numbers

    def _arrays(self, name: str) -> NDArray[Any]:
        offsets, text = _buffers(self._cells(name))

        def read(offsets: NDArray[np.int32], width: int) -> tuple[NDArray[Any], int]:
            """Return the lists cut or filled out to `width`, and the length of the longest."""
            if 8 * width * (n := len(offsets) - 1) > MOST_BYTES:
                raise FauveError(f"the lists in {name} differ vastly in length; split the file")
            arrays, lengths = np.full((n, width), np.nan), np.zeros(n, np.int64)
            if (bad := read_arrays(text, offsets.astype(np.int64), arrays, lengths)) >= 0:
                raise self._not_a_number(name, text[bad : bad + 12].tobytes())
            return arrays, int(lengths.max())

        longest = np.diff(offsets).argmax()
        arrays, most = read(offsets, width := read(offsets[longest : longest + 2], 0)[1])
        return arrays if most <= width else read(offsets, most)[0]


def _parse(cells: pa.Array, point: str) -> NDArray[np.float64] | int:
    """Return the numbers in cells, or the place of the first that holds none."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def cast(cells: pa.Array) -> NDArray[np.float64]:
        numbers = np.frombuffer(cells.cast(pa.float64()).buffers()[1], np.float64, len(cells))
        return np.where(np.isinf(numbers), np.nan, numbers)

    if point == ".":
        with suppress(pa.ArrowInvalid):
            return cast(cells)
    else:  # Any point then groups thousands, and is left to be refused.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    cells = pc.ascii_lower(pc.ascii_trim_whitespace(cells))
    for written, meant in ((_NO_VALUE, "nan"), (r"^\+", ""), ("\N{MINUS SIGN}", "-"), ("d", "e")):
        cells = pc.replace_substring_regex(cells, written, meant, max_replacements=1)
    wrong = pc.indices_nonzero(pc.invert(pc.match_substring_regex(cells, _NUMBER)))
    return int(wrong[0].as_py()) if len(wrong) else cast(cells)


def _as_bytes(cells: pa.Array) -> NDArray[np.bytes_]:
    import pyarrow.compute as pc

    cells = pc.ascii_trim_whitespace(cells)
    width = int(np.diff(_buffers(cells)[0]).max(initial=1))
    if width * len(cells) > MOST_BYTES:
        raise FauveError(f"one cell has {width:,} characters; check the quotes around it")
    return _buffers(pc.ascii_rpad(cells, width, "\0"))[1][: width * len(cells)].view(f"S{width}")
