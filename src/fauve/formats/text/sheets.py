"""Read a table of text as sheets, a block of whole rows at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.lazy import Lazy
from fauve.formats.sheet import Sheet, as_text
from fauve.formats.text.dialect import ECSV, LONGEST_LINE, MOST_BYTES, Dialect, find_dialect

if TYPE_CHECKING:
    from fauve.formats.text.cells import Block

BLOCK = 1 << 23
"""Bytes read at a time."""

MOST_LISTS = 200_000
"""Rows of a table of lists in one block. More would average under 42 bytes, and hold no spectra."""

_LONG_LIST, _LONGEST_WRAPPED = 500, 1 << 21
_OTHER_KINDS = "FITS, HDF5, Parquet, npz or VOTable"

_QUOTED = re.compile(rb'(?<![^\s,;|])"[^"]*(?:""[^"]*)*"(?![^\s,;|])')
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
            if (n_lines := short.count(b"\n") or short.count(b"\r")) > MOST_LISTS:
                raise FauveError(
                    f"this table of lists is over the limit of {MOST_LISTS:,} rows in 8 MB; if "
                    f"its spectra really are so short, save it as {_OTHER_KINDS}"
                )
            if len((sheet := TextSheet([(line, short)], dialect, lists)).columns[dialect.names[0]]):
                yield sheet
            line += n_lines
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


class TextSheet(Sheet):
    """Rows of a table. Its `columns` are integers, floats or text, as their cells allow.

    `lists` are the cells that were set aside.
    """

    def __init__(
        self, blocks: list[Block], dialect: Dialect, lists: dict[bytes, memoryview]
    ) -> None:
        from fauve.formats.text.cells import Cells  # Only text has to wait for pyarrow.

        self._blocks, self._dialect = blocks, dialect
        self._cells = cells = Cells(blocks, dialect)
        shape = (len(cells),)
        columns = {name: Lazy(shape, partial(cells.values, name)) for name in dialect.names}
        arrays = {name: cells.arrays(name, lists) for name in dialect.arrays if shape[0]}
        super().__init__(columns | arrays, dialect.units, dialect.meta)

    def without_totals(self) -> Sheet:
        line, text = self._blocks[-1]
        end = text[-4096:].rstrip(b" \t\r\n,;").replace(b"\r", b"\n")
        above, _, last = end.rpartition(b"\n")
        if self._dialect.arrays or not _TOTALS.match(last):
            return self
        if _TOTALS.match(above.removesuffix(b"\n").rpartition(b"\n")[2]):
            return self
        return TextSheet([*self._blocks[:-1], (line, text[: text.rfind(last)])], self._dialect, {})

    def numbers(self, address: str) -> Any:
        if address in self._dialect.arrays or address not in self._dialect.names:
            return super().numbers(address)
        return self._cells.numbers(address)

    def flags(self, address: str) -> Any:
        if address in self._dialect.names and address not in self._dialect.arrays:
            words, where = np.unique(as_text(self.text(address)), return_inverse=True)
            truths = [_TRUTHS.get(word.lower()) for word in words]
            if None not in truths:
                return np.array(truths, bool)[where]
        return self.numbers(address)

    def text(self, address: str) -> Any:
        return self._cells.text(address)
