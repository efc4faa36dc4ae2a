"""Tasks on a Dask cluster. Nothing else in psloc imports Dask, and a client only connects: it never listens."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from psloc.errors import SetupError, require_extra
from psloc.runner.chunks import Result, in_order
from psloc.version import __version__

# A scheduler's address, or a `dask.distributed.Client`.
Scheduler = str | Any

CONNECT_S = 15
# Tasks that wait in the scheduler: enough for an adaptive cluster to grow, and few enough to keep the client small.
LEAST_QUEUED, QUEUED_PER_THREAD = 64, 4


def _on_worker(version: str, function: Callable[[Any], Result], item: Any) -> Result:
    if version != __version__:
        raise SetupError(f"a worker has psloc {__version__}, and the client {version}: install the same on all")
    return function(item)


def on_cluster(function: Callable[[Any], Result], items: Iterable[Any], scheduler: Scheduler) -> Iterator[Result]:
    """`function` of each item, in order. Dask gives the task of a worker that dies to another."""
    require_extra("cluster", "distributed")
    import distributed
    from distributed.comm import CommClosedError

    with ExitStack() as stack:
        client = scheduler
        if not isinstance(client, distributed.Client):
            try:
                client = stack.enter_context(distributed.Client(scheduler, timeout=CONNECT_S, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise SetupError(f"no Dask scheduler answers at {scheduler} ({str(error)[:200]})") from None
        try:
            if not (threads := sum(client.nthreads().values())):
                logging.getLogger("psloc").warning("The scheduler has no workers yet. Waiting for one.")
            yield from in_order(
                lambda item: client.submit(_on_worker, __version__, function, item, pure=False),
                items,
                max(LEAST_QUEUED, QUEUED_PER_THREAD * threads),
            )
        except distributed.KilledWorker:
            raise SetupError("one part killed several workers in a row: do they have enough memory?") from None
        except (distributed.client.FutureCancelledError, distributed.client.ClosedClientError, CommClosedError):
            raise SetupError("the connection to the scheduler was lost. Finished parts are kept") from None
        except ModuleNotFoundError as error:
            raise SetupError(f"a worker lacks {error.name}: give it the same environment as the client") from None
