"""Kernels that cut text into cells and read numbers from them.

No library reads blank-separated columns, empty cells and arrays inside cells, and none reads
arrays at the speed of decompression. `text` is always a read-only array of bytes.
"""

from typing import Any

import numpy as np

from fauve.kernels.jit import Array, ordered_step, step

# NumPy integers, because numba compiles a step anew for each Python integer that it is given.
BLANKS: Any = np.int64(0)
"""The delimiter that stands for any run of spaces and tabs."""

_TAB, _NEWLINE, _RETURN, _SPACE, _QUOTE, _HASH, _COMMA, _POINT = np.array(list(b'\t\n\r "#,.'))
_START: Any = np.int64(0)
_index: Any = np.int64
_PLUS, _MINUS, _ZERO, _NINE = b"+-09"
_D, _E, _LOWER_CASE = ord("d"), ord("e"), 32
_OPENING, _CLOSING = tuple(b"[({"), tuple(b"])}")

_POWERS = np.array([float(f"1e{power}") for power in range(309)])
_FULL_MANTISSA = 10**17

MISSING = ("nan", "null", "none", "na", "n/a", "#n/a", "-", "--", "?", "indef", "inf", "infinity")
"""Words that stand for no value, in any case and with any sign."""

_MISSING = np.array([list(word.ljust(9, "\0").encode()) for word in MISSING], np.uint8)


@step
def count_lines(text: Array) -> int:
    """Return an upper limit on the number of lines."""
    newlines, returns = 0, 0
    for i in range(len(text)):
        newlines += text[i] == _NEWLINE
        returns += text[i] == _RETURN
    return newlines + returns + 1


@step
def find_cells(text: Array, at: int, delimiter: int, cells: Array) -> tuple[int, int, int]:
    """Fill (rows, columns, 2) `cells` with where each starts and ends, skipping empty lines.

    Returns the number of rows and, for a line with the wrong number of cells, its place in the
    text and that number. The place is -1 if all is well.
    """
    row, n_columns = 0, cells.shape[1]
    while at < len(text):
        line, column, filled = _skip_blanks(text, at, delimiter), 0, 0
        at, more = line, True
        while more and not _starts_comment(text, at, column == 0 or delimiter == BLANKS):
            start, end, at = _next_cell(text, at, delimiter)
            if column < n_columns:
                cells[row, column, 0], cells[row, column, 1] = start, end
            column += 1
            filled = column if end > start else filled
            more = not _ends_line(text, at)
            at = _skip_blanks(text, at + 1, delimiter) if more else at
        while not _ends_line(text, at):
            at += 1
        at += 1
        if filled > n_columns or (filled and column < n_columns):
            return row, line, max(filled, min(column, n_columns))
        row += filled > 0
    return row, -1, 0


@step
def _ends_line(text: Array, at: int) -> bool:
    return at >= len(text) or text[at] == _NEWLINE or text[at] == _RETURN


@step
def _starts_comment(text: Array, at: int, allowed: bool) -> bool:
    return allowed and at < len(text) and text[at] == _HASH


@step
def _skip_blanks(text: Array, at: int, delimiter: int) -> int:
    while at < len(text) and (text[at] == _SPACE or (text[at] == _TAB and delimiter != _TAB)):
        at += 1
    return at


@step
def _find(text: Array, at: int, first: int, second: int) -> int:
    """Return the next place of either byte, or of the line's end."""
    rest = text[at:]
    for i in range(len(rest)):
        byte = rest[i]
        if byte == first or byte == second or byte == _NEWLINE or byte == _RETURN:  # noqa: SIM109
            return at + i
    return len(text)


@step
def _next_cell(text: Array, start: int, delimiter: int) -> tuple[int, int, int]:
    """Return where a cell starts and ends, and the place of the delimiter or line's end after."""
    first, second = (_SPACE, _TAB) if delimiter == BLANKS else (delimiter, delimiter)
    if start < len(text) and text[start] == _QUOTE:
        end = _find(text, start + 1, _QUOTE, _QUOTE)
        while end + 1 < len(text) and text[end] == _QUOTE and text[end + 1] == _QUOTE:
            end = _find(text, end + 2, _QUOTE, _QUOTE)
        start, after = start + 1, _find(text, end, first, second)
    else:
        end = after = _find(text, start, first, second)
        while end > start and text[end - 1] <= _SPACE:
            end -= 1
    if delimiter == BLANKS:
        last = _skip_blanks(text, after, delimiter)
        after = last if _ends_line(text, last) else after
    return start, end, after


@ordered_step
def _number(text: Array, at: int, end: int, point: int) -> tuple[float, int]:
    """Read a number or a word for none. Return it and where it ends, which is `at` on failure."""
    cell = text[at:end]
    size, i = len(cell), _START
    negative = size > 0 and cell[0] == _MINUS
    i += negative or (size > 0 and cell[0] == _PLUS)
    mantissa, power, first, fraction = 0, 0, i, False
    while i < size:
        if _ZERO <= cell[i] <= _NINE:
            if mantissa < _FULL_MANTISSA:
                mantissa = 10 * mantissa + (cell[i] - _ZERO)
                power -= fraction
            else:
                power += not fraction
        elif cell[i] == point and not fraction:
            fraction = True
        else:
            break
        i += 1
    if i - first == fraction:
        return np.nan, at + max(_missing(cell, _START), _missing(cell, first))
    if i + 1 < size and _D <= (cell[i] | _LOWER_CASE) <= _E:
        exponent, i = _exponent(cell, i)
        power += exponent
    scale = _POWERS[min(abs(power), 308)]
    value = mantissa / scale if power < 0 else mantissa * scale
    if power < -308:
        value /= _POWERS[min(-power - 308, 308)]
    return -value if negative else value, at + i


@step
def _exponent(cell: Array, letter: int) -> tuple[int, int]:
    sign = cell[letter + 1]
    i = first = letter + 1 + (sign in (_MINUS, _PLUS))
    exponent = 0
    while i < len(cell) and _ZERO <= cell[i] <= _NINE:
        exponent = min(10 * exponent + (cell[i] - _ZERO), 9999)
        i += 1
    return -exponent if sign == _MINUS else exponent, i if i > first else letter


@step
def _missing(cell: Array, at: int) -> int:
    """Return the end of the longest word of `MISSING` that starts at `at`, or 0."""
    longest = 0
    for word in _MISSING:
        i = 0
        while word[i] and at + i < len(cell) and (cell[at + i] | _LOWER_CASE) == word[i]:
            i += 1
        if not word[i]:
            longest = max(longest, at + i)
    return longest


@step
def read_numbers(text: Array, cells: Array, point: int, numbers: Array) -> int:
    """Read a number from each of (n, 2) cells. Return the first that holds none, or -1."""
    for row in range(len(cells)):
        numbers[row], end = _number(text, _index(cells[row, 0]), _index(cells[row, 1]), point)
        if end != cells[row, 1]:
            return row
    return -1


@step
def read_arrays(text: Array, cells: Array, point: int, arrays: Array, lengths: Array) -> int:
    """Read lists such as "[1, NaN, 3]" into the rows of `arrays`, as far as those have room.

    Also stores each list's length. Returns the place of the first bad entry, or -1.
    """
    for row in range(len(cells)):
        at, end, count = _index(cells[row, 0]), _index(cells[row, 1]), 0
        if at < end and text[at] in _OPENING:
            if text[end - 1] not in _CLOSING:
                return at
            at, end = at + 1, end - 1
        at = _skip_blanks(text, at, BLANKS)
        while at < end:
            value, after = _number(text, at, end, point)
            following = _skip_blanks(text, after, BLANKS)
            if following < end and text[following] == _COMMA:
                following = _skip_blanks(text, following + 1, BLANKS)
            elif after < end and (following == after or after == at):
                return at
            if count < arrays.shape[1]:
                arrays[row, count] = value
            at, count = following, count + 1
        lengths[row] = count
    return -1


@step
def copy_text(text: Array, cells: Array, characters: Array) -> None:
    """Copy (n, 2) cells into the rows of `characters`, making doubled quotes single."""
    for row in range(len(cells)):
        cell, length, repeated = text[cells[row, 0] : cells[row, 1]], 0, False
        for byte in cell:
            if not (repeated and byte == _QUOTE):
                characters[row, length] = byte
                length += 1
            repeated = byte == _QUOTE and not repeated


@step
def read_rows(text: Array, at: int, lone_zero_is_row: bool, rows: Array) -> tuple[int, int, int]:
    """Fill `rows` as Fortran would: each starts a line, and the rest of its last line is ignored.

    Returns the number of whole rows, the place after them, and that of a bad entry or -1.
    """
    for row in range(len(rows)):
        start, count = at, 0
        while count < rows.shape[1]:
            while at < len(text) and (text[at] <= _SPACE or text[at] == _COMMA):
                at += 1
            if at == len(text):
                return row, start, -1
            rows[row, count], after = _number(text, at, len(text), _POINT)
            if after < len(text) and text[after] > _SPACE and text[after] != _COMMA:
                return row, start, at
            at, count = after, count + 1
            alone = lone_zero_is_row and count == 1 and rows[row, 0] == 0
            if alone and _ends_line(text, _skip_blanks(text, at, BLANKS)):
                for count in range(rows.shape[1]):
                    rows[row, count] = 0
                count += 1
        at = _find(text, at, _NEWLINE, _NEWLINE)
    return len(rows), at, -1
