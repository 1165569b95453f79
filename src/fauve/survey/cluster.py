"""Run a survey's tasks on a Dask cluster. Workers read the inputs, and send back only rows."""

import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any

from fauve.errors import FauveError
from fauve.survey.job import Job, Order
from fauve.survey.part import Part
from fauve.version import __version__

try:
    import distributed
except ImportError:
    raise FauveError("a cluster needs Dask; pip install 'dask[distributed]'") from None

CONNECTION_SECONDS = 10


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
def on_cluster(job: Job, client: Any) -> Iterator[tuple[Callable[[Order], Any], Callable[[], int]]]:
    """Yield a function that submits an order, and one that counts the workers' threads.

    `client` is a `distributed.Client`, which is left open, or the address of a scheduler.
    """
    name = f"fauve-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        if isinstance(client, str):
            client = stack.enter_context(_connect(client))
        executor = client.get_executor(pure=False)
        stack.callback(_withdraw, client, executor, name)

        @lru_cache(maxsize=1)
        def size_at(second: int) -> int:
            return sum(client.nthreads().values())

        try:
            client.register_plugin(_Delivery(job.with_threads(1)), name)
            yield (
                lambda order: executor.submit(_work, name, order),
                lambda: size_at(int(time.monotonic())),
            )
        except ModuleNotFoundError as error:
            raise FauveError(f"a worker lacks {error.name}; install fauve on all of them") from None
        except distributed.KilledWorker:
            raise FauveError(
                "one task ended several workers, perhaps for lack of memory; give them more, "
                "and run again"
            ) from None
        except (CancelledError, OSError, distributed.client.ClosedClientError):
            raise FauveError("the scheduler was lost; start it, and run again to resume") from None


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise FauveError(
            f"no Dask scheduler answers at {address}; start one with `dask scheduler`, and give "
            "the address that it prints"
        ) from None


def _withdraw(client: Any, executor: Any, name: str) -> None:
    """Leave the cluster as it was found, unless it has gone."""
    if client.status == "running":
        with suppress(OSError, ValueError):
            executor.shutdown(wait=False)
            client.unregister_worker_plugin(name)
