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


class _Code(JITCodeLibrary):
    """A function's code, which is optimised once, together with all the steps that it calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def add_linking_library(self, library: Any) -> None:
        for each in (library, *(library._linking_libraries if type(library) is _Inner else ())):
            super().add_linking_library(each)


class _Inner(_Code):
    """That of a step, which numba would optimise and assemble again at each level of calls."""

    def finalize(self) -> None:
        self._finalized = True


class _Outer(_Code):
    """Machine code with its own copies of the steps that it did not inline.

    Each copy may add in another order. Left to numba, all calls go to the copy that was loaded
    first, so a run that compiles rounds differently from those after it.
    """

    def _optimize_final_module(self) -> None:
        for function in self.get_defined_functions():
            if function.name.startswith("_ZN") and function.linkage.name == "linkonce_odr":
                function.linkage = "internal"
        super()._optimize_final_module()


class OuterCompiler(Compiler):
    """numba's pipeline, for a function that Python calls."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Outer(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class InnerCompiler(Compiler):
    """The same for one that only compiled code calls. It stops short of machine code."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Inner(self.state.targetctx.codegen(), func.__qualname__)
        self.state.flags.no_compile = self.state.flags.no_cpython_wrapper = True
        # numba finds a function's code by its entry point, for which any distinct built-in will do.
        found = super().compile_extra(func)._replace(entry_point=object().__sizeof__)
        found.target_context.insert_user_function(found.entry_point, found.fndesc, [found.library])
        return found
