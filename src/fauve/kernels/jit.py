"""How numba kernels are compiled and cached, and the memory that they work in."""

import hashlib
import inspect
import math
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray

from fauve.kernels.numba_internals import ReproducibleCompiler, cache_in_named_files

Array = NDArray[Any]
Real = float | np.floating[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

LANES = 16
"""Float32 values in a cache line, and in the widest vector register."""

# The no-NaN and no-infinity flags stay off, because bad pixels are found by testing for both.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}


def _compiler(fastmath: set[str], **options: bool) -> Callable[[Function], Function]:
    njit: Any = numba.njit  # Its type stubs lack some of its options.
    decorate = njit(
        nogil=True,
        error_model="numpy",
        fastmath=fastmath,
        pipeline_class=ReproducibleCompiler,
        no_cfunc_wrapper=True,
        **options,
    )

    def compiled(function: Function) -> Function:
        dispatcher = decorate(function)
        # The source is read now, in case its file changes while we run.
        sources = map(_file_digest, (__file__, inspect.getfile(function)))
        dispatcher.recipe = _digest([sorted(fastmath), options, *sources])
        cache_in_named_files(dispatcher, partial(_file_name, dispatcher))
        return cast("Function", dispatcher)

    return compiled


def _file_name(dispatcher: Any, key: object) -> str:
    """Name compiled code after all that it depends on. numba misses changes in other files."""
    function, python = dispatcher.py_func, "py{}{}".format(*sys.version_info)
    version = _digest([numba.__version__, sorted(_ingredients(dispatcher, set()))])
    return f"{function.__module__}.{function.__name__}.{python}-{version}-{_digest(key)}.kernel"


def _ingredients(dispatcher: Any, seen: set[Any]) -> set[str]:
    """Return digests of a kernel's source, and of the steps and constants that it names."""
    found, function = {dispatcher.recipe}, dispatcher.py_func
    seen.add(dispatcher)
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if is_jitted(value) and hasattr(value, "recipe"):
            found |= set() if value in seen else _ingredients(value, seen)
        elif isinstance(value, int | float | tuple | np.generic):
            found.add(f"{name} = {value!r}")
        elif inspect.isfunction(intrinsic := getattr(value, "__wrapped__", None)):
            found.add(_file_digest(inspect.getfile(intrinsic)))
    return found


def _digest(contents: object) -> str:
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]


@cache
def _file_digest(path: str) -> str:
    return _digest(Path(path).read_bytes())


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
    """Round `size` up to an odd number of vectors, to spread a column over the cache's sets."""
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
