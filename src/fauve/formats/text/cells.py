"""`Cells`: rows of text that pyarrow has cut into columns, which are parsed when asked for."""

from __future__ import annotations

import csv
import io
import re
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.names import noise_of, usual_roles
from fauve.formats.sheet import as_text
from fauve.formats.text.dialect import COMMENT, Dialect
from fauve.formats.text.lists import MISSING, read_arrays

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.csv import ConvertOptions

Block = tuple[int, bytes]
"""Whole lines of text, after the number of the first."""

LONGEST_LINE = 32 << 20
MOST_BYTES = 2**31 - 1
"""In a table with one number a cell, which is held whole. Tables of arrays may be of any size."""

MEND_NUMBER = "mend it, with one decimal mark throughout and no separator of thousands"
_SELDOM_PARSED, _MOST_BY_PLACE = ("id", "ra", "dec", "mask", "good"), 3
_REMARK = COMMENT.encode() + rb"[^\r\n]*"
_COMMENT = re.compile(rb"(?<![^\r\n])[ \t]*" + _REMARK)
_COMMENT_AFTER_BLANK = re.compile(rb'("[^"\r\n]*")|(?<!\S)' + _REMARK)
_NUMBER = r"^(-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)$"
_NO_VALUE = f"^[-+]?({'|'.join(map(re.escape, MISSING))})?$"


class Cells:
    """The cells of some blocks of a table."""

    def __init__(self, blocks: list[Block], dialect: Dialect) -> None:
        self._blocks, self._dialect = blocks, dialect
        self._numbers: dict[str, NDArray[np.float64]] = {}
        self._cut(hopeful=dialect.point == "." and not dialect.arrays)

    def __len__(self) -> int:
        return len(self._table)

    def _cut(self, hopeful: bool) -> None:
        import pyarrow as pa

        first, *rest = (_split(*block, self._dialect, hopeful) for block in self._blocks)
        if any(table.schema != first.schema for table in rest):
            self._cut(hopeful=False)
        else:
            self._table = pa.concat_tables([first, *rest]) if rest else first

    def numbers(self, name: str) -> NDArray[np.float64]:
        if name not in self._numbers:
            if isinstance(found := _parse(self._column(name, False), self._dialect.point), int):
                raise self._not_a_number(name, _as_bytes(self._column(name).slice(found, 1))[0])
            self._numbers[name] = found
        return self._numbers[name]

    def text(self, name: str) -> NDArray[np.bytes_]:
        text = _as_bytes(self._column(name))
        try:
            text.tobytes().decode()
        except UnicodeDecodeError:
            raise FauveError(f"the column {name} is not UTF-8; save the file as UTF-8") from None
        return text

    def _column(self, name: str, as_written: bool = True) -> pa.Array:
        """Return a column as text or, unless it must be `as_written`, perhaps as numbers."""
        if name not in self._table.schema.names or (as_written and not _is_text(self._table[name])):
            self._cut(hopeful=False)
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

    def values(self, name: str, start: int, stop: int) -> NDArray[Any]:
        rows = start, max(stop - start, 0)
        numbers = _parse(self._column(name, False).slice(*rows), self._dialect.point)
        if not isinstance(numbers, int) and (numbers > np.floor(numbers)).any():
            return numbers
        text = _as_bytes(self._column(name).slice(*rows))
        if isinstance(numbers, int):
            return as_text(text)
        joined = b" %b " % b" ".join(text.tolist())
        # Leading zeros and long runs of digits mark identifiers, which floats would change.
        if re.search(rb" 0\d+ | \d{16,} ", joined):
            return as_text(text)
        whole = re.fullmatch(rb"[-+\d ]+", joined) and np.isfinite(numbers).all()
        return numbers.astype(np.int64) if whole else numbers

    def arrays(self, name: str, lists: dict[bytes, memoryview]) -> NDArray[Any]:
        keys = _as_bytes(self._column(name)).tolist()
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


def _split(first_line: int, text: bytes, dialect: Dialect, hopeful: bool) -> pa.Table:
    """Return the rows of some lines as columns of text.

    If `hopeful`, only the columns that a spectrum is likely to need may be there, and as numbers.
    """
    import pyarrow as pa
    from pyarrow import csv as arrow

    if b"#" in text:
        text = (
            _COMMENT.sub(b"", text) if dialect.delimiter else _COMMENT_AFTER_BLANK.sub(rb"\1", text)
        )
    text = text if dialect.delimiter else _single_blanks(text)
    delimiter, names, quoted = dialect.delimiter or " ", tuple(dialect.names), b'"' in text

    def parse(text: bytes, hopeful: bool) -> pa.Table:
        # This costs an eighth less than `read_csv`, on a small file.
        return arrow.open_csv(
            pa.BufferReader(text or b"\n"),
            arrow.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 2),
            arrow.ParseOptions(delimiter=delimiter, quote_char=quoted and '"'),
            _conversions(names, hopeful),
        ).read_all()

    for attempt in [True] * (hopeful and not quoted) + [False]:
        with suppress(pa.ArrowInvalid):
            if _is_regular(table := parse(text, attempt), dialect, quoted):
                return table
    return parse(_regular_rows(text, delimiter, len(names), first_line), False)


@lru_cache(maxsize=16)
def _conversions(names: tuple[str, ...], hopeful: bool) -> ConvertOptions:
    """Choose every column as text or, if `hopeful`, the first and those with a spectrum's names."""
    import pyarrow as pa
    from pyarrow.csv import ConvertOptions

    types = dict.fromkeys(names, pa.string())
    if hopeful and "flux" in (roles := usual_roles(names)):
        roles = {**roles, **noise_of(roles["flux"], names, True)}
        types = {names[0]: pa.string()} | {
            name: pa.string() if role in _SELDOM_PARSED else pa.float64()
            for role, name in roles.items()
        }
    elif hopeful and len(names) <= _MOST_BY_PLACE:
        types = dict.fromkeys(names, pa.float64())
    return ConvertOptions(
        check_utf8=False,
        column_types=types,
        include_columns=list(types),
        null_values=[""],
        strings_can_be_null=True,
    )


def _single_blanks(text: bytes) -> bytes:
    """Leave one space between cells, and none at the ends of lines."""
    if not text:
        return text
    values = np.frombuffer(text := text.replace(b"\t", b" "), np.uint8)
    blank, gap = values == ord(" "), values <= ord(" ")
    if not (blank[0] or blank[-1] or (gap[1:] & gap[:-1] & (blank[1:] | blank[:-1])).any()):
        return text
    if b'"' in text:
        blank &= ~np.logical_xor.accumulate(values == ord('"'))
    blank[1:] &= gap[:-1]
    values = values[~blank]
    trailing = values == ord(" ")
    trailing[:-1] &= values[1:] < ord(" ")
    return (values[~trailing] if trailing.any() else values).tobytes()


def _is_regular(table: pa.Table, dialect: Dialect, quoted: bool) -> bool:
    """Tell whether no row may be empty, and every quote was understood."""
    import pyarrow.compute as pc

    if not len(table):
        return True
    if (first := table.column(0).chunk(0)).null_count:
        return False
    if _is_text(first):
        offsets, text = _buffers(first)
        if text[offsets[1:] - 1].min() <= ord(" "):
            return False
    plain = (table[name] for name in dialect.names if quoted and name not in dialect.arrays)
    return not any(pc.any(pc.match_substring_regex(c, r'\n|^\s+"')).as_py() for c in plain)


def _is_text(cells: pa.Array | pa.ChunkedArray) -> bool:
    import pyarrow as pa

    return pa.types.is_string(cells.type)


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


def _parse(cells: pa.Array, point: str) -> NDArray[np.float64] | int:
    """Return the numbers in cells, or the place of the first that holds none."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not _is_text(cells):
        return _floats(cells)
    if point == ".":
        with suppress(pa.ArrowInvalid):
            return _floats(cells.cast(pa.float64()))
    else:  # Any point then groups thousands, and is left to be refused.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    cells = pc.ascii_lower(pc.ascii_trim_whitespace(cells))
    for written, meant in ((_NO_VALUE, "nan"), (r"^\+", ""), ("\N{MINUS SIGN}", "-"), ("d", "e")):
        cells = pc.replace_substring_regex(cells, written, meant, max_replacements=1)
    wrong = pc.indices_nonzero(pc.invert(pc.match_substring_regex(cells, _NUMBER)))
    return int(wrong[0].as_py()) if len(wrong) else _floats(cells.cast(pa.float64()))


def _floats(cells: pa.Array) -> NDArray[np.float64]:
    """pyarrow's own conversion would import pandas, wherever that is installed."""
    validity, values = cells.buffers()
    numbers = np.frombuffer(values, np.float64, len(cells), 8 * cells.offset).copy()
    numbers[np.isinf(numbers)] = np.nan
    if cells.null_count:
        is_there = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
        numbers[is_there[cells.offset :][: len(cells)] == 0] = np.nan
    return numbers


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
