"""`simulate`: either engine, from a detector and a source to a table of deposits."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from psloc.detector.load import DetectorLike
from psloc.errors import InputError
from psloc.io.output import PathLike, check_output, deliver
from psloc.io.provenance import Provenance, Step
from psloc.options import MAX_EVENTS, Decay, Engine, choose, resolve_seed, whole_number
from psloc.runner.chunks import run, split, thread_count
from psloc.simulation.experiment import Experiment
from psloc.sources.point import PointSource

MAX_IN_MEMORY = 10**8


class Simulator(Protocol):
    """Turns a range of event numbers into their deposits, on any number of threads at once."""

    chunk_events: int

    def __call__(self, events: range) -> pa.RecordBatch: ...

    def close(self) -> None: ...


def start_engine(engine: Engine, experiment: Experiment, seed: int) -> Simulator:
    if engine == "geant4":
        from psloc.simulation.geant4.engine import Geant4Engine

        return Geant4Engine(experiment, seed)
    from psloc.simulation.fast.engine import FastEngine

    return FastEngine(experiment, seed)


def simulate(
    source: str | PointSource,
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
    threads: int | None = None,
    force: bool = False,
) -> pa.Table | Path:
    """Simulate decays, and give every one a row of true deposits.

    Returns the table or, with `output`, streams it to that Parquet file and returns the path. An event depends only on
    the seed and its number, so runs that continue one another through `first_event` make one data set.
    """
    experiment = Experiment.of(detector, source, position, decay, cpt)
    engine = choose("engine", engine, Engine)
    count = whole_number("events", events, 1, MAX_EVENTS)
    first = whole_number("the first event", first_event, 0, 1000 * MAX_EVENTS)
    if output is None and count > MAX_IN_MEMORY:
        raise InputError(f"over {MAX_IN_MEMORY:,} events do not belong in memory: give an output file")
    seed, threads = resolve_seed(seed), thread_count(threads)
    check_output(output, force)

    settings = {"engine": engine, "events": count, "first_event": first, "cpt": experiment.cpt}
    provenance = Provenance(
        level="deposits",
        detector=experiment.detector,
        source=experiment.source,
        decay=experiment.decay,
        history=(Step(command="simulate", seed=seed, settings=settings),),
    )
    with closing(start_engine(engine, experiment, seed)) as simulator:
        chunks = split(range(first, first + count), simulator.chunk_events)
        return deliver(run(simulator, chunks, count, threads, "Simulating"), provenance, output, force)
