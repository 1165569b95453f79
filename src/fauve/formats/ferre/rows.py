"""Rows of numbers as Fortran reads and writes them."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.text.cells import read_rows
from fauve.formats.text.sheets import whole_lines
from fauve.jit import Array, kernel, step

_FIELD = 13
_POWERS = np.array([float(f"1e{power}") for power in range(-110, 111)])
_BLANK, _NEWLINE, _PLUS, _MINUS, _POINT, _ZERO, _E = b" \n+-.0E"


class RowReader:
    """Reads rows that start on a new line, may run over several, and may have values to spare."""

    def __init__(self, file: IO[bytes], *, lone_zero_is_row: bool = False) -> None:
        self._blocks, self._lone_zero_is_row = whole_lines(file), lone_zero_is_row
        self._text, self._at, self._n_read = next(self._blocks, b""), 0, 0

    def next_width(self) -> int:
        """Return the number of values on the next line."""
        line = self._text[self._at :].lstrip().partition(b"\n")[0]
        return len(line.replace(b",", b" ").split())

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
    rows = np.ascontiguousarray(rows, np.float64)
    text = np.empty((len(rows), _FIELD * rows.shape[1]), np.uint8)
    _format(rows, text)
    file.write(text.data)


@kernel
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
    for place in range(7, 2, -1):
        field[place] = _ZERO + digits % np.uint32(10)
        digits //= np.uint32(10)
    field[0], field[1], field[2] = _MINUS if value < 0 else _BLANK, _ZERO + digits, _POINT
    field[8], field[9] = _E, _MINUS if exponent < 0 else _PLUS
    field[10], field[11], field[12] = (
        _ZERO + abs(exponent) // 10,
        _ZERO + abs(exponent) % 10,
        _BLANK,
    )
    return exponent
