"""How numba kernels are compiled and cached, and the memory that they work in."""

import hashlib
import inspect
import math
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numpy.typing import NDArray

Array = NDArray[Any]
Real = float | np.floating[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

LANES = 16
"""Float32 values in a cache line, and in the widest vector register."""

# The no-NaN and no-infinity flags stay off, because bad pixels are found by testing for both.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}


class _KernelFiles(IndexDataCacheFile):
    """Keeps each compiled kernel in one file, named after everything that its code depends on.

    numba itself numbers its files in an index. Workers that start together can then take the same
    number for different argument types or CPUs, and later run each other's code. Nor does it notice
    a change in a step that another file's kernel calls.
    """

    def __init__(self, folder: str, function: Any, options: str) -> None:
        super().__init__(folder, "", None)
        self.folder, self.function, self.options = Path(folder), function, options
        self.source = _source_digest(function)  # Now, in case the file changes while we run.

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return self._load_data(self._name(key))

    def save(self, key: Any, data: Any) -> None:
        name = self._name(key)
        kernel, version, *_ = name.split("-")
        for path in self.folder.glob(f"{kernel}-*.kernel"):
            if not path.name.startswith(f"{kernel}-{version}-"):
                path.unlink(missing_ok=True)
        self._save_data(name, data)

    def _name(self, key: Any) -> str:
        version = _digest([numba.__version__, sorted(self.ingredients(set()))])
        python = "py{}{}".format(*sys.version_info)
        kernel = f"{self.function.__module__}.{self.function.__name__}.{python}"
        return f"{kernel}-{version}-{_digest(key)}.kernel"

    def ingredients(self, seen: set[Any]) -> set[str]:
        """Return digests of the kernel's source, and of the steps and constants that it names."""
        found, scope = {self.source, self.options}, self.function.__globals__
        seen.add(self)
        for name in self.function.__code__.co_names:
            value = scope.get(name)
            if isinstance(files := getattr(value, "_fauve_files", None), _KernelFiles):
                found |= set() if files in seen else files.ingredients(seen)
            elif isinstance(value, int | float | tuple | np.generic):
                found.add(f"{name} = {value!r}")
            elif inspect.isfunction(intrinsic := getattr(value, "__wrapped__", None)):
                found.add(_source_digest(intrinsic))
        return found


def _digest(contents: Any) -> str:
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]


def _source_digest(function: Any) -> str:
    return _file_digest(inspect.getfile(function))


@cache
def _file_digest(path: str) -> str:
    return _digest(Path(path).read_bytes())


class _KernelCache(FunctionCache):
    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk costs the next run some time, and no more.
            super().save_overload(sig, data)


class _SelfContained(JITCodeLibrary):
    """Machine code that calls its own copies of the steps that it did not inline.

    Each copy is optimised afresh, and may add in another order. Left to numba, all calls go to the
    copy that was loaded first, so a run that compiles rounds differently from those after it.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self.get_defined_functions():
            if function.name.startswith("_ZN") and function.linkage.name == "linkonce_odr":
                function.linkage = "internal"


class _Pipeline(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _SelfContained(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


def _compiler(fastmath: set[str], **options: Any) -> Callable[[Function], Function]:
    decorate = numba.njit(
        nogil=True, error_model="numpy", fastmath=fastmath, pipeline_class=_Pipeline, **options
    )

    def compiled(function: Function) -> Function:
        dispatcher = decorate(function)
        # numba tries the package's folder, then the user's. With neither, each run compiles.
        with suppress(RuntimeError, OSError):
            store = _KernelCache(function)
            settings = repr((sorted(fastmath), options, _file_digest(__file__)))
            store._cache_file = _KernelFiles(store.cache_path, function, settings)
            dispatcher._cache, dispatcher._fauve_files = store, store._cache_file
        return cast("Function", dispatcher)

    return compiled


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
