"""Read a table of text as sheets, parsing only the columns that are asked for."""

import re
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.lazy import Lazy
from fauve.formats.sheet import Sheet, as_text
from fauve.formats.text import cells as kernels
from fauve.formats.text.layout import Layout, find_layout

BLOCK = 1 << 23
"""Bytes read at a time."""

MOST_BYTES = 2**31 - 1
"""In a table with one number a cell, which is held whole. Tables of arrays may be of any size."""

MEND_NUMBER = "mend it, with one decimal mark throughout and no separator of thousands"
_TOO_LARGE = "this table of text is over 2 GB; split it, or save it as FITS, HDF5 or Parquet"


def text_sheets(file: IO[bytes]) -> Iterator[Sheet]:
    """Yield a table whole or, if its cells hold arrays, a block of rows at a time."""
    blocks = whole_lines(file)
    text = next(blocks, b"")
    if b"\0" in text[:4096]:
        raise FauveError(
            "this is not text, FITS, HDF5, Parquet, npz or VOTable; give one of those, and save "
            "text as UTF-8"
        )
    layout = find_layout(text)
    if not layout.arrays:
        parts = [text]
        for block in blocks:
            parts.append(block)
            if sum(map(len, parts)) > MOST_BYTES:
                raise FauveError(_TOO_LARGE)
        text = b"".join(parts)
        del parts
    sheet = TextSheet(text, layout.start, layout, 1)
    yield sheet
    for block in blocks:
        sheet = TextSheet(block, 0, layout, sheet.line_at(len(sheet.source)))
        if sheet.n_rows:
            yield sheet


def whole_lines(file: IO[bytes], size: int = BLOCK) -> Iterator[bytes]:
    """Yield blocks of about `size` bytes that end where a line does."""
    while block := file.read(size):
        block += file.readline(MOST_BYTES - size) if len(block) == size else b""
        if len(block) == MOST_BYTES:
            raise FauveError(_TOO_LARGE)
        yield block


class TextSheet(Sheet):
    """Whole lines of a table. Its `columns` are integers, floats or text, as their cells allow."""

    def __init__(self, source: bytes, start: int, layout: Layout, first_line: int) -> None:
        self.source, self._layout, self._first_line = source, layout, first_line
        self._bytes = np.frombuffer(source, np.uint8)
        self._cells = dict(zip(layout.names, self._find_cells(start).swapaxes(0, 1), strict=True))
        self.n_rows = len(self._cells[layout.names[0]])
        columns = {name: Lazy((self.n_rows,), partial(self._values, name)) for name in self._cells}
        arrays = {name: self._arrays(name) for name in layout.arrays}
        super().__init__(columns | arrays, layout.units, layout.meta)

    def _find_cells(self, start: int) -> NDArray[np.int32]:
        width, delimiter = len(self._layout.names), self._layout.delimiter
        most_rows = min(kernels.count_lines(self._bytes), len(self.source) // width + 2)
        cells = np.empty((most_rows, width, 2), np.int32)
        mark = ord(delimiter) if delimiter else kernels.BLANKS
        n_rows, bad, found = kernels.find_cells(self._bytes, start, mark, cells)
        if bad >= 0:
            raise FauveError(
                f"line {self.line_at(bad)} has {found} of the table's {width} columns; if the file "
                "is whole, mend that line or start it with #"
            )
        return cells[:n_rows]

    def line_at(self, place: int) -> int:
        """Return the number of the line that holds a byte."""
        before = self._bytes[:place]
        return self._first_line + int(np.sum(before == 10) or np.sum(before == 13))

    def _not_a_number(self, name: str, place: int, end: int) -> FauveError:
        entry = self.source[place : min(end, place + 30)].decode("utf-8", "replace")
        return FauveError(
            f"line {self.line_at(place)} has {entry!r} in column {name}, which is not a number; "
            f"{MEND_NUMBER}"
        )

    def numbers(self, name: str) -> Any:
        if name in self._layout.arrays:
            return self.columns[name]
        cells = np.ascontiguousarray(self._cells[name])
        numbers, bad = self._parse(cells)
        if bad >= 0:
            raise self._not_a_number(name, *cells[bad])
        return numbers

    def _parse(self, cells: NDArray[np.int32]) -> tuple[NDArray[np.float64], int]:
        numbers = np.empty(len(cells))
        return numbers, kernels.read_numbers(self._bytes, cells, ord(self._layout.point), numbers)

    def text(self, name: str) -> Any:
        return self._copy(np.ascontiguousarray(self._cells[name]))

    def _copy(self, cells: NDArray[np.int32]) -> NDArray[np.bytes_]:
        width = int((cells[:, 1] - cells[:, 0]).max(initial=1))
        if width * len(cells) > MOST_BYTES:
            raise FauveError(f"one cell has {width:,} characters; check the quotes around it")
        characters = np.zeros((len(cells), width), np.uint8)
        kernels.copy_text(self._bytes, cells, characters)
        return characters.view(f"S{width}")[:, 0]

    def _values(self, name: str, start: int, stop: int) -> NDArray[Any]:
        cells = np.ascontiguousarray(self._cells[name][start:stop])
        numbers, bad = self._parse(cells)
        if bad < 0 and (numbers != np.floor(numbers))[np.isfinite(numbers)].any():
            return numbers
        text = self._copy(cells)
        joined = b" %b " % b" ".join(text.tolist())
        # Leading zeros and long runs of digits mark identifiers, which floats would change.
        if bad >= 0 or re.search(rb" 0\d+ | \d{16,} ", joined):
            return as_text(text)
        whole = re.fullmatch(rb"[-+\d ]+", joined) and np.isfinite(numbers).all()
        return numbers.astype(np.int64) if whole else numbers

    def _arrays(self, name: str) -> NDArray[Any]:
        cells = np.ascontiguousarray(self._cells[name])
        longest = cells[np.argsort(cells[:, 1] - cells[:, 0])[-1:]]
        width = self._read_arrays(name, longest, 0)[1]
        arrays, most = self._read_arrays(name, cells, width)
        return arrays if most <= width else self._read_arrays(name, cells, most)[0]

    def _read_arrays(self, name: str, cells: Any, width: int) -> tuple[NDArray[Any], int]:
        """Return the lists cut or filled out to `width`, and the length of the longest."""
        if 8 * width * len(cells) > MOST_BYTES:
            raise FauveError(f"the lists in {name} differ vastly in length; split the file")
        arrays, lengths = np.full((len(cells), width), np.nan), np.zeros(len(cells), np.int64)
        if (bad := kernels.read_arrays(self._bytes, cells, ord("."), arrays, lengths)) >= 0:
            raise self._not_a_number(name, bad, bad + 12)
        return arrays, int(lengths.max(initial=0))
