"""Overlap the making of items with their use."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from typing import Any, TypeVar

Item = TypeVar("Item")

_END: Any = object()


def prefetched(items: Iterable[Item], threads: Executor | None = None) -> Iterator[Item]:
    """Yield the items, while one of `threads`, or else a new thread, fetches the next one."""
    if threads is None:
        with ThreadPoolExecutor(1, thread_name_prefix="fauve-prefetch") as thread:
            yield from prefetched(items, thread)
        return
    remaining = iter(items)
    coming = threads.submit(next, remaining, _END)
    try:
        while (item := coming.result()) is not _END:
            coming = threads.submit(next, remaining, _END)
            yield item
    finally:
        wait([coming])
