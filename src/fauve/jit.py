"""How numba kernels are compiled, and the memory that they work in."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

LANES = 16
"""Float32 values in a cache line, and in the widest vector register."""

# The no-NaN and no-infinity flags stay off, because bad pixels are found by testing for both.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}


def _compiler(**options: Any) -> Callable[[Function], Function]:
    decorate = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
    return cast("Callable[[Function], Function]", decorate)


kernel = _compiler(fastmath=_FAST_MATH)
"""Compile a function that Python calls. It releases the GIL, and may allocate."""

step = _compiler(fastmath=_FAST_MATH, _nrt=False)
"""Compile a function that allocates nothing, so that its array views cost no reference counts."""

ordered_step = _compiler(fastmath={"contract"}, _nrt=False)
"""Like `step`, but arithmetic keeps its written order, where rounding matters."""


def padded(size: int, multiple: int = LANES) -> int:
    """Round `size` up to a whole number of vectors."""
    return -(-size // multiple) * multiple


def row_length(size: int) -> int:
    """Round `size` up to an odd number of vectors, so that a column spreads over the cache's sets."""
    return padded(size) | LANES


def aligned(*shape: int) -> Array:
    """Return uninitialised float32 memory that starts on a cache line.

    A vector that straddles two lines takes two loads.
    """
    size = math.prod(shape)
    memory = np.empty(size + LANES, np.float32)
    start = -memory.ctypes.data // memory.itemsize % LANES
    return memory[start : start + size].reshape(shape)


def aligned_copy(rows: Array, n_rows: int | None = None, width: int | None = None) -> Array:
    """Copy a matrix to aligned float32 memory, filled out with zeros to (n_rows, width)."""
    copy = aligned(n_rows or len(rows), width or padded(rows.shape[1]))
    copy[:] = 0
    copy[: len(rows), : rows.shape[1]] = rows
    return copy
