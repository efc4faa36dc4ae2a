"""The readout: python -m benchmarks.readout [timing|cost|merge]."""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import psloc
from benchmarks.measure import run_parts
from psloc.core.columns import Hits, numbers, of_source, with_columns
from psloc.data.running.chunks import split
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.readout.digitiser import Digitiser
from psloc.readout.timeline import Activity

BALL = {"regions": [{"shape": "sphere", "diameter_mm": 20, "activity_bq": 1}]}


def timing(_: Path) -> None:
    """The FWHM of a pair's time difference, from its quartiles, for a point at the centre."""
    point = {"regions": [BALL["regions"][0] | {"activity_bq": 0}, {"shape": "point", "activity_bq": 1}]}
    for name in ("inveon", "vereos", "discovery-mi", "quadra"):
        events = pa.concat_batches(psloc.stream(point, 4e5, detector=name, activity_bq=0, seed=1).chunks())
        pairs = numbers(events["time_ns"].filter(np.diff(Hits.of(events).offsets) == 2).flatten()).reshape(-1, 2)
        print(f"{name}: {2355 / 1.349 * np.ptp(np.percentile(np.diff(pairs), [25, 75])):.0f} ps")


def cost(_: Path) -> None:
    """CPU seconds for a million decays on one thread. The pool is made before."""
    for name in ("inveon", "quadra"):
        deposits = psloc.simulate(BALL, 5e5, detector=name, seed=1, threads=1)
        psloc.digitize(deposits.slice(0, 4096), activity_bq=1e6, seed=1, threads=1)
        for bq, intrinsic in ((0, False), (4e4, False), (4e4, True), (1e6, True), (3e8, True)):
            start = time.process_time()
            events = psloc.digitize(deposits, activity_bq=bq, intrinsic=intrinsic, seed=1, threads=1)
            seconds = 2 * (time.process_time() - start)
            print(f"{name}, {bq:g} Bq, {intrinsic=}: {seconds:.2f} s, {2 * len(events):,} events")


def _counts(events: pa.RecordBatch, is_source: np.ndarray) -> np.ndarray:
    overlap = numbers(events["true_overlap"])
    return np.array([(is_source & ~overlap).sum(), (is_source & overlap).sum(), (~is_source).sum()])


def merge(_: Path) -> None:
    """Events of the source alone, overlapped, and of lutetium: from the pool, and with every decay simulated."""
    for name, bq, seconds in (("inveon", 1e5, 12), ("quadra", 1e6, 0.5)):
        source, own = Engine(Experiment.of(name, BALL), 1), Engine(Experiment.of(name, "intrinsic"), 2)
        detector, both_bq, random = (
            own.experiment.detector,
            bq + (own.experiment.activity_bq or 0),
            np.random.default_rng(0),
        )
        digitise = Digitiser(detector, 3, activity=Activity(both_bq), source=own.experiment.source)
        done, merged, start = 0, np.zeros(3, int), time.process_time()
        for chunk in split(range(int(both_bq * seconds)), 1 << 17):
            count = random.binomial(len(chunk), bq / both_bq)
            both, order = [source(range(done, done + count)), own(chunk[count:])], random.permutation(len(chunk))
            marks = {"event": np.arange(chunk.start, chunk.stop), "is_source": order < count}
            events = digitise(with_columns(pa.concat_batches(both).take(order), marks))
            done, merged = done + count, merged + _counts(events, numbers(events["is_source"]))
        print(f"{name}, {done:,} decays at {bq:g} Bq: merged {merged} in {time.process_time() - start:.1f} s")
        deposits = source(range(done))
        for label, described in (("pool", detector), ("off", detector.with_readout(intrinsic=False))):
            events = Digitiser(described, 4, activity=Activity(bq))(deposits)
            print(f"  {label} {_counts(events, of_source(events))}")


if __name__ == "__main__":
    run_parts(timing, cost, merge)
