"""An engine joined to a digitiser: from decays' numbers to the events that they trigger."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from psloc.data.running.chunks import Made, run, split
from psloc.engines.engine import Engine
from psloc.readout.digitiser import Digitiser
from psloc.readout.timeline import Activity
from psloc.setup.detector import Detector

# For work on each chunk of events: small enough that a short simulation still keeps several threads busy.
ANALYSED_DECAYS = 1 << 16


class Acquisition:
    """The readout has the engine's detector and seed, unless it is given others.

    With an `activity`, the decays are laid out in time, and events are built in `window_ns`.
    """

    def __init__(
        self,
        engine: Engine,
        detector: Detector | None = None,
        seed: int | None = None,
        activity: Activity | None = None,
        window_ns: float | None = None,
    ) -> None:
        self.engine, self.detector = engine, detector or engine.experiment.detector
        seed = engine.seed if seed is None else seed
        self.digitise = Digitiser(self.detector, seed, activity=activity, window_ns=window_ns)

    @property
    def chunk_events(self) -> int:
        return self.engine.chunk_events

    def __call__(self, decays: range) -> pa.RecordBatch:
        return self.digitise(self.engine(decays))

    def each(
        self, function: Callable[[pa.RecordBatch], Made], decays: range, threads: int | None, label: str
    ) -> Iterator[Made]:
        """`function` of each chunk of events, which runs on the thread that simulated it."""
        chunks = split(decays, ANALYSED_DECAYS)
        return run(lambda chunk: function(self(chunk)), chunks, len(decays), threads, label)

    def each_with_deposits(
        self, function: Callable[[pa.RecordBatch, pa.RecordBatch], Made], decays: range, threads: int | None, label: str
    ) -> Iterator[Made]:
        """As `each`, for a `function` of the deposits and the events, in chunks of the engine's own size."""

        def made(chunk: range) -> Made:
            deposits = self.engine(chunk)
            return function(deposits, self.digitise(deposits))

        return run(made, split(decays, self.chunk_events), len(decays), threads, label)
