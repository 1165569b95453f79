"""Give out tasks to threads, processes or a cluster, and collect their parts as they finish."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from fauve.survey.job import Job, Order
from fauve.survey.part import Part
from fauve.survey.plan import Task, is_small

if TYPE_CHECKING:
    from distributed import Client

Cluster: TypeAlias = "Client | str"
"""A Dask client, which is left open, or the address of a scheduler."""

Events = SimpleQueue[Part | int | Future[list[Part]]]
"""Parts, counts of rows newly fitted, and futures that have finished."""

# Opening a file is Python's work, which threads cannot share. A process of its own costs as much
# to start as about this many files.
FILES_PER_PROCESS = 1500

# Threads that read files of fewer bytes than this only get in each other's way, so one reads them.
_SMALL_FILE = 200_000

_PARTS_WAITING = 4
_POLL_SECONDS = 1.0
"""Seconds between looks at things that send no signal, such as the size of a cluster."""


class Workers(NamedTuple):
    """Workers that are ready for orders.

    Attributes:
        submit: starts an order. Its future gives the parts that were not already sent as events.
        size: how many orders can run at once, just now.
        taken: called when a part has been dealt with.
        result: gives the parts of an order's finished future, or None if it is to be tried again.
    """

    submit: Callable[[Order], Future[list[Part]]]
    size: Callable[[], int]
    taken: Callable[[], None] = lambda: None
    result: Callable[[Order, Future[list[Part]]], list[Part] | None] = lambda _, done: done.result()


@contextmanager
def working(
    job: Job, tasks: Sequence[Task], orders: Iterator[Order], client: Cluster | None
) -> Iterator[Iterator[Part | int]]:
    """Yield a stream of parts and of counts of fitted rows. The workers stop when it is left."""
    events: Events = SimpleQueue()
    if not tasks or (client is None and is_small(tasks)):
        yield _counted(part for order in orders for part in job.parts(order))
        return
    if client is None:
        started = _local_workers(job, tasks, events)
    else:
        from fauve.survey.cluster import on_cluster

        started = on_cluster(job, client)
    with started as workers:
        yield _collect(workers, events, orders)


def _counted(parts: Iterable[Part]) -> Iterator[Part | int]:
    return (event for part in parts for event in (len(part), part))


def _collect(workers: Workers, events: Events, orders: Iterator[Order]) -> Iterator[Part | int]:
    """Keep every worker supplied, but have few orders out at once, to bound memory."""
    running: dict[Future[list[Part]], Order] = {}

    def submit(order: Order) -> None:
        running[future := workers.submit(order)] = order
        future.add_done_callback(events.put)

    while True:
        while len(running) <= 2 * workers.size() and (order := next(orders, None)):
            submit(order)
        if not running:
            return
        with suppress(Empty):
            event = events.get(timeout=_POLL_SECONDS)
            if not isinstance(event, Future):
                yield event
                if isinstance(event, Part):
                    workers.taken()
            elif (parts := workers.result(order := running.pop(event), event)) is None:
                submit(order)
            else:
                yield from _counted(parts)


def _local_workers(
    job: Job, tasks: Sequence[Task], events: Events
) -> AbstractContextManager[Workers]:
    """Return threads, or processes where the files are many."""
    n_files = len({path for task in tasks for path in task.paths})
    n_processes = min(job.fitter.threads, n_files // FILES_PER_PROCESS)
    if n_processes > 1:
        return _processes(job.with_threads(job.fitter.threads // n_processes), n_processes)
    total = sum(task.size for task in tasks)
    n_at_once = 1 if total < _SMALL_FILE * n_files else job.fitter.threads
    return _threads(job, n_at_once, total, events)


@contextmanager
def _threads(job: Job, n_at_once: int, total: int, events: Events) -> Iterator[Workers]:
    n_threads, stopping = job.fitter.threads, threading.Event()
    room = threading.Semaphore(_PARTS_WAITING)
    with_threads = cache(job.with_threads)

    def count_rows(n_rows: int) -> None:
        if stopping.is_set():
            raise CancelledError
        events.put(n_rows)

    def work(order: Order) -> list[Part]:
        # A task that is much of the whole run takes as much of the threads.
        threads = max(n_threads // n_at_once, -(-n_threads * order.task.size // total))
        for part in with_threads(threads).parts(order, count_rows, readers):
            room.acquire()
            events.put(part)
        return []

    pool = ThreadPoolExecutor(n_at_once, thread_name_prefix="fauve-task")
    # The allocator keeps a heap for each thread, so a new reader for each task would cost memory.
    readers = ThreadPoolExecutor(n_at_once, thread_name_prefix="fauve-read")
    try:
        yield Workers(lambda order: pool.submit(work, order), lambda: n_at_once, room.release)
    finally:
        stopping.set()
        room.release(2 * n_threads)
        pool.shutdown(cancel_futures=True)
        readers.shutdown()


@contextmanager
def _processes(job: Job, count: int) -> Iterator[Workers]:
    """This process is one of the `count`: it starts at once, and needs the grid later anyway."""
    from fauve.survey.processes import in_processes

    stopping = threading.Event()
    free: SimpleQueue[Callable[[Order], list[Part]]] = SimpleQueue()

    def check(n_rows: int) -> None:
        if stopping.is_set():
            raise CancelledError

    def work(order: Order) -> list[Part]:
        worker = free.get()
        try:
            return worker(order)
        finally:
            free.put(worker)

    # Each of the others has a second order waiting, so that it never waits for this one.
    pool = ThreadPoolExecutor(2 * count - 1, thread_name_prefix="fauve-task")
    with pool, in_processes(job, count - 1) as elsewhere:
        for worker in [lambda o: list(job.parts(o, check))] + [elsewhere] * (2 * count - 2):
            free.put(worker)
        try:
            yield Workers(lambda order: pool.submit(work, order), lambda: count)
        finally:
            stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)
