"""`Cells`: rows of text that pyarrow has cut into columns, which are parsed when asked for."""

import csv
import io
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow

from fauve.errors import FauveError
from fauve.formats.names import noise_of, usual_roles
from fauve.formats.sheet import as_text
from fauve.formats.text.dialect import COMMENT, LONGEST_LINE, MEND_NUMBER, MOST_BYTES, Dialect
from fauve.formats.text.lists import MISSING, read_arrays, single_blanks

Block = tuple[int, bytes]
"""Whole lines of text, after the number of the first."""

_SELDOM_PARSED, _MOST_BY_PLACE = ("id", "ra", "dec", "mask", "good"), 3
_REMARK = COMMENT.encode() + rb"[^\r\n]*"
_COMMENT = re.compile(rb"(?<![^\r\n])[ \t]*" + _REMARK)
_COMMENT_AFTER_BLANK = re.compile(rb'("[^"\r\n]*")|(?<!\S)' + _REMARK)
_NUMBER = r"^(-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)$"
_DECIMAL = re.compile(r"-?\d{1,15}\.\d*[1-9]\d*")
_NO_VALUE = f"^[-+]?({'|'.join(map(re.escape, MISSING))})?$"


class Cells:
    """The cells of some blocks of a table."""

    def __init__(self, blocks: list[Block], dialect: Dialect) -> None:
        self._blocks, self._dialect = blocks, dialect
        self._numbers: dict[str, NDArray[np.float64]] = {}
        self._cut(hopeful=dialect.point == "." and not dialect.arrays)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def _cut(self, hopeful: bool) -> None:
        first, *rest = [_split(*block, self._dialect, hopeful) for block in self._blocks]
        if not rest:
            self._columns = first
        elif hopeful and len({(*part, *map(type, part.values())) for part in (first, *rest)}) > 1:
            self._cut(hopeful=False)
        else:
            self._columns = {n: pa.concat_arrays([p[n] for p in (first, *rest)]) for n in first}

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
        column = self._columns.get(name)
        if column is None or (as_written and not isinstance(column, pa.StringArray)):
            self._cut(hopeful=False)
        return self._columns[name]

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
        if rows == (0, 1) and _DECIMAL.fullmatch(cell := self._dialect.steady.get(name, "")):
            return np.array([float(cell)])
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


def _split(first_line: int, text: bytes, dialect: Dialect, hopeful: bool) -> dict[str, pa.Array]:
    """Return the rows of some lines as columns of text.

    If `hopeful`, only the columns that a spectrum is likely to need may be there, and as numbers.
    """
    if b"#" in text:
        text = (
            _COMMENT.sub(b"", text) if dialect.delimiter else _COMMENT_AFTER_BLANK.sub(rb"\1", text)
        )
    delimiter, names, quoted = dialect.delimiter or " ", tuple(dialect.names), b'"' in text
    text = text if dialect.delimiter else single_blanks(text)

    def parse(text: bytes, hopeful: bool) -> dict[str, pa.Array]:
        chosen, *options = _options(names, delimiter, quoted, hopeful, tuple(dialect.steady))
        # On a small file this costs 0.07 ms less than `read_csv`. All the rows are in one batch.
        reader = arrow.open_csv(pa.BufferReader(text or b"\n"), *options)
        if (batch := next(iter(reader), None)) is None:
            return dict.fromkeys(names, pa.nulls(0, pa.string()))
        return dict(zip(chosen, batch.columns, strict=True))

    for attempt in [True] * (hopeful and not quoted) + [False]:
        with suppress(pa.ArrowInvalid):
            if _is_regular(columns := parse(text, attempt), dialect, quoted):
                return columns
    return parse(_regular_rows(text, delimiter, len(names), first_line), False)


@lru_cache(maxsize=16)
def _options(
    names: tuple[str, ...], delimiter: str, quoted: bool, hopeful: bool, steady: tuple[str, ...]
) -> Any:
    """Return the columns to read, and then pyarrow's three sets of options.

    Every column is read as text or, if `hopeful`, the first and those with a spectrum's names.
    A position that seems `steady` is left out, since a lone star's is wanted only from one row.
    """
    types = dict.fromkeys(names, pa.string())
    if hopeful and "flux" in (roles := usual_roles(names)):
        roles = {**roles, **noise_of(roles["flux"], names, True)}
        types = {names[0]: pa.string()} | {
            name: pa.string() if role in _SELDOM_PARSED else pa.float64()
            for role, name in roles.items()
            if role not in ("ra", "dec") or name not in steady
        }
    elif hopeful and len(names) <= _MOST_BY_PLACE:
        types = dict.fromkeys(names, pa.float64())
    return (
        tuple(types),
        arrow.ReadOptions(column_names=names, use_threads=False, block_size=MOST_BYTES),
        arrow.ParseOptions(delimiter=delimiter, quote_char=quoted and '"'),
        arrow.ConvertOptions(
            check_utf8=False,
            column_types=types,
            include_columns=list(types),
            null_values=[] if delimiter == " " and not quoted else [""],
            strings_can_be_null=True,
        ),
    )


def _is_regular(columns: dict[str, pa.Array], dialect: Dialect, quoted: bool) -> bool:
    """Tell whether no row may be empty, and every quote was understood."""
    if (first := columns[dialect.names[0]]).null_count:
        return False
    if isinstance(first, pa.StringArray):
        offsets, text = _buffers(first)
        if np.count_nonzero(text.take(offsets[1:] - 1) <= ord(" ")):
            return False
    if not quoted:
        return True
    import pyarrow.compute as pc

    plain = (columns[name] for name in dialect.names if name not in dialect.arrays)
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


def _parse(cells: pa.Array, point: str) -> NDArray[np.float64] | int:
    """Return the numbers in cells, or the place of the first that holds none."""
    if not isinstance(cells, pa.StringArray):
        return _floats(cells)
    import pyarrow.compute as pc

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
    if np.count_nonzero(infinite := np.isinf(numbers)):
        numbers[infinite] = np.nan
    if cells.null_count:
        is_there = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
        numbers[is_there[cells.offset :][: len(cells)] == 0] = np.nan
    return numbers


def _as_bytes(cells: pa.Array) -> NDArray[np.bytes_]:
    offsets, text = _buffers(cells)
    text, width = text[offsets[0] : offsets[-1]], int((offsets[1:] - offsets[:-1]).max(initial=1))
    if len(text) == width * len(cells) and not np.count_nonzero(text <= ord(" ")):
        return text.view(f"S{width}")
    import pyarrow.compute as pc

    if width * len(cells) > MOST_BYTES:
        raise FauveError(f"one cell has {width:,} characters; check the quotes around it")
    cells = pc.ascii_trim_whitespace(cells.fill_null("") if cells.null_count else cells)
    return _buffers(pc.ascii_rpad(cells, width, "\0"))[1][: width * len(cells)].view(f"S{width}")
