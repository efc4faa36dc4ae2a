"""The commands that go from a detector's description to results. Each hands its options to the function in `psloc`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import psloc
from psloc.cli import options as o
from psloc.cli.options import without
from psloc.cli.printing import print_json, print_results, print_table, printable
from psloc.core.options import Analysis, Locator

commands = Typer()


@commands.command()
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
    json: o.Json = False,
    seed: o.Seed = None,
    device: o.DeviceOption = "cpu",
    threads: o.Threads = None,
    scheduler: o.Scheduler = None,
    parts: o.Parts = False,
    force: o.Force = False,
) -> None:
    """Simulate, digitize and analyse in one pass, with no files between."""
    made = psloc.run(**without(locals(), "json"))
    if not isinstance(made, Path):
        print_results(analysis, getattr(made, "results", made), json)


@commands.command()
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
    threads: o.Threads = None,
    scheduler: o.Scheduler = None,
    force: o.Force = False,
) -> None:
    """Vary keys of the detector, and train and score at each point."""
    results = psloc.scan(**without(locals(), "json"))
    if json:
        return print_json(results)
    print_table(
        [
            {key: str(value) for key, value in point["values"].items()}
            | {"triggers": f"{point['trigger_efficiency']:.1%}", "three photons": f"{point['three_photon_yield']:.2%}"}
            | {f"{method} (mm)": f"{score['rmse_mm']:.2f}" for method, score in point["rmse"].items()}
            for point in results["points"]
        ]
    )
    print(printable(f"The report is {output / 'report.html'}"))


@commands.command()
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
    threads: o.Threads = None,
    force: o.Force = False,
) -> None:
    """Measure PET scanners: resolution, sensitivity, scatter, contrast and rates."""
    detectors = detectors or ["kapae-pet"]
    results = psloc.scanner(**without(locals(), "json"))
    print_json(results) if json else print(printable(f"The report is in {output}"))
