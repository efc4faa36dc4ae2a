"""`scan`: a design study. Keys of the detector vary, and a model is trained and scored at each point."""

import copy
import itertools
import math
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from psloc.analyses.locate.results import Score
from psloc.core.columns import numbers
from psloc.core.errors import InputError
from psloc.core.options import Locator, Scheduler, as_list, choose, private_seed, resolve_seed, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Dataset
from psloc.data.output import PathLike
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import each_of
from psloc.data.running.resume import Study, Work
from psloc.engines.experiment import Experiment
from psloc.models.matching import require_positrons
from psloc.models.task import task_of
from psloc.readout.acquisition import stream
from psloc.report.result import Result, Row, TextRows, entry, with_error
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike, load_detector
from psloc.setup.source import require_point

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Vary = Mapping[str, Collection[Any]] | Sequence[str] | str

MAX_POINTS = 1000
# A value in a list on the command line: an array in brackets, or anything up to a comma.
_VALUE = re.compile(r"\[[^\]]*\]|[^,\s][^,]*")
# A design that triggers less often is still a result, but leaves too little to train on.
_LEAST_EFFICIENCY = 0.002
_STUDY = Study(
    kind="scan",
    settings_keys={"vary", "decays", "seed"},
    step_names=r"\d+\.json",
    step_keys={"rmse", "trigger_efficiency", "three_photon_yield"},
    report_files=("results.csv",),
)


class ScanPoint(Row):
    varied: dict[str, Any] = entry("The value of each varied key", key="values")
    rmse: dict[str, Score] = entry("By method. It is empty if the design hardly ever triggers")
    trigger_efficiency: float = entry("Share of decays that trigger")
    trigger_efficiency_error: float = entry("Its binomial error")
    three_photon_yield: float = entry("Share of decays that trigger and truly give three photons")
    three_photon_yield_error: float = entry("Its binomial error")


class ScanSettings(Row):
    vary: dict[str, list[Any]] = entry("The values of each varied key")
    detector: dict[str, Any] = entry("The detector whose keys are varied")
    source: dict[str, Any] = entry("The point source")
    model: Locator = entry("The kind of model that is trained at each point")
    decays: int = entry("Decays to train on, at each point")
    events: int = entry("Decays to test on, at each point")
    seed: int = entry("The seed that all points share")


class Scan(ScanSettings, Result):
    points: list[ScanPoint] = entry("One for each combination of the values")
    _report: Path | None = None

    def __repr__(self) -> str:
        return f"Scan({len(self.points)} points over {', '.join(self.vary)})"

    @property
    def methods(self) -> list[str]:
        return ["centre", "kmeans", self.model]

    @property
    def plotted_keys(self) -> list[str]:
        return [key for key, values in self.vary.items() if len(values) > 1] or list(self.vary)

    def table(self) -> TextRows:
        rows = []
        for point in self.points:
            row = {key: str(value) for key, value in point.varied.items()}
            for name, key in (("triggers", "trigger_efficiency"), ("three photons", "three_photon_yield")):
                row[name] = with_error(100 * point[key], 100 * point[f"{key}_error"]) + "%"
            for method in self.methods:
                rmse = point.rmse.get(method)
                row[f"{method} (mm)"] = with_error(rmse.rmse_mm, rmse.error_mm) if rmse else "too few triggers"
            rows.append(row)
        return rows

    def notes(self) -> list[str]:
        return [f"The report is {self._report}"] if self._report else []

    def figure(self, key: str | None = None) -> "Figure":
        """The efficiency, RMSEs and yield against `key`, which by default is the first with several values."""
        from psloc.design.scan.page import scan_figure

        return scan_figure(self, key or self.plotted_keys[0])


def _value(text: str) -> Any:
    """As TOML reads it, or else as a word, so that BGO needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return float(text) if re.fullmatch(r"[+-]?(\.\d+|\d+\.)", text.strip()) else text.strip()


def _axes_of(vary: Vary) -> dict[str, list[Any]]:
    """The values of each key, from a mapping or from texts such as "trigger.thickness_mm=0.05,0.1"."""
    if isinstance(vary, Mapping):
        pairs = [(key, own.tolist() if isinstance(own, np.ndarray) else as_list(own)) for key, own in vary.items()]
    else:
        split = [text.partition("=") for text in as_list(vary)]
        pairs = [(key, [_value(text) for text in _VALUE.findall(values)]) for key, _, values in split]
    axes = {key.strip().lower(): values for key, values in pairs}
    if not axes or len(axes) < len(pairs) or not all("." in key and values for key, values in axes.items()):
        raise InputError("vary each key once, with its table and its values, as in trigger.thickness_mm=0.05,0.1,0.2")
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"that makes {count:,} points, and {MAX_POINTS:,} are the most")
    return axes


def _combinations(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _place_in(table: Any, part: str, key: str) -> Any:
    """One part of a dotted key, as a key of a table or a place in a list."""
    if isinstance(table, dict):
        return part
    if not isinstance(table, list):
        raise InputError(f"{key} is no key of a detector: what comes before {part} is not a table")
    if not (part.isdecimal() and int(part) < len(table)):
        choice = f"a number from 0 to {len(table) - 1}" if table else "a number, but that list is empty"
        raise InputError(f"{key} is no key of this detector: in place of {part} it needs {choice}")
    return int(part)


def _varied_detector(base: Detector, values: Mapping[str, Any]) -> Detector:
    fields: Any = {"arrays": [], "solids": []} | base.model_dump(mode="json")
    for key, value in values.items():
        *tables, name = key.split(".")
        if tables[0] == "crystals":
            base.square_array(f"the key {key}")
        table = fields
        for part in tables:
            place = _place_in(table, part, key)
            if isinstance(table, dict) and table.get(place) is None:
                table[place] = {}
            table = table[place]
        table[_place_in(table, name, key)] = copy.deepcopy(value)
        # A readout states its resolution along z twice.
        if name == "z_sigma_mm" and table.get("position_sigma_mm"):
            table["position_sigma_mm"][2] = value
        elif "position_sigma_mm" in key and tables[0] == "readout":
            fields["readout"].pop("z_sigma_mm", None)
    return Detector.parse(fields, "at " + ", ".join(f"{key} = {value}" for key, value in values.items()))


def _measured(settings: ScanSettings, threads: int, experiment: Experiment) -> dict[str, Any]:
    """A point as it is stored. All share their seeds, so differences between them are less noisy than their errors."""
    from psloc.analyses.locate.evaluate import held_out_in_common, score
    from psloc.analyses.locate.locate import locate
    from psloc.models.train import train

    detector, source, decays = experiment.detector, experiment.source, settings.events
    seed = private_seed(settings.seed, "scan")
    events = Dataset(stream(source, decays, detector=detector, seed=seed, threads=threads)).read()
    three_photons = int(np.count_nonzero(numbers(events["true_photons"]) == 3))
    found: dict[str, Any] = {"rmse": {}}
    for name, count in (("trigger_efficiency", len(events)), ("three_photon_yield", three_photons)):
        found[name], found[f"{name}_error"] = count / decays, math.sqrt(count * (1 - count / decays)) / decays
    if found["trigger_efficiency"] > _LEAST_EFFICIENCY:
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
            found["rmse"][name] = {key: full[key] for key in ("rmse_mm", "error_mm", "events")}
    return found


def _point(varied: dict[str, Any], found: dict[str, Any]) -> ScanPoint:
    point = ScanPoint(varied=varied, **found)
    point.rmse = {method: Score(**fields) for method, fields in found["rmse"].items()}
    return point


@checked
def scan(
    vary: Vary,
    source: str,
    output: PathLike | None = None,
    *,
    detector: DetectorLike = "kapae",
    position: Collection[float] | None = None,
    model: Locator = "posterior",
    decays: float = 2e6,
    events: float = 2e5,
    seed: int | None = None,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    force: bool = False,
) -> Scan:
    """Measure each combination of the values in `vary`, as in {"trigger.thickness_mm": [0.05, 0.1]}.

    A key counts through a list from 0, as in "arrays.0.ring".

    At each point a `model` is trained on `decays` decays, and scored on `events` others beside k-means and the
    centre. Returns `points`, with each one's trigger efficiency, RMSEs and triggered three-photon decays per decay. The
    folder `output` gets a report, and keeps the finished points, so that the same call goes on after an interruption.
    """
    axes, base, execution = _axes_of(vary), load_detector(detector), Execution(threads, scheduler, force=force)

    def experiment_at(varied: dict[str, Any]) -> Experiment:
        return Experiment.of(_varied_detector(base, varied), source, position)

    task_of(choose("model", model, Locator)).require(base)
    # This checks every point before the first is run.
    first, *_ = map(experiment_at, _combinations(axes))
    require_positrons(first.source, "a scan")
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
    grid = _combinations(settings.vary)
    found: list[Any] = [work.read(f"{index}.json") if work else None for index in range(len(grid))]
    left = [index for index, step in enumerate(found) if not step]
    tasks = (experiment_at(grid[index]) for index in left)
    measured = each_of(partial(_measured, settings, execution.task_threads), tasks, len(left), execution, "Scanning")
    for step, index in zip(measured, left, strict=True):
        found[index] = step
        if work:
            work.write(f"{index}.json", step)
    result = Scan(**settings, points=list(map(_point, grid, found)))
    if work:
        from psloc.design.scan.page import scan_page

        scan_page(result, f"{first.source} in {base.name}").write(work.folder, result, force=True)
        result._report = work.finish()
    return result
