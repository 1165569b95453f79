"""Run a survey's tasks in processes on this machine.

Each is started only when the one before has imported this module, so it imports next to nothing.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING

# Unlike the standard pool, loky neither forks a process that has threads nor reruns a script.
from loky import ProcessPoolExecutor

from fauve.errors import FauveError

if TYPE_CHECKING:
    from fauve.survey.job import Job, Order
    from fauve.survey.part import Part

_job: Job
"""In a worker, what its parent sent."""


@contextmanager
def in_processes(job: Job, count: int) -> Iterator[Callable[[Order], list[Part]]]:
    """Yield a function that has one of the processes carry out an order, and waits for it."""
    sent = pickle.dumps(job)
    pool = ProcessPoolExecutor(count, initializer=_start, initargs=(sent, os.getpid()))
    try:
        yield lambda order: pool.submit(_work, order).result()
    except BrokenExecutor:
        raise FauveError(
            "a worker was killed, perhaps for lack of memory; run again, with fewer --threads"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _start(sent: bytes, parent: int) -> None:
    global _job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and ends them all.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    gc.set_threshold(100_000)  # As in the command: collecting garbage slows the imports.
    _job = pickle.loads(sent)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _work(order: Order) -> list[Part]:
    return list(_job.parts(order))
