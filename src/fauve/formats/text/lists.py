"""Kernels for what pyarrow cannot read: the lists in Gaia's cells, FERRE's rows, runs of blanks.

`text` is a read-only array of bytes.
"""

from typing import Any

import numpy as np

from fauve.kernels.jit import Array, ordered_step, step

# NumPy integers, because numba compiles a step anew for each Python integer that it is given.
_START: Any = np.int64(0)
_index: Any = np.int64
_TAB, _NEWLINE, _RETURN, _SPACE, _COMMA, _POINT, _QUOTE = b'\t\n\r ,."'
_PLUS, _MINUS, _ZERO, _NINE = b"+-09"
_D, _E, _LOWER_CASE = ord("d"), ord("e"), 32
_OPENING, _CLOSING = tuple(b"[({"), tuple(b"])}")

_POWERS = np.array([float(f"1e{power}") for power in range(309)])
_FULL_MANTISSA = 10**17

MISSING = ("nan", "null", "none", "na", "n/a", "#n/a", "-", "--", "?", "indef", "inf", "infinity")
"""Words that stand for no value, in any case and with any sign."""

_MISSING = np.array([list(word.ljust(9, "\0").encode()) for word in MISSING], np.uint8)


@step
def _ends_line(text: Array, at: int) -> bool:
    return at >= len(text) or text[at] == _NEWLINE or text[at] == _RETURN


@step
def _skip_blanks(text: Array, at: int) -> int:
    while at < len(text) and (text[at] == _SPACE or text[at] == _TAB):
        at += 1
    return at


def single_blanks(text: bytes) -> bytes:
    """Leave one space between cells and none at the ends of lines, and end the last line."""
    text = text if text.endswith(b"\n") else text + b"\n"
    if not _has_spare_blanks(values := np.frombuffer(text, np.uint8)):
        return text
    squeezed = np.empty(len(text), np.uint8)
    return squeezed[: _squeeze(values, squeezed)].tobytes()


@step
def _has_spare_blanks(text: Array) -> bool:
    """Without a branch the loop is vectorised, and takes a tenth of the time of `_squeeze`."""
    found, following = text[0] == _SPACE, text[1:]
    for i in range(len(following)):
        found |= (max(text[i], following[i]) == np.uint8(_SPACE)) | (text[i] == np.uint8(_TAB))
    return found


@step
def _squeeze(text: Array, squeezed: Array) -> int:
    """The text's last newline ends the inner loops. Unsigned places spare a test for negatives."""
    at, size, one, in_line, quoted = np.uint64(0), np.uint64(0), np.uint64(1), False, False
    while at < np.uint64(len(text)):
        start = at
        while (text[at] == _SPACE or text[at] == _TAB) and not quoted:
            at += one
        goes_on = text[at] != _NEWLINE and text[at] != _RETURN
        if at > start and in_line and goes_on:
            squeezed[size], size = _SPACE, size + one
        in_line, quoted = goes_on, goes_on and quoted != (text[at] == _QUOTE)
        squeezed[size], size, at = text[at], size + one, at + one
        while in_line and text[at] > _QUOTE:
            squeezed[size], size, at = text[at], size + one, at + one
    return _index(size)


@ordered_step
def _number(text: Array, at: int, end: int) -> tuple[float, int]:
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
        elif cell[i] == _POINT and not fraction:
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
def read_arrays(text: Array, offsets: Array, arrays: Array, lengths: Array) -> int:
    """Read lists such as "[1, NaN, 3]" into the rows of `arrays`, as far as those have room.

    List i lies between `offsets` i and i + 1. Also stores each list's length, and returns the
    place of the first bad entry, or -1.
    """
    for row in range(len(arrays)):
        at, end, count = _index(offsets[row]), _index(offsets[row + 1]), 0
        if at < end and text[at] in _OPENING:
            if text[end - 1] not in _CLOSING:
                return at
            at, end = at + 1, end - 1
        at = _skip_blanks(text, at)
        while at < end:
            value, after = _number(text, at, end)
            following = _skip_blanks(text, after)
            if following < end and text[following] == _COMMA:
                following = _skip_blanks(text, following + 1)
            elif after < end and (following == after or after == at):
                return at
            if count < arrays.shape[1]:
                arrays[row, count] = value
            at, count = following, count + 1
        lengths[row] = count
    return -1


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
            rows[row, count], after = _number(text, at, len(text))
            if after < len(text) and text[after] > _SPACE and text[after] != _COMMA:
                return row, start, at
            at, count = after, count + 1
            alone = lone_zero_is_row and count == 1 and rows[row, 0] == 0
            if alone and _ends_line(text, _skip_blanks(text, at)):
                for count in range(rows.shape[1]):
                    rows[row, count] = 0
                count += 1
        while not _ends_line(text, at):
            at += 1
    return len(rows), at, -1
