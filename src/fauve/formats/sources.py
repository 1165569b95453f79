"""List the files that paths, folders and patterns stand for."""

import glob
import os
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from fauve.errors import FauveError, FileError
from fauve.formats.containers import may_hold_data

Source = str | PathLike[str]


def list_files(sources: Source | Iterable[Source]) -> list[Path]:
    """Return files in the order given, with each folder's or pattern's sorted by path.

    Folders are searched to any depth, without their hidden files, notes and figures.
    """
    given = [sources] if isinstance(sources, str | PathLike) else list(sources)
    if not given:
        raise FauveError("no files were given; give a file, a folder or a pattern")
    return [file for source in given for file in _expand(Path(source).expanduser())]


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        files = _in_folder(path)
        cause = "this folder holds no files of data"
    elif path.exists():
        return [path]
    else:
        matches = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
        found = (
            file for match in matches for file in (_in_folder(match) if match.is_dir() else [match])
        )
        files = list(dict.fromkeys(found))
        cause = "no file matches" if glob.has_magic(str(path)) else "there is no such file"
    if not files:
        raise FileError(path, f"{cause}; check the path")
    return files


def _in_folder(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise FileError(error.filename, f"{error.strerror}; check the folder's permissions")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        files += [Path(parent, name) for name in sorted(names) if may_hold_data(Path(name))]
    return files
