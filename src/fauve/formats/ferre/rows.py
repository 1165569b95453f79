"""Rows of numbers as Fortran reads and writes them."""

from itertools import chain
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.text.lists import read_rows
from fauve.formats.text.sheets import whole_lines
from fauve.kernels.jit import Array, step

# Text goes through buffers that stay in the cache, since fresh memory costs as much as parsing.
_BLOCK = 1 << 19

_FIELD = 13
_TRIPLES = np.array([list(b"%03d" % number) for number in range(1000)], np.uint8)
_POWERS = np.array([float(f"1e{power}") for power in range(-110, 111)])
_BLANK, _NEWLINE, _PLUS, _MINUS, _POINT, _E = b" \n+-.E"


class RowReader:
    """Reads rows that start on a new line, may run over several, and may have values to spare."""

    def __init__(self, file: IO[bytes], *, lone_zero_is_row: bool = False) -> None:
        self._blocks, self._lone_zero_is_row = whole_lines(file, _BLOCK), lone_zero_is_row
        self._text, self._at, self._n_read = next(self._blocks, b""), 0, 0

    def next_width(self) -> int:
        """Return the number of values on the next line."""
        line = self._text[self._at :].lstrip().partition(b"\n")[0]
        return len(line.replace(b",", b" ").split())

    def has_more(self) -> bool:
        """Tell whether anything is left unread. Nothing more can be read afterwards."""
        return any(text.strip() for text in chain([self._text[self._at :]], self._blocks))

    def read(self, n_rows: int, width: int) -> NDArray[np.float64]:
        rows, done = np.empty((n_rows, width)), 0
        while True:
            text = np.frombuffer(self._text, np.uint8)
            count, self._at, bad = read_rows(text, self._at, self._lone_zero_is_row, rows[done:])
            done, self._n_read = done + count, self._n_read + count
            if bad >= 0:
                entry = self._text[bad : bad + 30].split()[0].decode("utf-8", "replace")
                raise FauveError(f"row {self._n_read + 1} has {entry!r}; give only numbers")
            if done == n_rows:
                return rows
            if not (block := next(self._blocks, b"")):
                raise FauveError(
                    f"the file ends after {self._n_read:,} rows of {width:,} values, and more are "
                    "needed; check that it is whole and belongs with the others"
                )
            self._text, self._at = self._text[self._at :] + block, 0


def write_rows(file: IO[bytes], rows: Any) -> None:
    """Write finite numbers with six digits in 13 characters, as FERRE does, a row a line."""
    size = _BLOCK // (_FIELD * rows.shape[1]) + 1
    text = np.empty((size, _FIELD * rows.shape[1]), np.uint8)
    for start in range(0, len(rows), size):
        some = np.ascontiguousarray(rows[start : start + size], np.float64)
        _format(some, text)
        file.write(text[: len(some)].data)


@step
def _format(rows: Array, text: Array) -> None:
    exponent = 0
    for row in range(len(rows)):
        for i in range(rows.shape[1]):
            exponent = _format_number(rows[row, i], exponent, text[row, _FIELD * i :])
        text[row, -1] = _NEWLINE


@step
def _format_number(value: float, exponent: int, field: Array) -> int:
    """Write " 1.23456E+07 ". The search for the exponent starts from the last, and returns it."""
    size, zero = min(abs(value), 9.9e99), len(_POWERS) // 2
    if not size >= 1e-99:
        size, exponent = 0.0, 0
    while size * _POWERS[zero + 5 - exponent] >= 999_999.5:
        exponent += 1
    while size and size * _POWERS[zero + 6 - exponent] < 999_999.5:
        exponent -= 1
    digits = np.uint32(size * _POWERS[zero + 5 - exponent] + 0.5)
    high, low = _TRIPLES[digits // np.uint32(1000)], _TRIPLES[digits % np.uint32(1000)]
    power = _TRIPLES[abs(exponent)]
    field[0], field[1], field[2] = _MINUS if value < 0 else _BLANK, high[0], _POINT
    field[3], field[4], field[5], field[6], field[7] = high[1], high[2], low[0], low[1], low[2]
    field[8], field[9] = _E, _MINUS if exponent < 0 else _PLUS
    field[10], field[11], field[12] = power[1], power[2], _BLANK
    return exponent
