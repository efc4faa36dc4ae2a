"""`scan`: a design study. Keys of the detector vary, and a model is trained and scored at each point."""

import itertools
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from psloc.core.columns import numbers
from psloc.core.errors import InputError
from psloc.core.options import Locator, as_list, choose, private_seed, resolve_seed, whole_number
from psloc.data.arguments import checked
from psloc.data.output import PathLike
from psloc.data.running.cluster import Scheduler
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import each_of
from psloc.data.running.work import Study, Work
from psloc.engines.experiment import Experiment
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike, load_detector
from psloc.setup.load_source import require_point

MAX_POINTS = 1000
_STUDY = Study(
    kind="scan",
    settings_keys={"vary", "decays", "seed"},
    step_names=r"\d+\.json",
    step_keys={"trigger_efficiency", "three_photon_yield"},
    report_files=("results.csv",),
)
# A value in a list on the command line: an array in brackets, or anything up to a comma.
_VALUE = re.compile(r"\[[^\]]*\]|[^,\s][^,]*")


def _value(text: str) -> Any:
    """As TOML reads it, or else as a word, so that BGO needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return float(text) if re.fullmatch(r"[+-]?(\.\d+|\d+\.)", text.strip()) else text.strip()


def _axes(vary: Mapping[str, Sequence[Any]] | Sequence[str] | str) -> dict[str, list[Any]]:
    if isinstance(vary, Mapping):
        pairs = [
            (key, np.asarray(values).tolist() if isinstance(values, np.ndarray) else as_list(values))
            for key, values in vary.items()
        ]
    else:
        split = [text.partition("=") for text in as_list(vary)]
        pairs = [(key, [_value(text) for text in _VALUE.findall(values)]) for key, _, values in split]
    axes = {key.strip().lower(): values for key, values in pairs}
    if not axes or len(axes) < len(pairs) or not all("." in key and values for key, values in axes.items()):
        raise InputError("vary each key once, with its table and its values, as in trigger.thickness_mm=0.05,0.1,0.2")
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"that makes {count:,} points, and {MAX_POINTS:,} are the most")
    return axes


def _changed(base: Detector, values: Mapping[str, Any]) -> Detector:
    fields = base.model_dump()
    for key, value in values.items():
        *tables, name = key.split(".")
        table = fields
        for part in tables:
            table = table.setdefault(part, {})
            if not isinstance(table, dict):
                raise InputError(f"{key} is no key of a detector: {part} is not a table")
        table[name] = value
    return Detector.parse(fields, "at " + ", ".join(f"{key} = {value}" for key, value in values.items()))


def _share(count: int, total: int) -> tuple[float, float]:
    return count / total, math.sqrt(count * (1 - count / total)) / total


def _measured(settings: Mapping[str, Any], threads: int | None, experiment: Experiment) -> dict[str, Any]:
    """Every point has the same seeds, so that differences between points are less noisy than their errors."""
    from psloc.analyses.locate.locate import locate
    from psloc.analyses.locate.scores import held_out_in_common, score
    from psloc.data.dataset import Dataset
    from psloc.models.train import train
    from psloc.readout.stream import stream

    detector, source, decays = experiment.detector, experiment.source, settings["events"]
    seed = private_seed(settings["seed"], "scan")
    events = Dataset(stream(source, decays, detector=detector, seed=seed, threads=threads)).read()
    found: dict[str, Any] = {"rmse": {}}
    for name, count in (
        ("trigger_efficiency", len(events)),
        ("three_photon_yield", int(np.count_nonzero(numbers(events["true_photons"]) == 3))),
    ):
        found[name], found[f"{name}_error"] = _share(count, decays)
    # A design that hardly ever triggers is a result, and leaves nothing to train on.
    if found["trigger_efficiency"] > 0.002:
        model = train(
            model=settings["model"],
            detector=detector,
            source=source,
            decays=settings["decays"],
            try_faults=False,
            check=False,
            seed=seed,
            threads=threads,
        )
        methods: dict[str, Any] = {"centre": "centre", "kmeans": "kmeans", settings["model"]: model}
        located = [Dataset(locate(events, method=method, check=False, threads=threads)) for method in methods.values()]
        for name, scores in zip(methods, map(score, held_out_in_common(located)), strict=True):
            found["rmse"][name] = {key: scores[key] for key in ("rmse_mm", "error_mm", "events")}
    return found


@checked
def scan(
    vary: Mapping[str, Sequence[Any]] | Sequence[str] | str,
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
) -> dict[str, Any]:
    """Measure each combination of the values in `vary`, as in {"trigger.thickness_mm": [0.05, 0.1]}.

    At each point a `model` is trained on `decays` decays, and scored on `events` others beside k-means and the
    centre. Returns `points`, with each one's trigger efficiency, RMSEs and triggered three-photon decays per decay. The
    folder `output` gets a report, and keeps the finished points, so that the same call goes on after an interruption.
    """
    axes, base = _axes(vary), load_detector(detector)
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    experiments = [Experiment.of(_changed(base, values), source, position) for values in points]
    settings = {
        "vary": axes,
        "detector": base.model_dump(mode="json"),
        "source": require_point(experiments[0].source, "a scan").model_dump(mode="json"),
        "model": choose("model", model, Locator),
        "decays": whole_number("decays", decays, 1, 10**10),
        "events": whole_number("events", events, 20_000, 10**7),
        "seed": seed,
    }
    work = None if output is None else Work(_STUDY, output, settings, force)
    settings = work.settings if work else settings | {"seed": resolve_seed(seed)}
    stored = {index: work.read(f"{index}.json") for index in range(len(points))} if work else {}
    done = {index: found for index, found in stored.items() if found}
    left = [index for index in range(len(points)) if index not in done]
    measure = partial(_measured, settings, threads if scheduler is None else 1)
    measured = each_of(
        measure, (experiments[index] for index in left), len(left), Execution(scheduler=scheduler), "Scanning"
    )
    for found, index in zip(measured, left, strict=True):
        done[index] = found
        if work:
            work.write(f"{index}.json", found)
    results = settings | {"points": [{"values": values} | done[index] for index, values in enumerate(points)]}
    if work and output is not None:
        from psloc.design.scan.page import scan_page

        scan_page(f"{experiments[0].source} in {base.name}", results).write(output, results, force=True)
        work.finish()
    return results
