"""All that leans on numba's private classes. pyproject.toml bounds numba's version for its sake."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

Namer = Callable[[Any], str]
"""Gives the name of the file for a key of numba's cache, as kernel-version-key.kernel."""


def cache_in_named_files(dispatcher: Any, name: Namer) -> None:
    """Keep each compiled form of a function in one file, whose name is all that identifies it.

    numba itself numbers its files in an index. Workers that start together can then take the same
    number for different argument types or CPUs, and later run each other's code.
    """
    # numba tries the package's folder, then the user's. With neither, each run compiles.
    with suppress(RuntimeError, OSError):
        store = _Cache(dispatcher.py_func)
        store._cache_file = _NamedFiles(store.cache_path, name)
        dispatcher._cache = store


class _Cache(FunctionCache):
    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk costs the next run some time, and no more.
            super().save_overload(sig, data)


class _NamedFiles(IndexDataCacheFile):
    def __init__(self, folder: str, name: Namer) -> None:
        super().__init__(folder, "", None)
        self.folder, self.name = Path(folder), name

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return self._load_data(self.name(key))

    def save(self, key: Any, data: Any) -> None:
        name = self.name(key)
        kernel, version, _ = name.split("-")
        for path in self.folder.glob(f"{kernel}-*.kernel"):
            if not path.name.startswith(f"{kernel}-{version}-"):
                path.unlink(missing_ok=True)
        self._save_data(name, data)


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


class ReproducibleCompiler(Compiler):
    """numba's pipeline, for code that gives the same bits whether it was compiled or loaded."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _SelfContained(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)
