"""Recognise the kind of a file from its first bytes, unpack it, and open what is inside."""

import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import ZipFile

from isal import igzip

from fauve.errors import FauveError
from fauve.formats.ferre.objects import frd_sheets
from fauve.formats.fits.hdus import Hdu, read_hdus
from fauve.formats.hdf5 import hdf5_sheets
from fauve.formats.npz import is_npz, npz_sheet
from fauve.formats.parquet import has_small_row_groups, parquet_sheet
from fauve.formats.sheet import Sheet
from fauve.formats.text.sheets import text_sheets
from fauve.formats.votable import votable_sheets

Part = Sheet | list[Hdu]
"""A table, a group of arrays, or a whole FITS file."""

MOST_UNPACKED = 32 << 30
"""Bytes of a compressed binary file, which has to be unpacked to a temporary one."""

_SIGNATURES = {
    b"SIMPLE  =": "fits",
    b"\x89HDF\r\n": "hdf5",
    b"PAR1": "parquet",
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"\x1f\x8b": "gzip",
    **{b"BZh%d1AY" % level: "bz2" for level in range(1, 10)},
    b"\xfd7zXZ": "lzma",
    b"<?xml": "votable",
    b"<VOTABLE": "votable",
}
_SIGNATURE = re.compile(b"|".join(map(re.escape, _SIGNATURES)))
_IN_MEMORY = 64 << 20
# Up to this size, one read costs less than the several that a file's parts would take.
_READ_AT_ONCE = 512 << 10
# One call is a third faster than a stream, and deflate cannot expand this beyond 135 MB.
_UNPACKED_AT_ONCE = 128 << 10
# Measurements shrink about threefold, and files that are mostly empty by some tens.
_BEST_RATIO = 200
_MOST_WRAPPINGS = 3


def kind_of(file: IO[bytes]) -> str:
    """Return "fits", "hdf5", "parquet", "zip", "gzip", "bz2", "lzma", "votable" or "text"."""
    start = file.getvalue() if isinstance(file, io.BytesIO) else file.peek(16)  # type: ignore[attr-defined]
    start = start[:16].removeprefix(b"\xef\xbb\xbf")
    return _SIGNATURES[found[0]] if (found := _SIGNATURE.match(start)) else "text"


def has_row_access(path: Path) -> bool:
    """Tell whether any row of a file can be reached without decoding those before it."""
    with path.open("rb") as file:
        if (kind := kind_of(file)) != "zip":
            return has_small_row_groups(path) if kind == "parquet" else kind in ("fits", "hdf5")
        archive = ZipFile(file)
        return is_npz(archive) and not any(info.compress_type for info in archive.filelist)


def open_parts(path: str | os.PathLike[str]) -> Iterator[tuple[str, Part]]:
    """Yield each part of a file, with the name of the file or member that holds it.

    A part can be read only until the next is asked for.
    """
    if (name := os.fspath(path)).endswith(".frd"):  # Nothing in its content tells it from a table.
        yield from ((name, sheet) for sheet in frd_sheets(Path(name)))
        return
    with io.FileIO(name) as raw:
        is_small = 0 < os.fstat(raw.fileno()).st_size <= _READ_AT_ONCE
        file = io.BytesIO(raw.readall()) if is_small else io.BufferedReader(raw)
        yield from _parts(file, name, 0, file)


def _parts(file: IO[bytes], name: str, depth: int, disk: IO[bytes]) -> Iterator[tuple[str, Part]]:
    """`depth` counts the compressions between `file` and the one on the `disk`."""
    kind = kind_of(file)
    if depth > _MOST_WRAPPINGS:
        raise FauveError("this holds archives inside archives; unpack it first")
    packed = file.getvalue() if isinstance(file, io.BytesIO) and not depth else b""
    if kind == "gzip" and 0 < len(packed) < _UNPACKED_AT_ONCE:
        _check_ratio(len(whole := igzip.decompress(packed)), len(packed))
        yield from _parts(io.BytesIO(whole), name, depth + 1, disk)
    elif kind in ("gzip", "bz2", "lzma"):
        unpacked: Any = _Unpacking(
            (igzip if kind == "gzip" else import_module(kind)).open(file), disk
        )
        yield from _parts(unpacked, name, depth + 1, disk)
    elif kind == "text":
        for sheet in text_sheets(file):
            yield name, sheet
    elif kind == "fits" and isinstance(file, io.BytesIO):
        yield name, read_hdus(file, name)
    else:
        with _seekable(file, packed=depth > 0) as plain:
            if kind == "zip":
                yield from _members(plain, name, depth, disk)
            else:
                yield from ((name, part) for part in _binary_parts(plain, name, kind, depth))


def _binary_parts(file: IO[bytes], name: str, kind: str, depth: int) -> Iterator[Part]:
    if kind == "fits":
        yield read_hdus(file, name)
    elif kind == "votable":
        yield from votable_sheets(file)
    # These libraries read faster from a path than through a Python file.
    elif kind == "parquet":
        yield parquet_sheet(file if depth else name)
    else:
        import h5py

        with h5py.File(file if depth else name, "r") as opened:
            yield from hdf5_sheets(opened)


def _members(file: IO[bytes], name: str, depth: int, disk: IO[bytes]) -> Iterator[tuple[str, Part]]:
    with ZipFile(file) as archive:
        _check_ratio(sum(info.file_size for info in archive.filelist), disk.tell())
        if is_npz(archive):
            yield name, npz_sheet(archive, file)
            return
        if "[Content_Types].xml" in archive.namelist():
            raise FauveError("this is a spreadsheet or another office file; save it as CSV")
        for member in sorted(archive.namelist()):
            if member.endswith("/") or not may_hold_data(PurePosixPath(member)):
                continue
            try:
                with archive.open(member) as opened:
                    yield from _parts(opened, member, depth + 1, disk)
            except FauveError as error:
                raise FauveError(f"in {member}, {error}") from None


class _Unpacking:
    """A decompressed file, which stops as soon as it has grown beyond reason."""

    def __init__(self, file: IO[bytes], disk: IO[bytes]) -> None:
        self._file, self._disk = file, disk

    def read(self, size: int) -> bytes:
        block = self._file.read(size)
        _check_ratio(self._file.tell(), self._disk.tell())
        return block

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _check_ratio(unpacked: int, packed: int) -> None:
    if unpacked > _IN_MEMORY + _BEST_RATIO * packed:
        raise FauveError(
            f"this unpacks to over {_BEST_RATIO} times its size, which is the limit beyond 64 MB; "
            "if it is sound, unpack it first"
        )


_NOT_DATA = {".md", ".rst", ".html", ".pdf", ".png", ".jpg", ".svg", ".py", ".ipynb", ".sh", ".log"}
_NOT_DATA |= {".ipf", ".wav", ".opf", ".mdl", ".nrd", ".nml", ".err"}  # These go with a .frd.


def may_hold_data(path: PurePosixPath | Path) -> bool:
    """Rule out hidden files, notes, figures and checksums, by their path within a folder."""
    if any(part.startswith((".", "__")) for part in path.parts):
        return False
    notes = ("readme", "license", "licence", "_md5sum", "md5sum", "_citation", "_disclaimer")
    return path.suffix.lower() not in _NOT_DATA and not path.name.lower().startswith(notes)


@contextmanager
def _seekable(file: IO[bytes], packed: bool) -> Iterator[IO[bytes]]:
    if not packed or isinstance(file, io.BytesIO):
        yield file
        return
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as copy:
        while block := file.read(1 << 20):
            if copy.tell() > MOST_UNPACKED:
                raise FauveError("this unpacks to over the limit of 32 GB; unpack it first")
            copy.write(block)
        copy.seek(0)
        yield copy
