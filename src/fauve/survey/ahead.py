"""Overlap the making of items with their use."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")

_END: Any = object()


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, while another thread fetches the next one."""
    remaining = iter(items)
    with ThreadPoolExecutor(1, thread_name_prefix="fauve-ahead") as thread:
        coming = thread.submit(next, remaining, _END)
        while (item := coming.result()) is not _END:
            coming = thread.submit(next, remaining, _END)
            yield item
