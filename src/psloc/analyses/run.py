"""`run`: from a simulation to an analysis's result in one pass."""

from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args, overload

import pyarrow as pa

from psloc.core.errors import InputError
from psloc.core.options import Analysis, Decay, Device, EngineName, Scheduler, Simulated, choose
from psloc.data.arguments import checked
from psloc.data.folder import seed_for
from psloc.data.output import PathLike
from psloc.data.ownership import spare_inputs
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import Target
from psloc.models.card import Model
from psloc.readout.acquisition import stream
from psloc.setup.load_detector import DetectorLike
from psloc.setup.source import SourceLike, is_phantom

if TYPE_CHECKING:
    from psloc.analyses.pet.result import Image
    from psloc.analyses.positronium.asymmetry.result import Asymmetry
    from psloc.analyses.positronium.lifetime.result import Lifetimes

# The option under which each analysis takes a model.
_MODEL_OPTIONS = {"locate": "method", "image": "method", "classify": "model", "asymmetry": "model"}
_Table = Literal["digitize", "locate", "classify"]


class _Options(Simulated, total=False):
    detector: DetectorLike | None
    model: str | Path | Model | None
    activity_bq: float | None
    intrinsic: bool


@overload
def run(
    analysis: _Table, source: SourceLike, events: float, output: None = None, **options: Unpack[_Options]
) -> pa.Table: ...
@overload
def run(analysis: _Table, source: SourceLike, events: float, output: PathLike, **options: Unpack[_Options]) -> Path: ...
@overload
def run(
    analysis: Literal["lifetime"],
    source: SourceLike,
    events: float,
    output: PathLike | None = None,
    **options: Unpack[_Options],
) -> "Lifetimes": ...
@overload
def run(
    analysis: Literal["asymmetry"],
    source: SourceLike,
    events: float,
    output: PathLike | None = None,
    **options: Unpack[_Options],
) -> "Asymmetry": ...
@overload
def run(
    analysis: Literal["image"],
    source: SourceLike,
    events: float,
    output: PathLike | None = None,
    **options: Unpack[_Options],
) -> "Image": ...
@overload
def run(
    analysis: Analysis, source: SourceLike, events: float, output: PathLike | None = None, **options: Unpack[_Options]
) -> Any: ...
@checked
def run(
    analysis: Analysis,
    source: SourceLike,
    events: float,
    output: PathLike | None = None,
    *,
    detector: DetectorLike | None = None,
    model: str | Path | Model | None = None,
    engine: EngineName = "fast",
    decay: Decay = "physical",
    cpt: float = 0.0,
    position: Collection[float] | None = None,
    activity_bq: float | None = None,
    intrinsic: bool = True,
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
    if parts and analysis not in get_args(_Table):
        raise InputError(f"{analysis} writes no table, so it has no parts")
    detector = detector or ("kapae-pet" if is_phantom(source) or analysis == "image" else "kapae")
    spare_inputs([Path(output)] if output else [], detector)
    execution = Execution(threads, scheduler, parts, force)
    made = stream(
        source,
        events,
        detector=detector,
        engine=engine,
        decay=decay,
        cpt=cpt,
        position=position,
        activity_bq=activity_bq,
        intrinsic=intrinsic,
        seed=seed,
        device=device,
        threads=execution.task_threads,
    )
    if analysis == "digitize":
        return made.stored(Target(output, execution))
    options: dict[str, Any] = {} if model is None else {_MODEL_OPTIONS[analysis]: model}
    if analysis in get_args(_Table):
        options["parts"] = parts
    elif analysis == "asymmetry":
        options["seed"] = seed
    elif analysis == "image" and is_phantom(source):
        options["attenuation"] = source
    function = getattr(import_module("psloc"), analysis)
    return function(made, output, threads=threads, scheduler=scheduler, force=force, **options)
