"""`run`: from a simulation to an analysis's result in one pass."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from psloc.detector.load import DetectorLike
from psloc.errors import InputError
from psloc.io.arguments import checked
from psloc.io.dataset import Dataset
from psloc.io.folder import seed_for
from psloc.io.output import PathLike
from psloc.io.ownership import spare_inputs
from psloc.learn.card import Model
from psloc.options import Analysis, Decay, Device, Engine, choose
from psloc.runner.cluster import Scheduler
from psloc.runner.jobs import Table, Target
from psloc.simulation.api import as_they_come, stream
from psloc.sources.load import SourceLike, is_phantom

# The option under which each analysis takes a model.
_MODEL_OPTIONS = {"locate": "method", "image": "method", "classify": "model", "asymmetry": "model"}
_TABLES = ("digitize", "locate", "classify")


@checked
def run(
    analysis: Analysis,
    source: SourceLike,
    events: float,
    output: PathLike | None = None,
    *,
    detector: DetectorLike | None = None,
    model: str | Path | Model | None = None,
    engine: Engine = "fast",
    decay: Decay = "physical",
    cpt: float = 0.0,
    position: Sequence[float] | None = None,
    activity_bq: float | None = None,
    seed: int | None = None,
    device: Device = "cpu",
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    parts: bool = False,
    force: bool = False,
) -> Any:
    """Give `analysis` a `stream` of simulated events, with its default options, and return what it returns.

    The detector is by default kapae-pet for a phantom, and else kapae. `image` gets the phantom's matter as its body
    map. For other options, call the analysis itself with `psloc.stream`.
    """
    analysis, seed = choose("analysis", analysis, Analysis), seed_for(output, seed)
    if model is not None and analysis not in _MODEL_OPTIONS:
        raise InputError(f"{analysis} takes no model")
    if parts and analysis not in _TABLES:
        raise InputError(f"{analysis} writes no table, so it has no parts")
    detector = detector or ("kapae-pet" if is_phantom(source) or analysis == "image" else "kapae")
    spare_inputs([Path(output)] if output else [], detector)
    physics: dict[str, Any] = {"engine": engine, "decay": decay, "cpt": cpt, "position": position, "device": device}
    made = stream(
        source,
        events,
        detector=detector,
        activity_bq=activity_bq,
        seed=seed,
        threads=threads if scheduler is None else 1,
        **physics,
    )
    if analysis == "digitize":
        table = Table(as_they_come, made.provenance, "Simulating", "none of the decays triggers")
        return Target(output, threads, scheduler, parts, force).make(table, Dataset(made))
    options: dict[str, Any] = {} if model is None else {_MODEL_OPTIONS[analysis]: model}
    options |= {"parts": parts} if analysis in _TABLES else {"seed": seed} if analysis == "asymmetry" else {}
    options |= {"attenuation": source} if analysis == "image" and is_phantom(source) else {}
    function = getattr(import_module("psloc"), analysis)
    return function(made, output, threads=threads, scheduler=scheduler, force=force, **options)
