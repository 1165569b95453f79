"""Write tables safely."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fauve.errors import FileError


def check_output(path: str | PathLike[str], *, overwrite: bool) -> None:
    """Refuse an output that could not be written, before any work is spent on it."""
    path = Path(path)
    if path.is_dir():
        raise FileError(path, "this is a folder; give a file name")
    if path.exists() and not overwrite:
        raise FileError(path, "the file exists; choose another name, or overwrite it (--overwrite)")
    if not path.parent.is_dir():
        raise FileError(path, "its folder does not exist; create it first")
    if not os.access(path.parent, os.W_OK):
        raise FileError(path, "its folder is not writable; choose another")


@contextmanager
def atomic_output(path: str | PathLike[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path to write, which becomes `path` only if all goes well."""
    path = Path(path)
    check_output(path, overwrite=overwrite)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        check_output(path, overwrite=overwrite)
        temporary.replace(path)
    except OSError as error:
        cause = error.strerror or str(error)
        raise FileError(
            path, f"cannot be written ({cause}); free space or choose another"
        ) from None
    finally:
        temporary.unlink(missing_ok=True)


def write_catalog(
    path: str | PathLike[str],
    columns: Mapping[str, NDArray[Any]],
    units: Mapping[str, str],
    meta: Mapping[str, Any],
    *,
    overwrite: bool,
) -> None:
    """Write columns as a table, in the format that the suffix names."""
    from astropy.table import Table

    with atomic_output(path, overwrite=overwrite) as temporary:
        Table(dict(columns), units=units).write(temporary)
