"""Read a table of text as sheets. pyarrow cuts it into cells, which are parsed when asked for."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.lazy import Lazy
from fauve.formats.names import noise_of, usual_roles
from fauve.formats.sheet import Sheet, as_text
from fauve.formats.text.cells import MISSING, read_arrays
from fauve.formats.text.dialect import COMMENT, ECSV, Dialect, find_dialect

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK = 1 << 23
"""Bytes read at a time."""

Block = tuple[int, bytes]
"""Whole lines of text, after the number of the first."""

LONGEST_LINE = 32 << 20
MOST_BYTES = 2**31 - 1
"""In a table with one number a cell, which is held whole. Tables of arrays may be of any size."""

MEND_NUMBER = "mend it, with one decimal mark throughout and no separator of thousands"
_LONG_LIST, _LONGEST_WRAPPED = 500, 1 << 21
_OTHER_KINDS = "FITS, HDF5, Parquet, npz or VOTable"

_REMARK = COMMENT.encode() + rb"[^\r\n]*"
_COMMENT = re.compile(rb"(?<![^\r\n])[ \t]*" + _REMARK)
_COMMENT_AFTER_BLANK = re.compile(rb'("[^"\r\n]*")|(?<!\S)' + _REMARK)
_QUOTED = re.compile(rb'(?<![^\s,;|])"[^"]*(?:""[^"]*)*"(?![^\s,;|])')
_NUMBER = r"^(-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)$"
_NO_VALUE = f"^[-+]?({'|'.join(map(re.escape, MISSING))})?$"
_TOTALS = re.compile(
    rb'[\s,;|"]*((grand )?totals?|sum|mean|average):?"?(\s*[,;|]|\s+[-+.\d])', re.IGNORECASE
)
_TRUTHS = {"true": 1, "t": 1, "yes": 1, "false": 0, "f": 0, "no": 0, "": 0}


def text_sheets(file: IO[bytes]) -> Iterator[Sheet]:
    """Yield a table whole or, if its cells hold arrays, a block of rows at a time."""
    blocks = _whole_rows(file)
    text = next(blocks, b"")
    if b"\0" in text[:4096]:
        raise FauveError(
            f"this is not text, {_OTHER_KINDS}; give one of those, and save text as UTF-8"
        )
    dialect = find_dialect(text)
    above = text[: dialect.start]
    line = 1 + (above.count(b"\n") or above.count(b"\r"))
    held: list[Block] = []
    for block in chain([text[dialect.start :]], blocks):
        if dialect.arrays:
            short, lists = _set_lists_aside(block)
            if len((sheet := TextSheet([(line, short)], dialect, lists)).columns[dialect.names[0]]):
                yield sheet
            line += short.count(b"\n")
            continue
        line += held[-1][1].count(b"\n") if held else 0
        held.append((line, block))
        if len(held) * BLOCK > MOST_BYTES:
            raise FauveError(
                f"this table is over the limit of 2 GB; split it, or save it as {_OTHER_KINDS}"
            )
    if held:
        yield TextSheet(held, dialect, {})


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
            while is_open and len(more) < _LONGEST_WRAPPED and (line := _rest_of_line(file)):
                more += line
                is_open ^= line.count(b'"') % 2
            block = _QUOTED.sub(lambda cell: b" ".join(cell[0].splitlines()), block + more)
        yield block.replace("\N{NO-BREAK SPACE}".encode(), b" ") if b"\xa0" in block else block


def _set_lists_aside(text: bytes) -> tuple[bytes, dict[bytes, memoryview]]:
    """Put a key in place of each long quoted list, which pyarrow would only copy, and slowly."""
    kept, lists, at, end = [], dict[bytes, memoryview](), 0, -1
    while (start := text.find(b'"', end + 1)) >= 0 and (end := text.find(b'"', start + 1)) >= 0:
        if end - start > _LONG_LIST and text[start + 1] in b"[({":
            lists[key := b"\x7f%d" % len(lists)] = memoryview(text)[start + 1 : end]
            kept += [text[at:start], key]
            at = end + 1
    return b"".join([*kept, text[at:]]), lists


def _cells(first_line: int, text: bytes, dialect: Dialect, wanted: tuple[str, ...]) -> pa.Table:
    """Return the rows of some lines as columns of text: at least those that are `wanted`."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    if b"#" in text:
        text = (
            _COMMENT.sub(b"", text) if dialect.delimiter else _COMMENT_AFTER_BLANK.sub(rb"\1", text)
        )
    text = text if dialect.delimiter else _single_blanks(text)
    delimiter, names, quoted = dialect.delimiter or " ", dialect.names, b'"' in text

    def parse(text: bytes) -> pa.Table:
        return arrow.read_csv(
            pa.BufferReader(text or b"\n"),
            arrow.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 2),
            arrow.ParseOptions(delimiter=delimiter),
            _as_text(tuple(names) if quoted else wanted),
        )

    try:
        table = parse(text)
        if _is_regular(table, dialect, quoted):
            return table
    except pa.ArrowInvalid:
        pass
    return parse(_regular_rows(text, delimiter, len(names), first_line))


@lru_cache(maxsize=16)
def _likely_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the first column and those with a spectrum's names, or all if there is no flux."""
    if "flux" not in (roles := usual_roles(names)):
        return names
    noise = noise_of(roles["flux"], names, True)
    return tuple(dict.fromkeys([names[0], *roles.values(), *noise.values()]))


@lru_cache(maxsize=16)
def _as_text(names: tuple[str, ...]) -> Any:
    import pyarrow as pa
    from pyarrow.csv import ConvertOptions

    return ConvertOptions(
        check_utf8=False,
        column_types=dict.fromkeys(names, pa.string()),
        include_columns=names,
        null_values=[""],
        strings_can_be_null=True,
    )


def _single_blanks(text: bytes) -> bytes:
    """Leave one space between cells, and none at the ends of lines."""
    if not text:
        return text
    values = np.frombuffer(text.replace(b"\t", b" "), np.uint8)
    blank = values == ord(" ")
    if b'"' in text:
        blank &= ~np.logical_xor.accumulate(values == ord('"'))
    blank[:-1] &= values[1:] <= ord(" ")
    values = values[~blank] if blank.any() else values
    leading = values == ord(" ")
    leading[1:] &= values[:-1] < ord(" ")
    return (values[~leading] if leading.any() else values).tobytes()


def _is_regular(table: pa.Table, dialect: Dialect, quoted: bool) -> bool:
    """Tell whether no row may be empty, and every quote was understood."""
    import pyarrow.compute as pc

    if not len(table):
        return True
    first = table.column(0).chunk(0)
    offsets, text = _buffers(first)
    if first.null_count or text[offsets[1:] - 1].min() <= ord(" "):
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
    return places, np.frombuffer(text or b"", np.uint8)


class TextSheet(Sheet):
    """Rows of a table. Its `columns` are integers, floats or text, as their cells allow.

    `lists` are the cells that were set aside.
    """

    def __init__(
        self, blocks: list[Block], dialect: Dialect, lists: dict[bytes, memoryview]
    ) -> None:
        self._blocks, self._dialect = blocks, dialect
        self._numbers: dict[str, NDArray[np.float64] | int] = {}
        self._cut(_likely_columns(tuple(dialect.names)))
        shape = (len(self._table),)
        columns = {name: Lazy(shape, partial(self._values, name)) for name in dialect.names}
        arrays = {name: self._arrays(name, lists) for name in dialect.arrays if shape[0]}
        super().__init__(columns | arrays, dialect.units, dialect.meta)

    def _cut(self, wanted: tuple[str, ...]) -> None:
        import pyarrow as pa

        tables = [_cells(*block, self._dialect, wanted) for block in self._blocks]
        self._table = (
            pa.concat_tables(t.select(wanted) for t in tables) if tables[1:] else tables[0]
        )

    def without_totals(self) -> Sheet:
        line, text = self._blocks[-1]
        *_, before, last = b"", b"", *text[-4096:].rstrip(b" \t\r\n,;").splitlines()
        if self._dialect.arrays or not _TOTALS.match(last) or _TOTALS.match(before):
            return self
        return TextSheet([*self._blocks[:-1], (line, text[: text.rfind(last)])], self._dialect, {})

    def numbers(self, address: str) -> Any:
        if address in self._dialect.arrays or address not in self._dialect.names:
            return super().numbers(address)
        if isinstance(numbers := self._parsed(address), int):
            raise self._not_a_number(address, _as_bytes(self._cells(address).slice(numbers, 1))[0])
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

    def _parsed(self, name: str) -> NDArray[np.float64] | int:
        if name not in self._numbers:
            self._numbers[name] = _parse(self._cells(name), self._dialect.point)
        return self._numbers[name]

    def _cells(self, name: str) -> pa.Array:
        if name not in self._table.column_names:
            self._cut(tuple(self._dialect.names))
        column = self._table[name]
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def _not_a_number(self, name: str, entry: bytes, shown: bytes = b"") -> FauveError:
        first, text = next((b for b in self._blocks if entry in b[1]), self._blocks[0])
        cell = re.search(rb"(?<![\w.])%b(?![\w.])" % re.escape(entry), text)
        above = text[: cell.start() if cell else max(text.find(entry), 0)]
        line = first + (above.count(b"\n") or above.count(b"\r"))
        return FauveError(
            f"line {line} has {(shown or entry)[:30].decode('utf-8', 'replace')!r} in column "
            f"{name}, which is not a number; {MEND_NUMBER}"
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

    def _arrays(self, name: str, lists: dict[bytes, memoryview]) -> NDArray[Any]:
        keys = _as_bytes(self._cells(name)).tolist()
        cells = [lists.get(key, key) for key in keys]
        offsets = np.cumsum([0, *map(len, cells)])
        ends = offsets[1:]
        text = np.frombuffer(b"".join(cells), np.uint8)

        def read(offsets: NDArray[np.intp], width: int) -> tuple[NDArray[Any], int]:
            """Return the lists cut or filled out to `width`, and the length of the longest."""
            if 8 * width * (n := len(offsets) - 1) > MOST_BYTES:
                raise FauveError(f"the lists in {name} differ vastly in length; split the file")
            arrays, lengths = np.full((n, width), np.nan), np.zeros(n, np.int64)
            if (bad := read_arrays(text, offsets, arrays, lengths)) >= 0:
                key = keys[np.searchsorted(ends, bad, "right")]
                raise self._not_a_number(name, key, text[bad : bad + 12].tobytes())
            return arrays, int(lengths.max())

        longest = np.diff(offsets).argmax()
        arrays, most = read(offsets, width := read(offsets[longest : longest + 2], 0)[1])
        return arrays if most <= width else read(offsets, most)[0]


def _parse(cells: pa.Array, point: str) -> NDArray[np.float64] | int:
    """Return the numbers in cells, or the place of the first that holds none."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def cast(cells: pa.Array) -> NDArray[np.float64]:
        values = cells.cast(pa.float64()).buffers()[1]
        numbers = np.frombuffer(values, np.float64, len(cells)).copy()
        numbers[np.isinf(numbers)] = np.nan
        if cells.null_count:
            offsets = _buffers(cells)[0]
            numbers[offsets[1:] == offsets[:-1]] = np.nan
        return numbers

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

    offsets, text = _buffers(cells)
    text, width = text[offsets[0] : offsets[-1]], int(np.diff(offsets).max(initial=1))
    if len(text) == width * len(cells) and text.min(initial=255) > ord(" "):
        return text.view(f"S{width}")
    if width * len(cells) > MOST_BYTES:
        raise FauveError(f"one cell has {width:,} characters; check the quotes around it")
    cells = pc.ascii_trim_whitespace(cells.fill_null("") if cells.null_count else cells)
    return _buffers(pc.ascii_rpad(cells, width, "\0"))[1][: width * len(cells)].view(f"S{width}")
