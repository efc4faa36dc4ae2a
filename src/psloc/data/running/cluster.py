"""Tasks on a Dask cluster. Nothing outside `running` imports Dask, and a client only connects: it never listens."""

import asyncio
import concurrent.futures
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from psloc.core.errors import InputError, SetupError, require_extra
from psloc.core.options import Scheduler
from psloc.data.running.chunks import Made, in_order
from psloc.data.running.watch import KEPT, Watch
from psloc.version import __version__

CONNECT_S = 15
# Tasks that wait in the scheduler: enough for an adaptive cluster to grow, and few enough to keep the client small.
LEAST_QUEUED, QUEUED_PER_THREAD = 64, 4
# How often the cluster is looked at while a result is awaited.
POLL_S = 1.0


def _entry_point() -> Callable[[str, bytes, bytes], Any]:
    """What a worker calls. As a nested function it travels as code, so a process with no psloc can unpickle it.

    Dask reports no task that it can't unpickle, and would leave the client waiting.
    """

    def run_part(version: str, function: bytes, item: bytes) -> Any:
        import pickle

        from distributed import get_worker

        try:
            import psloc

            if (own := getattr(psloc, "__version__", "of no version")) != version:
                raise ImportError(f"it has psloc {own}, and the client {version}")
            return pickle.loads(function)(pickle.loads(item))
        except ImportError as error:
            cause = f"it lacks {error.name}" if isinstance(error, ModuleNotFoundError) else error
            raise ImportError(f"the worker {get_worker().address} can't run the job, as {cause}") from None

    return run_part


class _Task:
    """A Dask future, whose result is awaited with an eye on the cluster."""

    def __init__(self, future: Any, watch: Watch) -> None:
        self.future, self.watch = future, watch

    def result(self) -> Any:
        # Fetching can stall as well as computing: Dask computes a result again if its worker dies first.
        fetching = asyncio.wait_for(self.future, timeout=None)
        fetched = asyncio.run_coroutine_threadsafe(fetching, self.future.client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([fetched], POLL_S).done:
                self.watch.look()
            self.watch.note_result()
            return fetched.result()
        except BaseException:
            fetched.cancel()
            self.cancel()
            raise

    def cancel(self) -> None:
        self.future.release()


@contextmanager
def _connected(scheduler: Scheduler) -> Iterator[Any]:
    import distributed
    from distributed.versions import VersionMismatchWarning

    if isinstance(scheduler, distributed.Client):
        if scheduler.asynchronous or scheduler.status != "running":
            raise InputError("the Dask client is closed or asynchronous: give an open, ordinary one, or an address")
        yield scheduler
        return
    try:
        # The versions that matter are judged by `Watch`.
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = distributed.Client(scheduler, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise SetupError(f"no Dask scheduler answers at {scheduler} ({str(error)[:200]})") from None
    try:
        yield client
    finally:
        with suppress(TimeoutError):
            client.close(timeout=CONNECT_S)


def on_cluster(function: Callable[[Any], Made], items: Iterable[Any], scheduler: Scheduler) -> Iterator[Made]:
    """`function` of each item, in order. Dask gives the task of a worker that dies to another."""
    require_extra("cluster", "distributed")
    import distributed
    from distributed.comm import CommClosedError
    from distributed.protocol.pickle import dumps

    lost = (concurrent.futures.CancelledError, distributed.client.ClosedClientError, CommClosedError)
    with _connected(scheduler) as client:
        watch, run_part, pickled = Watch(client), _entry_point(), dumps(function)

        def submit(item: Any) -> _Task:
            return _Task(client.submit(run_part, __version__, pickled, dumps(item), pure=False), watch)

        try:
            yield from in_order(submit, items, max(LEAST_QUEUED, QUEUED_PER_THREAD * watch.look()))
        except distributed.KilledWorker:
            raise SetupError(f"one part killed several workers in a row: do they have enough memory? {KEPT}") from None
        except lost:
            raise SetupError(f"the connection to the scheduler was lost. {KEPT}") from None
        except ImportError as error:
            raise SetupError(f"{error}: give it the same environment as the client. {KEPT}") from None
