"""The options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, get_args

from typer import Argument, Option

from psloc.core.options import Cut, Decay, Device, EngineName

Output = Annotated[Path, Option("--output", "-o", help="The file to write.", show_default=False)]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to write.", show_default=False)]
Report = Annotated[Path | None, Option("--output", "-o", help="A folder for the report, or an .html file.")]
Events = Annotated[Path, Argument(help="A table of events.", show_default=False)]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int | None, Option(help="By default a fresh one is drawn and recorded.")]
Threads = Annotated[int | None, Option(help="By default, one for each core.")]
Check = Annotated[bool, Option(help="Refuse events that differ harmfully from the model's training.")]
Timing = Annotated[bool | None, Option("--timing/--no-timing", help="By default, times are used if the file has them.")]
Classifier = Annotated[Path | None, Option(help="A classifier. By default, the shipped one that fits.")]
WindowNs = Annotated[float | None, Option(help="The coincidence window: by default 1000 with a film, and 50 without.")]
Tables = Annotated[
    list[str] | None, Option("--table", metavar="NAME", help="The trees to read, or the step of a scan.")
]
Layout = Annotated[
    str | None, Option(metavar="NAME", help="For a file that can be read in two ways. The error lists the names.")
]
Position = Annotated[tuple[float, float, float] | None, Option(metavar="X Y Z", help="The source's place in mm.")]

_DETECTOR = (
    "A TOML file or a preset: kapae, kapae-aerogel, kapae-cpt, kapae-pet, inveon, vereos, discovery-mi, quadra, j-pet "
    "or pals-bench."
)
_SOURCE = (
    "A nuclide, such as F18, Na22, Ga68 or Cs137; a phantom (mouse, rods, points or a TOML file); or intrinsic, for "
    "the crystals' own Lu176."
)
Detector = Annotated[str, Option(help=_DETECTOR)]
MaybeDetector = Annotated[str | None, Option(help=f"{_DETECTOR} By default kapae.")]
Source = Annotated[str, Option(help=_SOURCE, show_default=False)]
MaybeSource = Annotated[str | None, Option(help=_SOURCE)]
EngineOption = Annotated[EngineName, Option(case_sensitive=False, help="psloc's own engine, or real Geant4.")]
DecayOption = Annotated[
    Decay, Option(case_sensitive=False, help="With positronium, as in the paper, or all three-photon.")
]
CutOption = Annotated[Cut | None, Option(case_sensitive=False, help="The energy cut on each pixel.")]
Intrinsic = Annotated[bool, Option(help="Let lutetium's own decays join those that are laid out in time.")]
DeviceOption = Annotated[Device, Option(case_sensitive=False, help="cuda runs the fast engine on an NVIDIA GPU.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster. A table becomes a folder.")]
Parts = Annotated[bool, Option("--parts", help="Write a folder of parts, which the same command can resume.")]
Decays = Annotated[float, Option(metavar="N", help="How many decays, as in 1e6.", show_default=False)]
Cpt = Annotated[float, Option(help="Inject a CPT violation with this coefficient.")]
ActivityBq = Annotated[
    float | None,
    Option(help="Lay the decays out in time at this activity. By default a phantom's own; 0 for no times."),
]
Attenuation = Annotated[
    str | None, Option(metavar="BODY", help="The body: a phantom, whose activity is not read, or NIfTI of μ in 1/cm.")
]


# Each option of `core.options.InParts`, with its default.
_EXECUTION = {
    "threads": (Threads, None),
    "scheduler": (Scheduler, None),
    "parts": (Parts, False),
    "force": (Force, False),
}


def with_execution(command: Callable[..., None]) -> Callable[..., None]:
    """Spell out the command's `**execution`, since Typer reads options from the signature."""
    *own, execution = inspect.signature(command).parameters.values()
    taken = get_args(execution.annotation)[0].__annotations__
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in _EXECUTION.items()
        if name in taken
    ]
    command.__signature__ = inspect.Signature([*own, *options])  # type: ignore[attr-defined]
    return command
