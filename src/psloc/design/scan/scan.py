"""`scan`: a design study. Keys of the detector vary, and a model is trained and scored at each point."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from psloc.analyses.locate.results import Score
from psloc.core.columns import numbers
from psloc.core.options import Locator, choose, private_seed, resolve_seed, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Dataset
from psloc.data.output import PathLike
from psloc.data.running.cluster import Scheduler
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import each_of
from psloc.data.running.resume import Study, Work
from psloc.design.scan.grid import Vary, axes_of, combinations, varied_detector
from psloc.design.scan.result import Scan, ScanPoint, ScanSettings
from psloc.engines.experiment import Experiment
from psloc.readout.stream import stream
from psloc.setup.load_detector import DetectorLike, load_detector
from psloc.setup.load_source import require_point

# A design that triggers less often is still a result, but leaves too little to train on.
_LEAST_EFFICIENCY = 0.002
_STUDY = Study(
    kind="scan",
    settings_keys={"vary", "decays", "seed"},
    step_names=r"\d+\.json",
    step_keys={"rmse", "trigger_efficiency", "three_photon_yield"},
    report_files=("results.csv",),
)


def _binomial_error(count: int, total: int) -> float:
    return math.sqrt(count * (1 - count / total)) / total


def _measured(settings: ScanSettings, threads: int, task: tuple[dict[str, Any], Experiment]) -> ScanPoint:
    """Every point has the same seeds, so that differences between points are less noisy than their errors."""
    from psloc.analyses.locate.evaluate import held_out_in_common, score
    from psloc.analyses.locate.locate import locate
    from psloc.models.train import train

    varied, experiment = task
    detector, source, decays = experiment.detector, experiment.source, settings.events
    seed = private_seed(settings.seed, "scan")
    events = Dataset(stream(source, decays, detector=detector, seed=seed, threads=threads)).read()
    three_photons = int(np.count_nonzero(numbers(events["true_photons"]) == 3))
    point = ScanPoint(
        varied=varied,
        rmse={},
        trigger_efficiency=len(events) / decays,
        trigger_efficiency_error=_binomial_error(len(events), decays),
        three_photon_yield=three_photons / decays,
        three_photon_yield_error=_binomial_error(three_photons, decays),
    )
    if point.trigger_efficiency > _LEAST_EFFICIENCY:
        model = train(
            model=settings.model,
            detector=detector,
            source=source,
            decays=settings.decays,
            try_faults=False,
            check=False,
            seed=seed,
            threads=threads,
        )
        methods: dict[str, Any] = {"centre": "centre", "kmeans": "kmeans", settings.model: model}
        located = [Dataset(locate(events, method=method, check=False, threads=threads)) for method in methods.values()]
        for name, full in zip(methods, map(score, held_out_in_common(located)), strict=True):
            point.rmse[name] = Score(rmse_mm=full.rmse_mm, error_mm=full.error_mm, events=full.events)
    return point


@checked
def scan(
    vary: Vary,
    source: str,
    output: PathLike | None = None,
    *,
    detector: DetectorLike = "kapae",
    position: Sequence[float] | None = None,
    model: Locator = "posterior",
    decays: float = 2e6,
    events: float = 2e5,
    seed: int | None = None,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    force: bool = False,
) -> Scan:
    """Measure each combination of the values in `vary`, as in {"trigger.thickness_mm": [0.05, 0.1]}.

    At each point a `model` is trained on `decays` decays, and scored on `events` others beside k-means and the
    centre. Returns `points`, with each one's trigger efficiency, RMSEs and triggered three-photon decays per decay. The
    folder `output` gets a report, and keeps the finished points, so that the same call goes on after an interruption.
    """
    axes, base, execution = axes_of(vary), load_detector(detector), Execution(threads, scheduler, force=force)

    def experiment_at(varied: dict[str, Any]) -> Experiment:
        return Experiment.of(varied_detector(base, varied), source, position)

    # This checks every point before the first is run.
    first, *_ = map(experiment_at, combinations(axes))
    asked: dict[str, Any] = {
        "vary": axes,
        "detector": base.model_dump(mode="json"),
        "source": require_point(first.source, "a scan").model_dump(mode="json"),
        "model": choose("model", model, Locator),
        "decays": whole_number("decays", decays, 1, 10**10),
        "events": whole_number("events", events, 20_000, 10**7),
        "seed": seed,
    }
    work = None if output is None else Work(_STUDY, output, asked, execution.force)
    settings = ScanSettings(**(work.settings if work else asked | {"seed": resolve_seed(seed)}))
    # Stored points are numbered by the order of the keys in the command that began the scan.
    grid, done = combinations(settings.vary), {}
    for index, varied in enumerate(grid):
        if work and (step := work.read(f"{index}.json")):
            done[index] = ScanPoint.restored(varied, step)
    left = [index for index in range(len(grid)) if index not in done]
    tasks = ((grid[index], experiment_at(grid[index])) for index in left)
    measured = each_of(partial(_measured, settings, execution.task_threads), tasks, len(left), execution, "Scanning")
    for point, index in zip(measured, left, strict=True):
        done[index] = point
        if work:
            work.write(f"{index}.json", point.stored())
    result = Scan(**settings, points=[done[index] for index in range(len(grid))])
    if work:
        from psloc.design.scan.page import scan_page

        scan_page(result, f"{first.source} in {base.name}").write(work.folder, result, force=True)
        result._report = work.finish()
    return result
