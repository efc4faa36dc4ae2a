"""A scanner: it records a table of events as lines, and works out its own response to that scan."""

from collections.abc import Generator
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.pet import corrections
from psloc.analyses.pet.finders import Method
from psloc.analyses.pet.grid import Grid
from psloc.analyses.pet.mlem import ByClass, System, count_of, reconstruct
from psloc.analyses.pet.resolution import Classes
from psloc.analyses.pet.start import start_image
from psloc.analyses.pet.store import LineStore, packed, unit_mm
from psloc.analyses.pet.timing import Clocked, ScanTime, clocked
from psloc.core.columns import MEASURED, without_pile_up
from psloc.core.errors import InputError
from psloc.core.options import private_seed
from psloc.data.dataset import Dataset
from psloc.data.nifti import Volume
from psloc.data.running.chunks import run
from psloc.data.running.cluster import Scheduler
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import results_of
from psloc.engines.bore import filled_bore
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.engines.solids import Solid, Solids
from psloc.models.fingerprint import Fingerprint
from psloc.readout.digitiser import Digitiser
from psloc.readout.timeline import Activity
from psloc.setup.detector import Detector
from psloc.setup.point_source import PointSource

_FIRST_UPDATES, _FIRST_LINES, _LEAST_DECAYS = 30, 40_000, 150_000
_SPOT_DECAYS = 400_000


class Recorded(NamedTuple):
    """What imaging keeps of a scan, or of one chunk of it."""

    lines: ByClass
    events: int
    fingerprint: Fingerprint
    times: list[Clocked]


class Response(NamedTuple):
    """`sensitivity` is in lines for each decay, and `factor` is the part of it that the body and the rate leave."""

    system: System
    sensitivity: np.ndarray
    factor: np.ndarray
    start: np.ndarray
    twin: Fingerprint


def _recorded(method: Method, classes: Classes, data: Dataset, threads: int | None) -> Generator[Recorded, None, None]:
    detector, runs = data.provenance.detector, data.provenance.runs

    def of_chunk(events: pa.RecordBatch) -> Recorded:
        lines = find(without_pile_up(events))
        times = clocked(events, runs) if "time_ps" in data.columns else []
        by_class = packed(lines.ends, classes.number(lines), detector)
        return Recorded(by_class, len(events), Fingerprint.of(events, detector), times)

    with method.finder(detector) as find:
        yield from run(of_chunk, data.chunks((*MEASURED, "time_ps", "pile_up")), data.rows, threads, "Finding lines")


def _size_for(events: int, share: float, most: float) -> int:
    """The decays of a simulation whose noise should matter little beside a scan's. A small scan can afford more."""
    return int(np.clip(share * max(events, min(4 * events, 6e6)), _LEAST_DECAYS, most))


class Scanner:
    """A detector and a way to find lines, with their blank scan. `events` is about how many a scan will have."""

    def __init__(
        self, detector: Detector, nuclide: str, method: Method, grid: Grid, events: int, seed: int, threads: int
    ) -> None:
        # The gains' errors are known only as a spread, and a simulation would add others than the scan's own.
        self.detector = detector.with_readout(gain_spread=0.0)
        self.nuclide, self.method, self.grid, self.seed, self.threads = nuclide, method, grid, seed, threads
        seed = private_seed(seed, "blank scan")
        engine = FastEngine(filled_bore(self.detector, nuclide, with_water=False), seed)
        decays = _size_for(events, 2 / len(detector.symmetries()), 1e7)
        self.blank = self.simulated(engine, Digitiser(self.detector, seed), decays)
        self.classes = Classes.of(self.blank.lines.sigma_mm)

    def simulated(self, engine: FastEngine, digitiser: Digitiser, decays: int) -> corrections.Simulated:
        with self.method.finder(self.detector) as find:
            return corrections.simulated(engine, digitiser, find, decays, self.threads)

    def record(self, data: Dataset, scheduler: Scheduler | None = None, scratch: Path | None = None) -> Recorded:
        events, sums, times = 0, Fingerprint(*map(np.zeros_like, self.blank.fingerprint)), []
        job = partial(_recorded, self.method, self.classes)
        with closing(LineStore(scratch)) as store:
            for chunk in results_of(job, data, Execution(self.threads, scheduler), "Finding lines"):
                store.add(chunk.lines)
                events, sums = events + chunk.events, sums.plus(chunk.fingerprint)
                times += chunk.times
            lines = store.finish()
        if not count_of(lines):
            raise InputError(f"none of the {events:,} events in {data.name} gives a line through the bore")
        return Recorded(lines, events, sums, times)

    def _engine(self, annihilations: Volume, body: Solids | None, seed: int) -> FastEngine:
        solids = Solids([*(body.cold() if body else ()), Solid.of_voxels("the image", annihilations)])
        return FastEngine(
            Experiment(self.detector, PointSource(nuclide=self.nuclide), solids=solids, at_rest=True), seed
        )

    def lines_of(self, body: Solids | None, annihilations: np.ndarray) -> ByClass:
        """The lines of a small simulation of an image in decays, at a low rate."""
        decays = int(np.clip(2 * annihilations.sum(), _LEAST_DECAYS, _SPOT_DECAYS))
        seed = private_seed(self.seed, "hot spots")
        engine, digitiser = self._engine(self.grid.volume(annihilations), body, seed), Digitiser(self.detector, seed)
        return self.simulated(engine, digitiser, decays).by_class(self.classes, self.detector)

    def system(self, simulated: corrections.Simulated, pool: Executor) -> tuple[System, np.ndarray]:
        """With the resolution that a simulated scan shows, and its sensitivity in an empty bore."""
        system = System(self.grid, simulated.resolution(self.classes), unit_mm(self.detector), pool)
        lines = self.blank.by_class(self.classes, self.detector)
        return system, corrections.blank_sensitivity(system, lines, self.blank.decays, self.detector)

    def response(
        self, scan: Recorded, body: Solids | None, exposure: ScanTime | None, window_ns: float | None, pool: Executor
    ) -> Response:
        grid, detector, seed = self.grid, self.detector, private_seed(self.seed, "twin scan")
        fine, fine_start = start_image(grid, body, detector, self.nuclide)
        start, (system, blank) = grid.mean_of(fine_start), self.system(self.blank, pool)
        subsets = max(count_of(scan.lines) // _FIRST_LINES, 1)
        first = reconstruct(system, scan.lines, blank, start, _FIRST_UPDATES, subsets, averaged=5)

        # The twin takes its edges from the body map, and only what is smooth from the first image, whose edges ring.
        width_mm = (1.5 if body else 0.3) * system.resolution.typical_mm
        smooth = grid.blurred(first, width_mm) / grid.blurred(start, width_mm)
        engine = self._engine(fine.volume(fine_start * fine.spread(smooth)), body, seed)

        def digitiser(activity: Activity | None) -> Digitiser:
            return Digitiser(detector, seed, activity=activity, window_ns=window_ns)

        bq = corrections.activity_at_rate(engine, digitiser, exposure.events_per_s) if exposure else None
        twin = self.simulated(engine, digitiser(Activity(bq) if bq else None), _size_for(scan.events, 0.3, 2e7))
        (system, blank), lines = self.system(twin, pool), twin.by_class(self.classes, detector)
        factor = corrections.body_factor(system, lines, start * smooth * (twin.decays / (start * smooth).sum()), blank)
        return Response(system, blank * factor, factor, start, twin.fingerprint)
