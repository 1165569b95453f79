"""Run a survey's tasks on a Dask cluster. Workers read the inputs, and send back only rows."""

import time
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any

from fauve.errors import FauveError
from fauve.survey.job import Job, Order
from fauve.survey.part import Part
from fauve.survey.workers import Cluster, Workers
from fauve.version import __version__
from fauve.wording import first_few

try:
    import distributed
except ImportError:
    raise FauveError("a cluster needs Dask; pip install 'dask[distributed]'") from None

CONNECTION_SECONDS = 10

MOST_ATTEMPTS = 5
"""Dask gives a task up when four workers have died under it. Where a queue ends its jobs together
that is no fault of the task, so it is submitted this many times."""

_LOST = (CancelledError, distributed.comm.CommClosedError)


class _Delivery(distributed.WorkerPlugin):
    """Brings the job once to each worker, including those that join late or start again."""

    def __init__(self, job: Job) -> None:
        self.job, self.version = job, __version__


def _work(name: str, order: Order) -> list[Part]:
    delivery: Any = distributed.get_worker().plugins[name]
    if delivery.version != __version__:
        raise FauveError(f"a worker has fauve {__version__}; install {delivery.version} on all")
    return list(delivery.job.parts(order))


@contextmanager
def on_cluster(job: Job, client: Cluster) -> Iterator[Workers]:
    """Bring a job to a cluster's workers, and take it away again at the end."""
    name, attempts = f"fauve-{uuid.uuid4().hex}", Counter[int]()
    with ExitStack() as stack:
        dask = stack.enter_context(_connect(client)) if isinstance(client, str) else client
        executor = dask.get_executor(pure=False)
        stack.callback(_withdraw, dask, executor, name)

        def submit(order: Order) -> Future[list[Part]]:
            attempts[order.task.number] += 1
            with _explained(dask, OSError):
                return executor.submit(_work, name, order)

        @lru_cache(maxsize=1)
        def size_at(second: int) -> int:
            with _explained(dask, OSError):
                return sum(dask.nthreads().values())

        def result(order: Order, done: Future[list[Part]]) -> list[Part] | None:
            with _explained(dask), suppress(distributed.KilledWorker):
                return done.result()
            if attempts[order.task.number] < MOST_ATTEMPTS:
                return None
            raise FauveError(
                f"every worker that was given {first_few(order.task.paths, 3)} died, perhaps for "
                "lack of memory; give them more, and run again to resume"
            )

        with _explained(dask, OSError):
            dask.register_plugin(_Delivery(job.with_threads(1)), name)
        yield Workers(submit, lambda: size_at(int(time.monotonic())), result=result)


@contextmanager
def _explained(client: distributed.Client, *also_lost: type[Exception]) -> Iterator[None]:
    """Say why a call to Dask failed. Only such calls go inside, so that it gets no false blame."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FauveError(f"a worker lacks {error.name}; install fauve on all of them") from None
    except Exception as error:
        # A client that has closed raises what its version of Dask chooses.
        if client.status == "running" and not isinstance(error, _LOST + also_lost):
            raise
        raise FauveError("the scheduler was lost; start it, and run again to resume") from None


def _connect(address: str) -> distributed.Client:
    try:
        return distributed.Client(address, timeout=CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise FauveError(
            f"no Dask scheduler answers at {address}; start one with `dask scheduler`, and give "
            "the address that it prints"
        ) from None


def _withdraw(client: distributed.Client, executor: Executor, name: str) -> None:
    """Leave the cluster as it was found, unless it has gone."""
    if client.status == "running":
        with suppress(OSError, ValueError):
            executor.shutdown(wait=False)
            client.unregister_worker_plugin(name)
