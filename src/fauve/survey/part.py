"""`Part`: a run of finished rows, in memory or saved."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from fauve.catalog import atomic_output, open_catalog, write_chunks
from fauve.catalog.heading import Heading, Rows, as_rows
from fauve.errors import FileError
from fauve.kernels.jit import Array
from fauve.result import Result
from fauve.survey.sample import Sample

_FACTS = ("task", "first", "last", "n_outside", "outside", "n_listed", "notes")

SUFFIXES = (".npz", ".parquet", ".sha256")
"""Of a saved part's arrays, of its rows, and of the checksums of both."""


@dataclass(frozen=True, kw_only=True)
class Part:
    """Rows that follow one another in the catalogue.

    Attributes:
        task: the number of the task that made them.
        first: how many of that task's rows come before them.
        last: whether they end the task.
        flags: the number of rows with each value of `flags`.
        failures: the files that could not be used.
        n_outside: how many of the spectra lie outside the grid's wavelengths.
        outside: the file and the wavelengths of one of those, as a message.
        n_listed: how many of the rows were found in the table `per_star`.
        notes: what reading found to remark on, each with its number of rows.
        arrays: larger things kept on request, with a row for each row.
        path: where the rows, arrays and sample are, once they have left memory.
    """

    heading: Heading
    flags: Counter[int] = field(default_factory=Counter)
    task: int = 0
    first: int = 0
    last: bool = False
    failures: tuple[FileError, ...] = ()
    n_outside: int = 0
    outside: str = ""
    n_listed: int = 0
    notes: Mapping[str, int] = field(default_factory=dict)
    rows: Rows = None
    arrays: Mapping[str, Array] = field(default_factory=dict)
    sample: Sample = field(default_factory=Sample)
    path: Path | None = None

    @staticmethod
    def of(result: Result, **more: Any) -> Part:
        rows = as_rows(result.to_dict())
        meta = {"parameters": list(result.names), "grids": result.meta.get("grids", {})}
        heading = Heading.of(rows, result.column_units(), meta)
        values, counts = np.unique(result.flags, return_counts=True)
        flags = Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        more["n_listed"] = int(np.count_nonzero(result.columns.get("per_star", 0)))
        return Part(heading=heading, flags=flags, rows=rows, arrays=result.arrays, **more)

    @staticmethod
    def joined(parts: Sequence[Part], order: Array | None = None) -> Part:
        """Join parts that are in memory, and put their rows in `order` if it is given."""
        import pyarrow as pa

        if len(parts) == 1:
            return parts[0]
        heading = reduce(Heading.joined, (part.heading for part in parts))
        rows = pa.concat_tables(heading.conform(part.rows) for part in parts)
        arrays = {}
        for name, shape in array_shapes(parts).items():
            whole, first = np.full((len(rows), *shape), np.nan), 0
            for part in parts:
                if name in part.arrays:
                    whole[place_of(part.arrays[name], first)] = part.arrays[name]
                first += len(part)
            arrays[name] = whole if order is None else whole[order]
        return Part(
            heading=heading,
            flags=sum((part.flags for part in parts), Counter()),
            n_outside=sum(part.n_outside for part in parts),
            outside=next((part.outside for part in parts if part.outside), ""),
            n_listed=sum(part.n_listed for part in parts),
            notes=sum((Counter(part.notes) for part in parts), Counter[str]()),
            rows=rows if order is None else rows.take(order),
            arrays=arrays,
            sample=Sample(tuple(block for part in parts for block in part.sample.blocks)).best(),
        )

    def __len__(self) -> int:
        return self.flags.total()

    @property
    def n_bytes(self) -> int:
        return self.rows.get_total_buffer_size() + sum(a.nbytes for a in self.arrays.values())

    def chunks(self) -> Iterable[Rows]:
        return [self.rows] if self.path is None else open_catalog(self.path)[1]

    def kept_arrays(self) -> Mapping[str, Array]:
        return _load(self.path, "arrays/") if self.path and array_shapes([self]) else self.arrays

    def check(self) -> None:
        """Refuse a part that has been damaged since it was saved."""
        if self.path and not _is_intact(self.path):
            raise FileError(self.path, "these saved rows are damaged; run again to fit them anew")

    def saved(self, folder: Path) -> Part:
        """Write the part, and return what need stay in memory. The checksums come last."""
        path = folder / f"{self.task:07d}-{self.first:010d}.parquet"
        arrays: dict[str, Any] = {f"sample/{k}": a for k, a in self.sample.to_arrays().items()}
        arrays |= {f"arrays/{name}": array for name, array in self.arrays.items()}
        if arrays:
            with atomic_output(path.with_suffix(".npz"), overwrite=True) as temporary:
                np.savez(temporary, **arrays)
        facts = {name: getattr(self, name) for name in _FACTS}
        facts |= {"flags": list(self.flags.items()), "failed": bool(self.failures)}
        facts |= {"has_arrays": bool(arrays), "shapes": array_shapes([self])}
        heading = replace(self.heading, meta={**self.heading.meta, "part": facts})
        write_chunks(path, heading, [self.rows], overwrite=True)
        with atomic_output(path.with_suffix(".sha256"), overwrite=True) as temporary:
            temporary.write_bytes(_checksums(path))
        return replace(self, heading=heading, rows=None, arrays={}, sample=Sample(), path=path)

    @staticmethod
    def load(path: Path) -> Part | None:
        """Return a saved part with its sample, or None if it should be made again.

        That is so if it is damaged, or if it lacks an input that may be readable by now.
        """
        if not _is_intact(path):
            return None
        heading = open_catalog(path)[0]
        facts = heading.meta["part"]
        sample = Sample.from_arrays(_load(path, "sample/") if facts["has_arrays"] else {})
        stated = {name: facts[name] for name in _FACTS}
        flags = Counter(dict(facts["flags"]))
        part = Part(heading=heading, flags=flags, sample=sample, path=path, **stated)
        return None if facts["failed"] else part


def _checksums(path: Path) -> bytes:
    """Return the checksums of a saved part's files, as `sha256sum` lists them."""
    lines = []
    for file in filter(Path.exists, map(path.with_suffix, SUFFIXES[:-1])):
        with file.open("rb") as opened:
            lines.append(f"{hashlib.file_digest(opened, 'sha256').hexdigest()}  {file.name}\n")
    return "".join(lines).encode()


def _is_intact(path: Path) -> bool:
    try:
        return path.with_suffix(".sha256").read_bytes() == _checksums(path)
    except OSError:
        return False


def _load(path: Path, prefix: str) -> dict[str, Array]:
    with np.load(path.with_suffix(".npz")) as file:
        return {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}


def array_shapes(parts: Iterable[Part]) -> dict[str, list[int]]:
    """Return the shape of a row that each kept array needs, to hold those of all the parts."""
    shapes: dict[str, list[int]] = {}
    for part in parts:
        held = {name: array.shape[1:] for name, array in part.arrays.items()}
        for name, shape in (part.heading.meta["part"]["shapes"] if part.path else held).items():
            shapes[name] = np.maximum(shapes.get(name, 0), shape).tolist()
    return shapes


def place_of(array: Array, first: int) -> tuple[slice, ...]:
    """Return where an array goes in a wider one, from row `first`."""
    return slice(first, first + len(array)), *map(slice, array.shape[1:])
