"""FERRE's files with a line for each object: `.ipf`, `.frd`, `.err`, `.wav` and `.opf`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.failures import blaming
from fauve.formats.ferre.rows import RowReader
from fauve.formats.sheet import Sheet

FAILED = -999.999
"""Stands for any value that could not be found."""

_CHUNK_PIXELS = 1 << 20
_ID_WIDTH = 150
_LINE = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^\s,]+))(.*)""")


def read_ipf(path: Path, n_parameters: int) -> tuple[NDArray[np.str_], NDArray[np.float64]]:
    """Return the ids, and the first `n_parameters` values after each."""
    with blaming(path):
        ids, values = [], []
        for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            if not (found := _LINE.match(line)):
                continue
            words = found[4].lower().replace(",", " ").replace("d", "e").split()
            try:
                values.append([float(words[i]) for i in range(n_parameters)])
            except (ValueError, IndexError):
                raise FauveError(
                    f"line {number} does not hold an id and {n_parameters} numbers; mend it"
                ) from None
            ids.append(found[1] or found[2] or found[3] or "")
        if not ids:
            raise FauveError("the file is empty; give a line for each object")
        return np.array(ids), np.array(values)


def first_width(path: Path) -> int:
    """Return the number of values on a file's first line."""
    with blaming(path), path.open("rb") as file:
        if not (width := RowReader(file).next_width()):
            raise FauveError("the file is empty; give a line for each object")
        return width


def read_together(
    files: Mapping[str, tuple[Path, int]], n_objects: int, longer: list[Path] | None = None
) -> Iterator[tuple[slice, dict[str, NDArray[np.float64]]]]:
    """Yield chunks of the same rows from files, each given with the width of its rows.

    At the end, the files that have further rows are added to `longer`.
    """
    size = max(_CHUNK_PIXELS // max((width for _, width in files.values()), default=1 << 13), 1)
    with ExitStack() as stack:
        readers = {}
        for name, (path, _) in files.items():
            with blaming(path):
                readers[name] = RowReader(stack.enter_context(path.open("rb")))
        for start in range(0, n_objects, size):
            rows, arrays = slice(start, min(start + size, n_objects)), {}
            for name, (path, width) in files.items():
                with blaming(path):
                    arrays[name] = readers[name].read(rows.stop - start, width)
            yield rows, arrays
        if longer is not None:
            longer += [files[name][0] for name, reader in readers.items() if reader.has_more()]


def frd_sheets(path: Path) -> Iterator[Sheet]:
    """Yield the fluxes of `name.frd`, with the `.err`, `.wav` and `.ipf` of the same name."""
    width = first_width(path)
    with path.open("rb") as file:
        n_objects = sum(not line.isspace() for line in file)
    siblings = {"error": path.with_suffix(".err"), "wavelength": path.with_suffix(".wav")}
    files = {name: (p, width) for name, p in ({"flux": path} | siblings).items() if p.exists()}
    ids = read_ipf(ipf, 0)[0] if (ipf := path.with_suffix(".ipf")).exists() else None
    if ids is not None and len(ids) != n_objects:
        raise FauveError(f"it has {n_objects:,} lines and {ipf.name} has {len(ids):,}; match them")
    for rows, arrays in read_together(files, n_objects):
        named = np.arange(rows.start, rows.stop) if ids is None else ids[rows]
        yield Sheet(arrays | {"mask": arrays["flux"] <= 0, "id": named}, {"wavelength": "Angstrom"})


def write_opf(file: IO[bytes], ids: Any, numbers: NDArray[Any], scientific: bool) -> None:
    """Write each id and its row of numbers. One too long for its field widens it."""
    form = (
        f" %-{_ID_WIDTH}.{_ID_WIDTH}s" + (" %12.4E" if scientific else " %9.3f") * numbers.shape[1]
    )
    rows = np.where(np.isfinite(numbers), numbers, FAILED).tolist()
    file.write(
        "".join(f"{form % (name, *row)}\n" for name, row in zip(ids, rows, strict=True)).encode()
    )
