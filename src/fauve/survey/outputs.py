"""Merge a run's parts into its catalogue, and into the side file of models."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from fauve.catalog import atomic_output, write_chunks
from fauve.catalog.heading import Heading, Rows
from fauve.errors import FileError
from fauve.fitting.spectra.fitter import Fitter
from fauve.result import Result
from fauve.survey.ahead import ahead
from fauve.survey.attachments import attachments
from fauve.survey.part import Part, array_shapes, corner
from fauve.survey.sample import Sample

SIDE_FORMAT, SIDE_VERSION = "fauve models", 1
FAILURES_RECORDED = 100


def side_file(output: Path) -> Path:
    """Return where the arrays that `keep_model` and `keep_path` ask for go."""
    return output.with_suffix(".models.h5")


def describe(
    fitter: Fitter,
    parts: Sequence[Part],
    sample: Sample,
    identity: Mapping[str, Any],
    failures: Sequence[FileError],
) -> Heading:
    """Return the heading of the whole catalogue."""
    heading = reduce(Heading.joined, (part.heading for part in parts))
    meta = {"parameters": heading.meta["parameters"], **identity, "n_unreadable": len(failures)}
    meta["unreadable"] = [[f.path, f.cause] for f in failures[:FAILURES_RECORDED]]
    *firsts, n_rows = accumulate(map(len, parts), initial=0)
    meta["n_rows"] = n_rows
    first_rows = {part.task: first - part.first for part, first in zip(parts, firsts, strict=True)}
    return replace(heading, meta=meta, attachments=attachments(fitter, sample, first_rows, n_rows))


def gather(heading: Heading, parts: Sequence[Part]) -> Result:
    """Return parts that are in memory as one result."""
    whole = Part.joined(parts)
    return replace(Result.from_catalog(heading, [whole.rows]), arrays=whole.arrays)


def _rows(parts: Sequence[Part]) -> Iterator[Rows]:
    return (rows for part in parts for rows in part.chunks())


def write(
    output: Path, heading: Heading, parts: Sequence[Part], overwrite: bool, scratch: Path | None
) -> None:
    """Write the side file, if there are arrays for it, and then the catalogue."""
    replaces = output.exists()
    with ExitStack() as stack:
        if array_shapes(parts):
            side = atomic_output(side_file(output), overwrite=overwrite, scratch=scratch)
            _write_arrays(stack.enter_context(side), heading, parts)
        chunks = ahead(_rows(parts)) if scratch else _rows(parts)
        write_chunks(output, heading, chunks, overwrite=overwrite, scratch=scratch)
    if replaces and not array_shapes(parts):
        # The models of the catalogue that was replaced would pass for those of this one.
        side_file(output).unlink(missing_ok=True)


def _write_arrays(path: Path, heading: Heading, parts: Sequence[Part]) -> None:
    import h5py

    n_rows, first = sum(map(len, parts)), 0
    # Through a Python file, a full disk is an ordinary OSError.
    with path.open("w+b") as opened, h5py.File(opened, "w") as file:
        file.attrs.update(format=SIDE_FORMAT, version=SIDE_VERSION, fauve=heading.record())
        file.create_dataset(
            "id", (n_rows,), h5py.string_dtype(length=heading.dtypes["id"].itemsize)
        )
        for name, shape in array_shapes(parts).items():
            file.create_dataset(name, (n_rows, *shape), np.float64, fillvalue=np.nan)
        for part in filter(len, parts):
            ids = [name.encode() for rows in part.chunks() for name in rows["id"].to_pylist()]
            file["id"][first : first + len(part)] = np.array(ids, file["id"].dtype)
            for name, array in ({} if part.miss else part.kept_arrays()).items():
                file[name][corner(first, array)] = array
            first += len(part)
