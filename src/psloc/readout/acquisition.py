"""An engine joined to a digitiser, and `stream`, whose events it makes as they are read."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import pyarrow as pa

from psloc.core.options import Decay, Device, EngineName, resolve_seed
from psloc.data.arguments import checked
from psloc.data.running.chunks import Made, run, split
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.simulate import Stream, deposits
from psloc.readout.digitiser import Digitiser, digitised
from psloc.readout.intrinsic import without_intrinsic
from psloc.readout.timeline import Activity, activity_for
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike
from psloc.setup.source import SourceLike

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
        self.digitise = Digitiser(
            self.detector, seed, activity=activity, window_ns=window_ns, source=engine.experiment.source
        )

    @property
    def chunk_events(self) -> int:
        return self.digitise.chunk_decays(self.engine.chunk_events)

    def __call__(self, decays: range) -> pa.RecordBatch:
        return self.digitise(self.engine(decays))

    def each(
        self, function: Callable[[pa.RecordBatch], Made], decays: range, threads: int | None, label: str
    ) -> Iterator[Made]:
        """`function` of each chunk of events, which runs on the thread that simulated it."""
        chunks = split(decays, self.digitise.chunk_decays(ANALYSED_DECAYS))
        return run(lambda chunk: function(self(chunk)), chunks, len(decays), threads, label)

    def each_with_deposits(
        self, function: Callable[[pa.RecordBatch, pa.RecordBatch], Made], decays: range, threads: int | None, label: str
    ) -> Iterator[Made]:
        """As `each`, for a `function` of the deposits and the events, in chunks of the engine's own size."""

        def made(chunk: range) -> Made:
            deposits = self.engine(chunk)
            return function(deposits, self.digitise(deposits))

        return run(made, split(decays, self.chunk_events), len(decays), threads, label)


@checked
def stream(
    source: SourceLike,
    events: float,
    *,
    detector: DetectorLike = "kapae",
    engine: EngineName = "fast",
    decay: Decay = "physical",
    cpt: float = 0.0,
    position: Collection[float] | None = None,
    activity_bq: float | None = None,
    intrinsic: bool = True,
    seed: int | None = None,
    first_event: int = 0,
    device: Device = "cpu",
    threads: int | None = 1,
) -> Stream:
    """The events that `simulate` and then `digitize` would give with this seed, made only as they are read.

    Give it to `locate`, `classify`, `lifetime`, `asymmetry` or `image` in place of a file, and nothing is stored on the
    way. On a cluster, each worker makes the events that it analyses. `threads` are the engine's own. `activity_bq`
    and `intrinsic` are as in `digitize`.
    """
    experiment, seed = Experiment.of(detector, source, position, decay, cpt), resolve_seed(seed)
    simulator = Engine(experiment, seed, engine, device)
    made = deposits(simulator, events, first_event, threads)
    bq = experiment.activity_bq if activity_bq is None else activity_bq
    activity = activity_for(bq, experiment.source, made.events.stop)
    described = experiment.detector if intrinsic else without_intrinsic(experiment.detector)
    provenance = digitised(made.provenance.model_copy(update={"detector": described}), seed, activity)
    return replace(made, provenance=provenance, simulator=Acquisition(simulator, described, activity=activity))
