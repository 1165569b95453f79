"""Arrays that stay in their file until some of their rows are asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError


@dataclass(frozen=True)
class Lazy:
    """An array of known shape. `array[start:stop]` reads rows, and `array[:]` all of it."""

    shape: tuple[int, ...]
    read: Callable[[int, int], NDArray[Any]]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(len(self))
        return self.read(start, stop)


def derived(array: Any, change: Callable[[Any], Any], shape: tuple[int, ...] | None = None) -> Lazy:
    """Return `change(array)`, to be worked out only for the rows that are read."""
    return Lazy(shape or array.shape, lambda start, stop: change(array[start:stop]))


def side_by_side(arrays: Sequence[Any]) -> Lazy:
    """Join (n, pixels) arrays along their pixels."""
    shape = (len(arrays[0]), sum(array.shape[1] for array in arrays))
    return Lazy(shape, lambda start, stop: np.hstack([array[start:stop] for array in arrays]))


def stored(file: IO[bytes], offset: int, dtype: Any, shape: tuple[int, ...]) -> Lazy:
    """Return the array whose bytes lie at `offset`.

    It is read, not mapped, because mapped pages count towards a job's memory limit.
    """
    row_size = math.prod(shape[1:]) * np.dtype(dtype).itemsize

    def read(start: int, stop: int) -> NDArray[Any]:
        rows = np.empty((stop - start, *shape[1:]), dtype)
        file.seek(offset + start * row_size)
        if file.readinto(rows.reshape(-1).view(np.uint8)) != rows.nbytes:  # type: ignore[attr-defined]
            raise EOFError("its data end early")
        return rows

    return Lazy(shape, read)


def check_size(what: str, claimed: int, held: int) -> None:
    """Refuse a header that claims more bytes than there are, before any memory is taken."""
    if not 0 <= claimed <= held:
        raise FauveError(
            f"{what} claims {claimed:,} bytes but the file holds {max(held, 0):,}, so it is cut "
            "short or damaged; fetch or write it again"
        )


def padded(values: NDArray[Any], starts: NDArray[Any], lengths: NDArray[Any]) -> Lazy:
    """Return runs of unequal length as rows, filled out with NaN or, in integers, with zero."""
    steps = np.arange(lengths.max(initial=1))
    filling = np.nan if values.dtype.kind == "f" else values.dtype.type(0)
    values = values if len(values) else np.zeros(1, values.dtype)

    def read(start: int, stop: int) -> NDArray[Any]:
        rows = values.take(starts[start:stop, None] + steps, mode="clip")
        rows[steps >= lengths[start:stop, None]] = filling
        return rows

    return Lazy((len(starts), len(steps)), read)
