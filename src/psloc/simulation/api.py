"""`simulate`: either engine, from a detector and a source to a table of deposits."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from psloc.detector.description import Detector
from psloc.detector.load import DetectorLike, load_detector
from psloc.errors import InputError
from psloc.io.output import PathLike, check_output, deliver
from psloc.io.provenance import Provenance, Step
from psloc.options import MAX_EVENTS, Decay, Engine, choose, resolve_seed, whole_number
from psloc.runner.chunks import run, split, thread_count
from psloc.sources.point import PointSource, place_source


MAX_IN_MEMORY = 10**8


class Simulator(Protocol):
    """Turns a range of event numbers into their deposits, on any number of threads at once."""

    chunk_events: int

    def __call__(self, events: range) -> pa.RecordBatch: ...

    def close(self) -> None: ...


def start_engine(engine: Engine, detector: Detector, source: PointSource, decay: Decay, seed: int) -> Simulator:
    if engine == "geant4":
        from psloc.simulation.geant4.engine import Geant4Engine

        return Geant4Engine(detector, source, decay, seed)
    from psloc.simulation.fast.engine import FastEngine

    return FastEngine(detector, source, decay, seed)


def simulate(
    source: str | PointSource,
    events: float,
    output: PathLike | None = None,
    *,
    detector: DetectorLike = "kapae",
    engine: Engine = "fast",
    decay: Decay = "2gamma",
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
    described = load_detector(detector)
    point = place_source(source, position, described.crystals.half_size_mm)
    engine, decay = choose("engine", engine, Engine), choose("decay mode", decay, Decay)
    count = whole_number("events", events, 1, MAX_EVENTS)
    first = whole_number("the first event", first_event, 0, 1000 * MAX_EVENTS)
    if output is None and count > MAX_IN_MEMORY:
        raise InputError(f"over {MAX_IN_MEMORY:,} events do not belong in memory: give an output file")
    seed, threads = resolve_seed(seed), thread_count(threads)
    check_output(output, force)

    step = Step(command="simulate", seed=seed, settings={"engine": engine, "events": count, "first_event": first})
    provenance = Provenance(level="deposits", detector=described, source=point, decay=decay, history=(step,))
    with closing(start_engine(engine, described, point, decay, seed)) as simulator:
        chunks = split(range(first, first + count), simulator.chunk_events)
        return deliver(run(simulator, chunks, count, threads, "Simulating"), provenance, output, force)
