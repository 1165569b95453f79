"""List the files that paths, folders and patterns stand for."""

import glob
import os
from collections.abc import Iterable, Iterator
from functools import cache
from os import PathLike
from pathlib import Path

from fauve.errors import FauveError, FileError
from fauve.formats.companions import without_companions
from fauve.formats.containers import may_hold_data

Source = str | PathLike[str]


def list_files(sources: Source | Iterable[Source]) -> list[Path]:
    """Return files in the order given, with each folder's or pattern's sorted by path.

    Folders are searched to any depth and through links, without their hidden files, notes and
    figures. A file that is reached twice is listed once, under the first of its names. One that
    holds only the errors of another is not listed beside it.
    """
    given = [sources] if isinstance(sources, str | PathLike) else list(sources)
    if not given:
        raise FauveError("no files were given; give a file, a folder or a pattern")
    real_folder, files = cache(os.path.realpath), dict[tuple[str, str], Path]()
    for file in (file for source in given for file in _expand(Path(source).expanduser())):
        real = os.path.realpath(file) if (is_link := file.is_symlink()) else file
        # Links that only lead to one another stand for no file.
        if not (is_link and Path(real).is_symlink()):
            folder, name = os.path.split(real)
            files.setdefault((real_folder(folder), name), file)
    if not files:
        raise FileError(given[0], "this holds only links that lead to themselves; check the path")
    return without_companions(list(files.values()))


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        matches, cause = [path], "this folder holds no files of data"
    elif path.exists():
        return [path]
    else:
        matches = list(map(Path, sorted(_matches(str(path)))))
        cause = "no file matches" if glob.has_magic(str(path)) else "there is no such file"
    found = (
        file for match in matches for file in (_in_folder(match) if match.is_dir() else [match])
    )
    if not (files := list(found)):
        raise FileError(path, f"{cause}; check the path")
    return files


def _matches(pattern: str) -> Iterator[str]:
    """Expand a pattern. `glob` would follow `**` round and round a loop of links."""
    parts = Path(pattern).parts
    if "**" not in parts:
        yield from glob.glob(pattern)  # noqa: PTH207
        return
    at = parts.index("**")
    for top in filter(Path.is_dir, map(Path, _matches(str(Path(*parts[:at]))))):
        for folder, _ in _walk(top):
            yield from _matches(str(Path(glob.escape(folder), *(parts[at + 1 :] or ["*"]))))


def _in_folder(folder: Path) -> Iterator[Path]:
    for parent, names in _walk(folder):
        yield from (Path(parent, name) for name in sorted(names) if may_hold_data(Path(name)))


def _walk(top: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder once, with its files. A link to a folder above `top` is a loop too."""

    def refuse(error: OSError) -> None:
        raise FileError(error.filename, f"{error.strerror}; check the folder's permissions")

    seen = set(top.resolve().parents)
    for parent, folders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield parent, names
