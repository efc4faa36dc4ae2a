"""Whether a Dask cluster can still do a job. Dask itself would wait for ever, and say nothing."""

import logging
import math
import os
import time
from collections.abc import Callable
from typing import Any

from psloc.core.errors import InputError, SetupError

WAIT_VARIABLE = "PSLOC_WAIT_MINUTES"
# With no worker: time enough for one to start or restart, and for a batch queue from which some have been requested.
WAIT_MINUTES, QUEUE_MINUTES = 1.0, 30.0
# A scheduler that takes longer than this over a simple question counts as lost.
ANSWER_S = 30.0
# How often the user hears that there is no worker, and that the workers have finished nothing.
NO_WORKER_EVERY_S, NO_RESULT_EVERY_S = 10.0, 60.0
KEPT = "Any finished parts are kept"

Versions = dict[str, str]


def _stated_minutes() -> float | None:
    if not (text := os.environ.get(WAIT_VARIABLE, "").strip()):
        return None
    try:
        minutes = float(text)
    except ValueError:
        minutes = math.nan
    if not minutes >= 0:
        raise InputError(f"{WAIT_VARIABLE} must be a number of minutes, or inf, and not {text!r}")
    return minutes


def _require_same(who: str, packages: Versions) -> None:
    """Dask's messages change between its releases, and pickled code between Python's."""
    from distributed.versions import get_versions

    own = get_versions()["packages"]
    # Of Python's version, only the first two numbers count.
    for key, name, numbers in (("python", "Python", 2), ("distributed", "Dask", None), ("dask", "Dask", None)):
        theirs, ours = (".".join(str(stated.get(key)).split(".")[:numbers]) for stated in (packages, own))
        if theirs != ours:
            raise SetupError(f"{who} has {name} {theirs}, and the client {ours}: install the same on all. {KEPT}")


class Watch:
    """Checks the scheduler at once, and each worker when it is first seen."""

    def __init__(self, client: Any) -> None:
        self.client, self.stated_minutes = client, _stated_minutes()
        self.checked: set[str] = set()
        self.empty_since: float | None = None
        self.last_result = self.last_said = time.monotonic()
        _require_same("the scheduler", self._ask(client.sync, client.scheduler.versions)["packages"])

    def note_result(self) -> None:
        self.last_result = self.last_said = time.monotonic()
        self.empty_since = None

    def look(self) -> int:
        """The number of the workers' threads. It says why nothing happens, and gives up once that is hopeless."""
        threads: dict[str, int] = self._ask(self.client.nthreads)
        if not threads:
            self._wait_for_a_worker()
            return 0
        self.empty_since = None
        if not self.checked.issuperset(threads):
            self._check_workers()
        waited = time.monotonic() - self.last_result
        self._say(NO_RESULT_EVERY_S, f"No result for {waited:.0f} s. Still waiting, with {len(threads)} worker(s).")
        return sum(threads.values())

    def _ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        try:
            if self.client.status == "running":
                return question(*arguments, callback_timeout=ANSWER_S)
        except TimeoutError:
            raise SetupError(f"the scheduler has not answered for {ANSWER_S:g} s. {KEPT}") from None
        except (OSError, RuntimeError):
            pass
        raise SetupError(f"the connection to the scheduler was lost. {KEPT}")

    def _check_workers(self) -> None:
        """By what they told the scheduler on joining, since a worker with another Dask may answer nothing."""

        def stated(dask_scheduler: Any) -> dict[str, Any]:
            return {address: worker.versions.get("packages", {}) for address, worker in dask_scheduler.workers.items()}

        for address, packages in self._ask(self.client.run_on_scheduler, stated).items():
            _require_same(f"the worker {address}", packages)
            self.checked.add(address)

    def _minutes_allowed(self) -> float:
        import distributed

        if self.stated_minutes is not None:
            return self.stated_minutes
        cluster = self.client.cluster
        is_queued = not isinstance(cluster, distributed.LocalCluster) and getattr(cluster, "plan", None)
        return QUEUE_MINUTES if is_queued else WAIT_MINUTES

    def _wait_for_a_worker(self) -> None:
        state = "has no workers left" if self.checked else "has no workers"
        is_news, allowed_s = self.empty_since is None, 60 * self._minutes_allowed()
        self.empty_since = self.empty_since or time.monotonic()
        left_s = self.empty_since + allowed_s - time.monotonic()
        if left_s <= 0:
            raise SetupError(
                f"the scheduler {state}, and none joined in {allowed_s:g} s. Start some, with the client's versions "
                f"of psloc and Dask, or set {WAIT_VARIABLE} to wait longer. {KEPT}"
            )
        limit = f" for {left_s:.0f} s more ({WAIT_VARIABLE} sets how long)" if math.isfinite(left_s) else ""
        self._say(0 if is_news else NO_WORKER_EVERY_S, f"The scheduler {state}. Waiting for one{limit}.")

    def _say(self, every_s: float, message: str) -> None:
        if time.monotonic() - self.last_said >= every_s:
            self.last_said = time.monotonic()
            logging.getLogger("psloc").warning(message)
