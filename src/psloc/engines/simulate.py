"""`simulate`: either engine, from a detector and a source to deposits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack, overload

import pyarrow as pa

from psloc.core.errors import InputError
from psloc.core.options import MAX_EVENTS, Decay, Device, EngineName, Scheduler, Simulated, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Dataset, Generated, piece_rows
from psloc.data.folder import seed_for
from psloc.data.output import Chunks, PathLike
from psloc.data.provenance import Conditions, Provenance, Step
from psloc.data.running.chunks import run, split
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import TableJob, Target
from psloc.engines.engine import Engine, Simulator
from psloc.engines.experiment import Experiment
from psloc.setup.load_detector import DetectorLike
from psloc.setup.source import SourceLike

MAX_IN_MEMORY = 10**8
# A part of Geant4's has this many times fewer decays, so that it still takes seconds or minutes.
GEANT4_SLOWER = 64


@dataclass(frozen=True)
class Stream(Generated):
    """Simulated decays that are made as they are read, and never stored. Every function that takes a table takes it."""

    provenance: Provenance
    simulator: Simulator
    events: range
    threads: int | None

    @property
    def rows(self) -> int:
        return len(self.events)

    @property
    def schema(self) -> pa.Schema:
        return self.provenance.stamp(self.simulator(range(0)).schema)

    def chunks(self) -> Chunks:
        decays = split(self.events, self.simulator.chunk_events)
        return run(self.simulator, decays, self.rows, self.threads, "Simulating")

    def pieces(self) -> Sequence[range]:
        slow = self.provenance.history[0].settings["engine"] == "geant4"
        size = piece_rows(self.rows * GEANT4_SLOWER) // GEANT4_SLOWER if slow else piece_rows(self.rows)
        return list(split(self.events, size))

    def piece(self, which: range) -> "Stream":
        return replace(self, events=which)

    def stored(self, target: Target) -> pa.Table | Path:
        table = TableJob(_as_they_come, self.provenance, "Simulating", "none of the decays triggers")
        return target.make(table, Dataset(self))


def _as_they_come(data: Dataset, _: int | None) -> Chunks:
    """Our own engines' chunks need no checking."""
    yield from data.raw_chunks()


def deposits(engine: Engine, events: float, first_event: int, threads: int | None) -> Stream:
    experiment = engine.experiment
    count = whole_number("events", events, 1, MAX_EVENTS)
    first = whole_number("the first event", first_event, 0, 1000 * MAX_EVENTS)
    settings = {"engine": engine.name, "events": count, "first_event": first, "cpt": experiment.cpt}
    if engine.device != "cpu":
        settings["device"] = engine.device
    # The origin of a phantom's table, which models store, depends on this setting.
    if experiment.solids:
        settings["activity_bq"] = experiment.activity_bq
    provenance = Provenance(
        level="deposits",
        detector=experiment.detector,
        source=experiment.source,
        decay=experiment.decay,
        history=(Step(command="simulate", seed=engine.seed, settings=settings),),
        conditions=Conditions(activity_bq=experiment.activity_bq),
    )
    return Stream(provenance, engine, range(first, first + count), threads)


class _Options(Simulated, total=False):
    detector: DetectorLike
    first_event: int


@overload
def simulate(source: SourceLike, events: float, output: None = None, **options: Unpack[_Options]) -> pa.Table: ...
@overload
def simulate(source: SourceLike, events: float, output: PathLike, **options: Unpack[_Options]) -> Path: ...
@checked
def simulate(
    source: SourceLike,
    events: float,
    output: PathLike | None = None,
    *,
    detector: DetectorLike = "kapae",
    engine: EngineName = "fast",
    decay: Decay = "physical",
    cpt: float = 0.0,
    position: Collection[float] | None = None,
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
    execution = Execution(threads, scheduler, parts, force)
    made = deposits(
        Engine(experiment, seed_for(output, seed), engine, device), events, first_event, execution.task_threads
    )
    if output is None and made.rows > MAX_IN_MEMORY:
        raise InputError(f"over {MAX_IN_MEMORY:,} events do not belong in memory: give an output file")
    return made.stored(Target(output, execution, [experiment.source, detector]))
