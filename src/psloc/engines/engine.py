"""Either engine, on either device, as a function from decays' numbers to their deposits."""

import secrets
import threading
from functools import lru_cache
from typing import Any, Protocol

import pyarrow as pa

from psloc.core.errors import InputError, require_extra
from psloc.core.options import Device, EngineName, choose
from psloc.engines.decays import Decays
from psloc.engines.experiment import Experiment


class Simulator(Protocol):
    """Turns a range of decays' numbers into a chunk, on any number of threads at once."""

    @property
    def chunk_events(self) -> int: ...

    def __call__(self, decays: range, /) -> pa.RecordBatch: ...


class Engine:
    """It starts when it is first needed, so it can be sent to a worker. The copies that one worker gets share a start.

    `with_firsts` adds the columns of `decays.FIRSTS`, which only the fast engine on a CPU knows.
    """

    def __init__(
        self, experiment: Experiment, seed: int, name: str = "fast", device: str = "cpu", with_firsts: bool = False
    ) -> None:
        self.experiment, self.seed, self.with_firsts = experiment, seed, with_firsts
        self.name, self.device = choose("engine", name, EngineName), choose("device", device, Device)
        if self.name == "geant4" and self.device == "cuda":
            raise InputError("only the fast engine runs on a GPU")
        self._start = _Start(secrets.token_hex(8))

    def started(self) -> Simulator:
        with self._start.lock:
            self._start.simulator = self._start.simulator or self._simulator()
            return self._start.simulator

    def _simulator(self) -> Simulator:
        if self.name == "geant4":
            from psloc.engines.geant4.engine import Geant4Engine

            return Geant4Engine(self.experiment, self.seed)
        if self.device == "cuda":
            require_extra("cuda", "numba_cuda")
            from psloc.engines.fast.gpu import GpuEngine

            return GpuEngine(self.experiment, self.seed)
        from psloc.engines.fast.engine import FastEngine

        return FastEngine(self.experiment, self.seed, self.with_firsts)

    @property
    def chunk_events(self) -> int:
        return self.started().chunk_events

    def __call__(self, decays: range) -> pa.RecordBatch:
        if not decays:
            return Decays.empty(0, 0).batch(decays, self.experiment)
        return self.started()(decays)


class _Start:
    """The running engine, once there is one. Only its token travels."""

    def __init__(self, token: str) -> None:
        self.token, self.lock = token, threading.Lock()
        self.simulator: Simulator | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.token,)


@lru_cache(maxsize=2)
def _received(token: str) -> _Start:
    return _Start(token)
