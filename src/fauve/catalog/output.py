"""Outputs that appear whole or not at all, and overwrite nothing unasked."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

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
def atomic_output(
    path: str | PathLike[str], *, overwrite: bool, scratch: Path | None = None
) -> Iterator[Path]:
    """Yield a temporary path to write, which becomes `path` only if all goes well.

    It lies beside `path`, or in a folder `scratch` on the same file system.
    """
    path = Path(path)
    check_output(path, overwrite=overwrite)
    temporary = (scratch or path.parent) / f".{uuid.uuid4().hex[:8]}.{path.name}"
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if overwrite or not _linked(temporary, path):
            check_output(path, overwrite=overwrite)
            temporary.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise FileError(
            path, f"cannot be written ({cause}); free space or choose another"
        ) from None
    finally:
        temporary.unlink(missing_ok=True)


def _linked(temporary: Path, path: Path) -> bool:
    """Take a name only if it is free, in one step, where the file system has links."""
    try:
        os.link(temporary, path)
    except OSError:
        return False
    return True
