"""Read spectra: all at once, or one file a chunk at a time."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from os.path import basename
from pathlib import Path
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.containers import has_row_access, open_parts
from fauve.formats.contents import Contents
from fauve.formats.failures import blaming
from fauve.formats.objects import as_sheet
from fauve.formats.options import ReadOptions
from fauve.formats.recognition import find_spectra
from fauve.formats.sources import Source, list_files
from fauve.spectra import Spectra, concatenate
from fauve.spectra.stacking import ID_IS_MADE_UP, join_by_id

CHUNK_PIXELS = 1 << 21
"""Pixels in a chunk by default: about 2,000 spectra of 1,000 pixels."""

_DEFAULTS = ReadOptions()
_SUFFIXES = re.compile(r"\.([A-Za-z]\w{0,6}\.(gz|bz2|xz)|[A-Za-z]\w{0,6})$")


def read_spectra(source: Any, *, join: bool = False, **options: Any) -> Spectra:
    """Read spectra in any format that fauve knows, which it recognises from the content.

    Args:
        source: a file, a folder, a pattern such as `stars/*.fits`, an astropy `Table`, a
            specutils `Spectrum`, `Spectra`, or a list of any of these.
        join: whether spectra with the same id, such as GALAH's four cameras or repeated visits,
            become the arms of one.
        **options: `medium`, `resolution`, `fwhm`, `unit`, `mask_bits`, `correlation`,
            `barycentric`, `columns`, `carry` and `exposures`, as in `ReadOptions`.
    """
    chosen = ReadOptions.of(options)
    spectra = concatenate(list(_read_any(source, chosen, join)))
    return join_by_id(spectra, chosen.exposures and "mjd" in spectra.columns) if join else spectra


def _read_any(source: Any, options: ReadOptions, joining: bool) -> Iterator[Spectra]:
    if isinstance(source, Spectra):
        yield _overridden(source, options)
    elif isinstance(source, str | PathLike):
        for path in list_files(source):
            yield from iter_spectra(path, options, chunk_size=1 << 62, joining=joining)
    elif (sheet := as_sheet(source)) is not None:
        for _, contents in find_spectra([("", sheet)], options):
            marks = {ID_IS_MADE_UP: np.full(len(contents), contents.ids is None)} if joining else {}
            yield contents.read(slice(None), options, partial(np.arange, len(contents)), marks)
    elif isinstance(source, Iterable) and not isinstance(source, np.ndarray | bytes):
        for item in list(source) or list_files([]):
            yield from _read_any(item, options, joining)
    else:
        raise FauveError(
            f"spectra cannot be read from a {type(source).__name__}; give a path, or wrap arrays "
            "in fauve.Spectra"
        )


def _overridden(spectra: Spectra, options: ReadOptions) -> Spectra:
    names = ("medium", "correlation", "barycentric")
    changes = {name: value for name in names if (value := getattr(options, name)) is not None}
    if options.resolution or options.fwhm:
        changes |= {"resolution": options.resolution, "fwhm": options.fwhm}
    return replace(spectra, **changes) if changes else spectra


def count_spectra(path: Source, options: ReadOptions = _DEFAULTS) -> int | None:
    """Return the number of spectra in a file whose rows can be read in any order, or else None.

    Those are FITS, HDF5 and `.npz` files that are not compressed as a whole, and Parquet files
    with small row groups.
    """
    with blaming(path):
        if not has_row_access(Path(path)):
            return None
        return sum(len(contents) for _, contents in find_spectra(open_parts(path), options))


def iter_spectra(
    path: Source,
    options: ReadOptions = _DEFAULTS,
    *,
    start: int = 0,
    stop: int | None = None,
    chunk_size: int | None = None,
    joining: bool = False,
) -> Iterator[Spectra]:
    """Yield rows `start` to `stop` of one file, in chunks of at most `chunk_size` spectra.

    Every format takes a range, but only those that `count_spectra` counts skip to it at no cost.
    Every chunk has `ids`, and the columns `file` and `index`. Any failure is a `FileError`.
    With `joining`, a further column tells `join_by_id` which ids were not in the file.
    """
    _keep_freed_memory()
    with blaming(path):
        first = 0
        for name, contents in find_spectra(open_parts(path), options):
            size = chunk_size or max(CHUNK_PIXELS // contents.flux.shape[1], 1)
            end = len(contents) if stop is None else min(len(contents), stop - first)
            for row in range(max(start - first, 0), end, size):
                rows = slice(row, min(row + size, end))
                index = np.arange(first + rows.start, first + rows.stop)
                files = np.broadcast_to(str(path), index.shape) if len(index) > 1 else str(path)
                columns = {"file": files, "index": index}
                if joining:
                    columns[ID_IS_MADE_UP] = np.full(len(index), contents.ids is None)
                yield contents.read(rows, options, partial(_ids, contents, name, index), columns)
            first += len(contents)
            if stop is not None and first >= stop:
                return


@cache
def _keep_freed_memory() -> None:
    """Make malloc reuse its memory. Fresh pages are a third of the cost of a small file of text.

    glibc reuses blocks up to the size of the largest that was ever freed, to a limit of 32 MB.
    """
    np.empty(31 << 20, np.uint8)


def _ids(contents: Contents, name: str, index: Any) -> Any:
    """Name a lone spectrum after its file, and those among many by their place in it."""
    lone = len(contents) == 1
    return _SUFFIXES.sub("", basename(name)) if lone else index  # noqa: PTH119
