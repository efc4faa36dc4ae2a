"""`stream`: simulated events that are made as they are read."""

from collections.abc import Sequence
from dataclasses import replace

from psloc.core.options import Decay, Device, EngineName, resolve_seed
from psloc.data.arguments import checked
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.simulate import Stream, deposits
from psloc.readout.acquisition import Acquisition
from psloc.readout.digitiser import digitised
from psloc.readout.timeline import activity_for
from psloc.setup.load_detector import DetectorLike
from psloc.setup.load_source import SourceLike


@checked
def stream(
    source: SourceLike,
    events: float,
    *,
    detector: DetectorLike = "kapae",
    engine: EngineName = "fast",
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
    experiment, seed = Experiment.of(detector, source, position, decay, cpt), resolve_seed(seed)
    simulator = Engine(experiment, seed, engine, device)
    made = deposits(simulator, events, first_event, threads)
    bq = experiment.activity_bq if activity_bq is None else activity_bq
    activity = activity_for(bq, experiment.source, made.events.stop)
    provenance = digitised(made.provenance, seed, activity)
    return replace(made, provenance=provenance, simulator=Acquisition(simulator, activity=activity))
