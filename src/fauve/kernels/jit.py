"""How numba kernels are compiled and cached, and the memory that they work in."""

import hashlib
import inspect
import math
import sys
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from fauve.kernels.numba_internals import InnerCompiler, OuterCompiler, cache_in_named_files

Array = NDArray[Any]
Real = float | np.floating[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

LANES = 16
"""Float32 values in a cache line, and in the widest vector register."""

# The no-NaN and no-infinity flags stay off, because bad pixels are found by testing for both.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}


class _Compiled:
    """A function that is compiled when Python first calls it, or as part of a kernel that does."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self.function, self.options = function, options
        # The source is read now, in case its file changes while we run.
        self.sources = _digest([*map(_file_digest, (__file__, inspect.getfile(function)))])

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)

    @cached_property
    def dispatcher(self) -> Any:
        dispatcher = self._jit(OuterCompiler)
        cache_in_named_files(dispatcher, self._file_name)
        return dispatcher

    @cached_property
    def _numba_type_(self) -> Any:
        self._inner = self._jit(InnerCompiler)  # Its type holds only a weak reference.
        return numba.typeof(self._inner)

    def _jit(self, compiler: type) -> Any:
        njit: Any = numba.njit  # Its type stubs lack some of its options.
        usual = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        return njit(pipeline_class=compiler, **usual, **self.options)(self.function)

    def _file_name(self, key: object) -> str:
        """Name compiled code after all that it depends on. numba misses changes in other files.

        A new version replaces the old. Constants may follow the processor, so they are in the key.
        """
        sources: set[str] = set()
        constants: set[str] = set()
        self._collect(sources, constants, set())
        name = "{0.__module__}.{0.__name__}.py{1}{2}".format(self.function, *sys.version_info)
        version = _digest([numba.__version__, sorted(sources)])
        return f"{name}-{version}-{_digest([key, sorted(constants)])}.kernel"

    def _collect(self, sources: set[str], constants: set[str], seen: set["_Compiled"]) -> None:
        """Add what this function and its steps are made from."""
        seen.add(self)
        sources.add(self.sources)
        for name in self.function.__code__.co_names:
            value = self.function.__globals__.get(name)
            if isinstance(value, _Compiled):
                if value not in seen:
                    value._collect(sources, constants, seen)
            elif isinstance(value, int | float | tuple | np.generic):
                constants.add(f"{name} = {value!r}")
            elif inspect.isfunction(intrinsic := getattr(value, "__wrapped__", None)):
                sources.add(_file_digest(inspect.getfile(intrinsic)))


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def compiled(function: Function) -> Function:
        return cast("Function", _Compiled(function, **options))

    return compiled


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


def read_only(array: Array, dtype: DTypeLike) -> Array:
    """Return a contiguous view or copy. numba compiles anew for an array that can be written."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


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
