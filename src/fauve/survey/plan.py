"""Cut a survey's files into tasks. The cuts depend on the files alone, never on the workers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fauve.errors import FauveError, FileError
from fauve.formats import ReadOptions, count_spectra
from fauve.formats.containers import kind_of
from fauve.formats.parquet import row_group_starts

# A task must take far longer than opening its files and saving its part, yet there must be
# enough of them to keep every worker busy to the end.
LEAST_BYTES, MOST_BYTES = 32 << 20, 256 << 20
MOST_FILES = 256
_TASKS_WANTED = 48
_TASKS_PER_SHARD = 4


class Input(NamedTuple):
    """A file as the user named it, and what shows whether it has changed."""

    path: str
    size: int
    modified: int

    @staticmethod
    def at(path: str | Path) -> "Input":
        try:
            status = Path(path).stat()
        except OSError:  # Reading it will say why.
            return Input(str(path), 0, 0)
        return Input(str(path), status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class Task:
    """Several small files, or rows `start` to `stop` of one large file.

    Attributes:
        number: its place in the order of the inputs.
        size: the bytes to be read, which stand for the work.
    """

    number: int
    paths: tuple[str, ...]
    size: int
    start: int = 0
    stop: int | None = None


def plan(
    inputs: Sequence[Input], reading: ReadOptions, shard: tuple[int, int] | None, whole: bool
) -> list[Task]:
    """Return the tasks in input order, or the unbroken run of them that is one shard's.

    With `whole`, there is just one.
    """
    total = sum(file.size for file in inputs)
    if whole and shard is not None:
        raise FauveError("spectra that are joined must be read together; leave out the shard")
    if whole:
        return [Task(0, tuple(file.path for file in inputs), total + 1)]
    size, n_files = min(max(total // _TASKS_WANTED, LEAST_BYTES), MOST_BYTES), MOST_FILES
    if shard is not None:
        if not 1 <= shard[0] <= shard[1]:
            raise FauveError(f"there is no shard {shard[0]}/{shard[1]}; count from 1/N to N/N")
        least = _TASKS_PER_SHARD * shard[1]
        size, n_files = min(size, total // least + 1), min(n_files, len(inputs) // least + 1)
    tasks: list[Task] = []
    for group in _groups(inputs, size, n_files):
        paths, weight = tuple(file.path for file in group), sum(file.size for file in group)
        starts = _starts(Path(paths[0]), reading, weight / size) if weight > size else [0]
        for start, stop in pairwise([*starts, None]):
            tasks.append(Task(len(tasks), paths, weight // len(starts) + 1, start or 0, stop))
    return tasks if shard is None else _share(tasks, *shard)


def is_small(tasks: Sequence[Task]) -> bool:
    """Tell whether a run is too short to be worth sharing out or saving along the way."""
    return len(tasks) <= 1 and all(task.size <= LEAST_BYTES for task in tasks)


def _groups(inputs: Sequence[Input], size: int, n_files: int) -> Iterator[list[Input]]:
    group: list[Input] = []
    weight = 0
    for file in inputs:
        # A file in a group is read whole, so a large one goes alone.
        share = file.size if file.size <= LEAST_BYTES else size + 1
        if group and (weight + share > size or len(group) == n_files):
            yield group
            group, weight = [], 0
        group.append(file)
        weight += share
    yield group


def _starts(path: Path, reading: ReadOptions, n_pieces: float) -> list[int]:
    """Return the rows at which to cut a file, of those that can be reached directly."""
    try:
        n_rows = count_spectra(path, reading)
    except FileError:
        return [0]
    if not n_rows:
        return [0]
    starts = np.linspace(0, n_rows, math.ceil(n_pieces), endpoint=False).astype(int)
    with path.open("rb") as file:
        if kind_of(file) == "parquet":
            groups = _row_groups(path, n_rows)
            starts = groups[np.searchsorted(groups, starts, "right") - 1]
    return np.unique(starts).tolist()


def _row_groups(path: Path, n_rows: int) -> np.ndarray:
    """Return the rows at which Parquet can start decoding."""
    import pyarrow.parquet as pq

    starts = row_group_starts(pq.read_metadata(path))
    return starts[:-1] if starts[-1] == n_rows else np.zeros(1, int)


def _share(tasks: list[Task], number: int, count: int) -> list[Task]:
    """Give each task to the shard in whose share of the bytes its middle lies."""
    sizes = np.array([task.size for task in tasks])
    owners = ((np.cumsum(sizes) - sizes / 2) * count // sizes.sum()).astype(int) + 1
    return [task for task, owner in zip(tasks, owners, strict=True) if owner == number]
