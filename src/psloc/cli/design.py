"""The commands that go from a detector's description to results."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option, Typer

import psloc
from psloc.cli import options as o
from psloc.cli.printing import print_result
from psloc.core.options import Analysis, InParts, Local, Locator, OnCluster

commands = Typer()


@commands.command()
@o.with_execution
def run(
    analysis: Annotated[Analysis, Argument(case_sensitive=False, help="The last step.", show_default=False)],
    source: o.Source,
    events: o.Decays,
    output: Annotated[Path | None, Option("--output", "-o", help="What that step writes.")] = None,
    detector: Annotated[str | None, Option(help="By default kapae-pet for a phantom, and else kapae.")] = None,
    model: Annotated[str | None, Option(help="The analysis's method or model, if not its default.")] = None,
    engine: o.EngineOption = "fast",
    decay: o.DecayOption = "physical",
    cpt: o.Cpt = 0.0,
    position: o.Position = None,
    activity_bq: o.ActivityBq = None,
    intrinsic: o.Intrinsic = True,
    json: o.Json = False,
    seed: o.Seed = None,
    device: o.DeviceOption = "cpu",
    **execution: Unpack[InParts],
) -> None:
    """Simulate, digitize and analyse in one pass, with no files between."""
    made = psloc.run(
        analysis,
        source,
        events,
        output,
        detector=detector,
        model=model,
        engine=engine,
        decay=decay,
        cpt=cpt,
        position=position,
        activity_bq=activity_bq,
        intrinsic=intrinsic,
        seed=seed,
        device=device,
        **execution,
    )
    if not isinstance(made, Path):
        print_result(getattr(made, "results", made), json)


@commands.command()
@o.with_execution
def scan(
    vary: Annotated[
        list[str], Option(metavar="KEY=A,B", help="As in trigger.thickness_mm=0.05,0.1. Repeat for a grid.")
    ],
    source: o.Source,
    output: o.Folder,
    detector: o.Detector = "kapae",
    position: o.Position = None,
    model: Annotated[Locator, Option(case_sensitive=False, help="What to train at each point.")] = "posterior",
    decays: Annotated[float, Option(metavar="N", help="To train on at each point.")] = 2e6,
    events: Annotated[float, Option(metavar="N", help="Decays to test on at each point.")] = 2e5,
    json: o.Json = False,
    seed: o.Seed = None,
    **execution: Unpack[OnCluster],
) -> None:
    """Vary keys of the detector, and train and score at each point."""
    result = psloc.scan(
        vary,
        source,
        output,
        detector=detector,
        position=position,
        model=model,
        decays=decays,
        events=events,
        seed=seed,
        **execution,
    )
    print_result(result, json)


@commands.command()
@o.with_execution
def scanner(
    output: Annotated[Path, Option("--output", "-o", help="A folder for the report, or an .html file.")],
    detectors: Annotated[
        list[str] | None, Option("--detector", help="By default kapae-pet. Repeat it to compare designs.")
    ] = None,
    nuclide: Annotated[str, Option(help="The tracer's isotope.")] = "F18",
    events: Annotated[float, Option(metavar="N", help="Decays in the contrast phantom.")] = 1e7,
    minutes: Annotated[float, Option(help="Of training, for a design that no shipped model fits.")] = 2.0,
    json: o.Json = False,
    seed: o.Seed = None,
    **execution: Unpack[Local],
) -> None:
    """Measure PET scanners: resolution, sensitivity, scatter, contrast and rates."""
    result = psloc.scanner(
        detectors or ["kapae-pet"], output, nuclide=nuclide, events=events, minutes=minutes, seed=seed, **execution
    )
    print_result(result, json)
