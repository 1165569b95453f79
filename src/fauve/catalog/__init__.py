"""Catalogues on disk: FITS, VOTable, Parquet, ECSV or CSV, written whole or not at all.

Rows travel as Arrow tables, a chunk at a time, so a catalogue may be larger than memory. Each
format's module has `write(path, heading, chunks)` and `read(path) -> (heading, chunks)`.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from fauve.catalog.heading import Heading, NotACatalog, Rows, as_rows
from fauve.catalog.output import atomic_output, check_output
from fauve.errors import FauveError, FileError

__all__ = [
    "atomic_output",
    "check_catalog",
    "check_output",
    "open_catalog",
    "stored_meta",
    "write_catalog",
    "write_chunks",
]

_FORMATS = {".fits": "fits", ".fit": "fits", ".parquet": "parquet", ".ecsv": "ecsv", ".csv": "csv"}
_FORMATS |= {".vot": "votable", ".xml": "votable"}
_SIGNATURES = {b"SIMPLE  =": "fits", b"PAR1": "parquet", b"# %ECSV": "ecsv", b"<?xml": "votable"}


def check_catalog(path: str | PathLike[str], *, overwrite: bool) -> None:
    """Refuse a catalogue that could not be written, before any work is spent on it."""
    check_output(path, overwrite=overwrite)
    if Path(path).suffix.lower() not in _FORMATS:
        raise FileError(
            path,
            "this names no format of catalogue; end it in .fits, .vot, .parquet, .ecsv or .csv",
        )


def write_catalog(
    path: str | PathLike[str],
    columns: Mapping[str, NDArray[Any]],
    units: Mapping[str, str],
    meta: Mapping[str, Any],
    attachments: Mapping[str, NDArray[Any]] | None = None,
    *,
    overwrite: bool,
) -> None:
    """Write columns in the format that the suffix names. `Heading` describes the arguments."""
    rows = as_rows(columns)
    heading = Heading.of(rows, units, meta, attachments or {})
    write_chunks(path, heading, [rows], overwrite=overwrite)


def write_chunks(
    path: str | PathLike[str],
    heading: Heading,
    chunks: Iterable[Rows],
    *,
    overwrite: bool,
    scratch: Path | None = None,
) -> None:
    """Write chunks of rows end to end. One that lacks a column gets blanks in it."""
    check_catalog(path, overwrite=overwrite)
    module = _module(_FORMATS[Path(path).suffix.lower()])
    with atomic_output(path, overwrite=overwrite, scratch=scratch) as temporary:
        module.write(temporary, heading, map(heading.conform, chunks))


def open_catalog(path: str | PathLike[str]) -> tuple[Heading, Iterator[Rows]]:
    """Return a catalogue's heading, and its rows to be read a chunk at a time."""
    with _blaming(path):
        with Path(path).open("rb") as file:
            start = file.read(16).removeprefix(b"\xef\xbb\xbf")
        kind = next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), "csv")
        heading, chunks = _module(kind).read(Path(path))

    def checked() -> Iterator[Rows]:
        with _blaming(path):
            yield from chunks

    return heading, checked()


def stored_meta(path: Path) -> Mapping[str, Any]:
    """Return a catalogue's provenance, or nothing if the file is absent or no catalogue."""
    try:
        return open_catalog(path)[0].meta
    except FileError:
        return {}


def _module(kind: str) -> ModuleType:
    """Import a format only when it is used, since each brings a heavy library."""
    return import_module(f"fauve.catalog.{kind}")


@contextmanager
def _blaming(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except FauveError as error:
        raise FileError(path, str(error)) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FileError(path, f"{error.strerror}; check the path") from None
    except UnicodeError:
        raise FileError(path, str(NotACatalog())) from None
    except (OSError, LookupError, TypeError, ValueError) as error:
        cause = f"the catalogue is damaged ({str(error)[:200]}); copy or write it again"
        raise FileError(path, cause) from None
