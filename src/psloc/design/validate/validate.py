"""`validate`: the fast engine against Geant4, or any two tables of deposits against each other."""

import logging
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from psloc.core.columns import HIT_COLUMNS
from psloc.core.errors import InputError
from psloc.core.options import Decay, Device, resolve_seed, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Parts
from psloc.data.output import PathLike, check_report
from psloc.design.validate.gaps import TIME, Gap, Histograms, gaps
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.geant4.engine import baseline_rate
from psloc.engines.simulate import deposits
from psloc.report.result import Result, Row, TextRows, entry
from psloc.setup.load_detector import DetectorLike
from psloc.setup.source import SourceLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The fast engine's decays for each of Geant4's: when distributions are compared, and when speeds are.
_FAST_PER_GEANT4, _TIMED_FAST_PER_GEANT4 = 10, 200
_MOST_TIMED_GEANT4 = 10_000


class Speed(Row):
    fast_per_s: float = entry("The fast engine's decays per CPU second", "1/s")
    geant4_per_s: float = entry("Geant4's, with its standard list and a 0.7 mm cut", "1/s")
    ratio: float = entry("How many times faster the fast engine is")


class Validation(Result):
    agrees: bool = entry("Whether every gap is within what is allowed")
    decays: list[int] = entry("The sizes of the two samples")
    gaps: list[Gap] = entry("One for each observable. The time between hits needs times in both samples")
    seed: int | None = entry("The engines' seed, if they were run", default=None)
    speed: Speed | None = entry("The engines' speeds on one core, if they were run", default=None)
    _samples: dict[str, Histograms] | None = None
    _report: PathLike | None = None

    def table(self) -> TextRows:
        return [
            {
                "observable": row.observable,
                "gap": "missing" if row.gap is None else f"{row.gap:.4f}" if any(row.sizes) else "no values",
                "allowed": f"{row.allowed:.4f}",
                "verdict": "agrees" if row.agrees else "DISAGREES",
            }
            for row in self.gaps
        ]

    def notes(self) -> list[str]:
        notes = []
        if all(row.observable != TIME for row in self.gaps):
            notes.append("The time between hits is not compared, since that needs time_ns in both samples")
        if speed := self.speed:
            notes.append(f"{speed.fast_per_s:,.0f} decays a second on one core: {speed.ratio:.0f} times Geant4")
        if self._report:
            notes.append(f"The report is in {self._report}")
        return notes

    def figure(self) -> "Figure":
        from psloc.design.validate.page import comparison_figure

        assert self._samples
        return comparison_figure(self._samples, self.gaps)


def speed_ratio(experiment: Experiment, decays: int) -> Speed:
    """Start-up is excluded. `decays` are Geant4's."""
    geant4, engine = baseline_rate(experiment, decays), Engine(experiment, 0)
    engine(range(engine.chunk_events))
    timed, started = deposits(engine, _TIMED_FAST_PER_GEANT4 * decays, 0, threads=1), time.thread_time()
    fast = sum(map(len, timed.chunks())) / (time.thread_time() - started)
    return Speed(fast_per_s=fast, geant4_per_s=geant4, ratio=fast / geant4)


def _simulated(engine: Engine, decays: int, threads: int | None) -> Histograms:
    logging.getLogger("psloc").info("Simulating %s decays with the %s engine", f"{decays:,}", engine.name)
    return Histograms.of(deposits(engine, decays, 0, threads).chunks())


def _stored(table: Data) -> Histograms:
    data = Parts(table)
    data.require_columns(("event", *HIT_COLUMNS))
    if provenance := data.stored:
        provenance.require(["deposits"], data.name)
    if not data.rows:
        raise InputError(f"{data.name} has no rows")
    return Histograms.of(data.checked_chunks(provenance.detector if provenance else None))


@checked
def validate(
    first: Data | None = None,
    second: Data | None = None,
    output: PathLike | None = None,
    *,
    detector: DetectorLike | None = None,
    source: SourceLike | None = None,
    position: Collection[float] | None = None,
    decay: Decay = "physical",
    events: float = 100_000,
    device: Device = "cpu",
    seed: int | None = None,
    threads: int | None = None,
    force: bool = False,
) -> Validation:
    """Compare two tables of deposits or, given a `source`, `events` decays of Geant4 with ten times as many of ours.

    Returns the ten `gaps`, whether all of them agree, and for the engines their `speed`. `output` gets a report.
    """
    check_report(output, force, [first, second])
    if first is not None and second is not None and source is None and detector is None:
        lead = f"The first is {Parts(first).name}, and the second {Parts(second).name}."
        names, ours, theirs, seed, speed = ("first", "second"), _stored(first), _stored(second), None, None
    elif first is None and second is None and source is not None:
        experiment = Experiment.of(detector or "kapae", source, position, decay)
        decays, seed = whole_number("events", events, 100, 10**9), resolve_seed(seed)
        fast = Engine(experiment, seed, "fast", device)
        # A missing GPU is named before Geant4 spends minutes.
        fast.started()
        theirs = _simulated(Engine(experiment, seed, "geant4"), decays, threads)
        ours = _simulated(fast, _FAST_PER_GEANT4 * decays, threads)
        names, speed = ("fast engine", "Geant4"), speed_ratio(experiment, min(decays, _MOST_TIMED_GEANT4))
        lead = f"{experiment.source} in {experiment.detector.name}, with {experiment.decay} decays and seed {seed}."
    else:
        raise InputError("give either two tables of deposits, or a --source (and --detector) for both engines to run")
    rows, sizes = gaps(ours, theirs), [ours.decays, theirs.decays]
    result = Validation(agrees=all(row.agrees for row in rows), decays=sizes, gaps=rows, seed=seed, speed=speed)
    result._samples, result._report = dict(zip(names, (ours, theirs), strict=True)), output
    if output is not None:
        from psloc.design.validate.page import validation_page

        validation_page(result, lead, names).write(output, result, force)
    return result
