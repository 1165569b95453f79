"""Run blocks of fits on a pool of threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from typing import Any, TypeVar

from fauve.checks import check_count

Block = TypeVar("Block")
Outcome = TypeVar("Outcome")


def count_threads(threads: int | None) -> int:
    """Return `threads`, or by default the number of CPUs that this process is allowed."""
    if threads is None:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    return check_count("threads", threads, 1)


def split(n_rows: int, largest: int, threads: int) -> list[slice]:
    """Cut rows into even blocks of at most `largest`, so that every thread has the same work."""
    rounds = -(-n_rows // (largest * threads))
    n_blocks = min(rounds * threads, n_rows)
    return [slice(n_rows * i // n_blocks, n_rows * (i + 1) // n_blocks) for i in range(n_blocks)]


def map_blocks(
    work: Callable[[Block], Outcome], blocks: Sequence[Block], threads: int
) -> Iterator[Outcome]:
    """Yield work(block) for each block, in order."""
    if threads == 1 or len(blocks) <= 1:
        yield from map(work, blocks)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="fauve")
    try:
        yield from pool.map(work, blocks)
    finally:
        pool.shutdown(cancel_futures=True)


class _BlasLimit:
    """The whole process's limit, set by the first to need it and lifted by the last."""

    def __init__(self) -> None:
        self.lock, self.users, self.limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.limit.close()


_BLAS_LIMIT = _BlasLimit()


def one_blas_thread() -> AbstractContextManager[None]:
    """Hold BLAS to one thread, so that it neither competes with ours nor rounds differently.

    Take it before starting threads. threadpoolctl obeys only the first living thread that asked it,
    so a limit that a worker takes may be ignored, or never lifted.
    """
    return _BLAS_LIMIT


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
