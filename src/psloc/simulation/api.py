"""`simulate` and `stream`: either engine, from a detector and a source to deposits or events."""

import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from psloc.detector.load import DetectorLike
from psloc.errors import InputError, require_extra
from psloc.io.arguments import checked
from psloc.io.conditions import Conditions
from psloc.io.dataset import Dataset, Generated, piece_rows
from psloc.io.folder import seed_for
from psloc.io.output import Chunks, PathLike
from psloc.io.provenance import Provenance, Step
from psloc.options import MAX_EVENTS, Decay, Device, Engine, choose, resolve_seed, whole_number
from psloc.runner.chunks import run, split
from psloc.runner.cluster import Scheduler
from psloc.runner.jobs import Table, Target
from psloc.simulation.decays import Decays
from psloc.simulation.experiment import Experiment
from psloc.sources.load import SourceLike

MAX_IN_MEMORY = 10**8
# A part of Geant4's has this many times fewer decays, so that it still takes seconds or minutes.
GEANT4_SLOWER = 64


class Simulator(Protocol):
    """Turns a range of event numbers into their deposits, on any number of threads at once."""

    chunk_events: int

    def __call__(self, events: range) -> pa.RecordBatch: ...


def start_engine(engine: Engine, experiment: Experiment, seed: int, device: Device = "cpu") -> Simulator:
    if engine == "geant4":
        from psloc.simulation.geant4.engine import Geant4Engine

        return Geant4Engine(experiment, seed)
    if device == "cuda":
        require_extra("cuda", "numba_cuda")
        from psloc.simulation.fast.gpu import GpuEngine

        return GpuEngine(experiment, seed)
    from psloc.simulation.fast.engine import FastEngine

    return FastEngine(experiment, seed)


def choose_device(device: str, engine: str) -> Device:
    chosen = choose("device", device, Device)
    if (chosen, engine) == ("cuda", "geant4"):
        raise InputError("only the fast engine runs on a GPU")
    return chosen


class _Launcher:
    """Starts an engine when it is first needed. The copies that one worker receives share theirs."""

    def __init__(self, *settings: Any) -> None:
        self.settings, self.token = settings, secrets.token_hex(8)
        self.lock, self.running = threading.Lock(), list[Simulator]()

    def __call__(self) -> Simulator:
        with self.lock:
            self.running = self.running or [start_engine(*self.settings)]
        return self.running[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.token,), {"settings": self.settings, "token": self.token}


@lru_cache(maxsize=2)
def _received(_: str) -> _Launcher:
    return _Launcher()


@dataclass(frozen=True)
class Stream(Generated):
    """Simulated decays that are made as they are read, and never stored. Every function that takes a table takes it."""

    provenance: Provenance
    launcher: _Launcher
    events: range
    threads: int | None
    then: Callable[[pa.RecordBatch], pa.RecordBatch] | None = None

    @property
    def rows(self) -> int:
        return len(self.events)

    @property
    def schema(self) -> pa.Schema:
        empty = Decays.empty(0, 0).batch(range(0), self.provenance.decay != "2gamma")
        return self.provenance.stamp((self.then(empty) if self.then else empty).schema)

    def chunks(self) -> Chunks:
        engine, then = self.launcher(), self.then
        made = engine if then is None else lambda events: then(engine(events))
        return run(made, split(self.events, engine.chunk_events), self.rows, self.threads, "Simulating")

    def pieces(self) -> Sequence[range]:
        slow = self.provenance.history[0].settings["engine"] == "geant4"
        size = piece_rows(self.rows * GEANT4_SLOWER) // GEANT4_SLOWER if slow else piece_rows(self.rows)
        return list(split(self.events, size))

    def piece(self, which: range) -> "Stream":
        return replace(self, events=which)


def _deposits(
    experiment: Experiment, events: float, engine: str, device: str, seed: int, first_event: int, threads: int | None
) -> Stream:
    engine = choose("engine", engine, Engine)
    device = choose_device(device, engine)
    count = whole_number("events", events, 1, MAX_EVENTS)
    first = whole_number("the first event", first_event, 0, 1000 * MAX_EVENTS)
    settings = {"engine": engine, "events": count, "first_event": first, "cpt": experiment.cpt}
    settings |= {} if device == "cpu" else {"device": device}
    # The origin of a phantom's table, which models store, depends on this setting.
    settings |= {"activity_bq": experiment.activity_bq} if experiment.solids else {}
    provenance = Provenance(
        level="deposits",
        detector=experiment.detector,
        source=experiment.source,
        decay=experiment.decay,
        history=(Step(command="simulate", seed=seed, settings=settings),),
        conditions=Conditions(activity_bq=experiment.activity_bq),
    )
    return Stream(provenance, _Launcher(engine, experiment, seed, device), range(first, first + count), threads)


def as_they_come(data: Dataset, _: int | None) -> Chunks:
    """The job of writing a stream down. Our own engines' chunks need no checking."""
    yield from data.raw_chunks()


@checked
def simulate(
    source: SourceLike,
    events: float,
    output: PathLike | None = None,
    *,
    detector: DetectorLike = "kapae",
    engine: Engine = "fast",
    decay: Decay = "physical",
    cpt: float = 0.0,
    position: Sequence[float] | None = None,
    seed: int | None = None,
    first_event: int = 0,
    device: Device = "cpu",
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    parts: bool = False,
    force: bool = False,
) -> pa.Table | Path:
    """Simulate decays of a point source or a phantom, and give every one a row of true deposits.

    Returns the table or, with `output`, streams it to that Parquet file and returns the path. An event depends only on
    the seed and its number, so runs that continue one another through `first_event` make one data set. With `parts` or
    a `scheduler` (a Dask client or address), `output` is a folder, which the same call completes if it was cut short.
    """
    experiment = Experiment.of(detector, source, position, decay, cpt)
    threads = threads if scheduler is None else 1
    made = _deposits(experiment, events, engine, device, seed_for(output, seed), first_event, threads)
    if output is None and made.rows > MAX_IN_MEMORY:
        raise InputError(f"over {MAX_IN_MEMORY:,} events do not belong in memory: give an output file")
    table = Table(as_they_come, made.provenance, "Simulating", "nothing was simulated")
    return Target(output, threads, scheduler, parts, force, [experiment.source, detector]).make(table, Dataset(made))


@checked
def stream(
    source: SourceLike,
    events: float,
    *,
    detector: DetectorLike = "kapae",
    engine: Engine = "fast",
    decay: Decay = "physical",
    cpt: float = 0.0,
    position: Sequence[float] | None = None,
    activity_bq: float | None = None,
    seed: int | None = None,
    first_event: int = 0,
    device: Device = "cpu",
    threads: int | None = 1,
) -> Stream:
    """The events that `simulate` and then `digitize` would give with this seed, made only as they are read.

    Give it to `locate`, `classify`, `lifetime`, `asymmetry` or `image` in place of a file, and nothing is stored on the
    way. On a cluster, each worker makes the events that it analyses. `threads` are the engine's own.
    """
    from psloc.readout.digitiser import Digitiser, digitised
    from psloc.readout.timeline import activity_for

    experiment, seed = Experiment.of(detector, source, position, decay, cpt), resolve_seed(seed)
    made = _deposits(experiment, events, engine, device, seed, first_event, threads)
    activity = activity_for(
        experiment.activity_bq if activity_bq is None else activity_bq, experiment.source, made.events.stop
    )
    provenance = digitised(made.provenance, seed, activity)
    return replace(made, provenance=provenance, then=Digitiser(experiment.detector, seed, activity=activity))
