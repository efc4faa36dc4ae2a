"""The commands that train and analyse."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option, Typer

import psloc
from psloc.cli import options as o
from psloc.cli.printing import print_result
from psloc.core.errors import InputError
from psloc.core.options import UPDATES, Clock, InParts, Inputs, Local, ModelKind, OnCluster, Recipe

commands = Typer()


@commands.command()
@o.with_execution
def reproduce(
    output: o.Folder,
    events: Annotated[float | None, Option(metavar="N", help="Decays of each source. By default 400000.")] = None,
    paper_scale: Annotated[
        bool, Option("--paper-scale", help="A million decays and the paper's recipe: hours.")
    ] = False,
    engine: o.EngineOption = "fast",
    seed: o.Seed = None,
    **execution: Unpack[Local],
) -> None:
    """Make every table and figure of the KAPAE paper."""
    print_result(psloc.reproduce(output, events=events, paper_scale=paper_scale, engine=engine, seed=seed, **execution))
    if sys.stdout.isatty() and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)):
        import webbrowser

        webbrowser.open((output / "report.html").resolve().as_uri())


@commands.command()
@o.with_execution
def train(
    output: o.Output,
    events: Annotated[Path | None, Argument(help="Events with truth. Without them, give --source.")] = None,
    model: Annotated[ModelKind, Option(case_sensitive=False)] = "posterior",
    detector: o.MaybeDetector = None,
    source: o.MaybeSource = None,
    position: o.Position = None,
    cut: o.CutOption = None,
    inputs: Annotated[Inputs | None, Option(case_sensitive=False, help="What the model sees. By default, all.")] = None,
    recipe: Annotated[Recipe, Option(case_sensitive=False, help="paper is Nadam at 0.001 with 3% batches.")] = "quick",
    epochs: Annotated[int | None, Option(help="At most this many passes over a file. By default 6.")] = None,
    decays: Annotated[float | None, Option(metavar="N", help="Train on this many fresh decays.")] = None,
    minutes: Annotated[float | None, Option(help="The time budget. From the engine, by default 5.")] = None,
    seed: o.Seed = None,
    **execution: Unpack[Local],
) -> None:
    """Train a model on a file, or straight from the engine."""
    trained = psloc.train(
        events,
        output,
        model=model,
        detector=detector,
        source=source,
        position=position,
        cut=cut,
        inputs=inputs,
        recipe=recipe,
        epochs=epochs,
        decays=decays,
        minutes=minutes,
        seed=seed,
        **execution,
    )
    print_result(f"Wrote {output}.\n{trained}")


@commands.command()
@o.with_execution
def locate(
    events: o.Events,
    output: o.Output,
    method: Annotated[str, Option(help="centre, kmeans, cnn, posterior, or a model file.")] = "posterior",
    cut: o.CutOption = None,
    regions: Annotated[bool, Option("--regions", help="List the cells of each 68% region.")] = False,
    check: o.Check = True,
    **execution: Unpack[InParts],
) -> None:
    """Estimate where each positron annihilated."""
    psloc.locate(events, output, method=method, cut=cut, regions=regions, check=check, **execution)


@commands.command()
def evaluate(
    positions: Annotated[list[Path], Argument(help="Tables of positions with truth.")],
    output: o.Report = None,
    json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Score positions, beside always answering the centre."""
    print_result(psloc.evaluate(positions, output=output, force=force), json)


@commands.command()
@o.with_execution
def classify(
    events: o.Events,
    output: o.Output,
    model: o.Classifier = None,
    three_photon_share: Annotated[float | None, Option(help="The prior. By default, the physical mixture's.")] = None,
    timing: o.Timing = None,
    report: Annotated[Path | None, Option(help="A folder for the ROC curves and the fitted share.")] = None,
    check: o.Check = True,
    seed: o.Seed = None,
    **execution: Unpack[InParts],
) -> None:
    """Give each event its probability of three photons."""
    psloc.classify(
        events,
        output,
        model=model,
        three_photon_share=three_photon_share,
        timing=timing,
        report=report,
        check=check,
        seed=seed,
        **execution,
    )


@contextmanager
def _written_as(option: str, example: str, text: str) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise InputError(f"{option} is written as in {example}, not {text!r}") from None


@commands.command()
@o.with_execution
def lifetime(
    events: Annotated[Path, Argument(metavar="SPECTRUM", help="A histogram saved as text, or a table of events.")],
    output: o.Report = None,
    components: Annotated[int | None, Option(help="Lifetimes to fit. By default, as many as the data support.")] = None,
    channel_ps: Annotated[float | None, Option(help="A channel's width, if the histogram does not state it.")] = None,
    range: Annotated[
        tuple[float, float] | None, Option(metavar="FIRST LAST", help="The channels to fit; for events, ns.")
    ] = None,
    gaussians: Annotated[int | None, Option(help="In the resolution. By default as needed; 1 with a film.")] = None,
    fix: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Hold a lifetime_ns, fwhm_ns, shift_ns, weight or background_per_ns."),
    ] = None,
    source_component: Annotated[
        list[str] | None, Option(metavar="NS:SHARE", help="Annihilation in the source itself, as in 0.38:0.12.")
    ] = None,
    curve: Annotated[int | None, Option(help="Which curve to fit, in a file that has several.")] = None,
    clock: Annotated[Clock | None, Option(help="What starts the clock of events. By default a film, if any.")] = None,
    start_kev: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="The prompt photon's energy window.")
    ] = None,
    stop_kev: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="With it, the annihilation photon's.")
    ] = None,
    json: o.Json = False,
    **execution: Unpack[OnCluster],
) -> None:
    """Fit a lifetime spectrum."""
    fixed: dict[str, list[float]] = {}
    for text in fix or ():
        name, _, value = text.partition("=")
        with _written_as("--fix", "lifetime_ns=0.125", text):
            fixed.setdefault(name, []).append(float(value))
    source = []
    for text in source_component or ():
        with _written_as("--source-component", "0.38:0.12", text):
            lifetime_ns, share = map(float, text.split(":"))
        source.append((lifetime_ns, share))
    result = psloc.lifetime(
        events,
        output,
        components=components,
        channel_ps=channel_ps,
        range=range,
        gaussians=gaussians,
        curve=curve,
        clock=clock,
        start_kev=start_kev,
        stop_kev=stop_kev,
        fix=fixed,
        source_components=source,
        **execution,
    )
    print_result(result, json)


@commands.command()
@o.with_execution
def asymmetry(
    events: o.Events,
    output: o.Report = None,
    model: o.Classifier = None,
    timing: o.Timing = None,
    blind: Annotated[str | None, Option(metavar="KEY", help="Hide C behind an offset that this secret gives.")] = None,
    activity_bq: Annotated[float, Option(help="For the report's days of running.")] = 1e4,
    polarisation_error: Annotated[float, Option(help="The assumed relative error on the polarisation.")] = 0.1,
    decays: Annotated[float, Option(metavar="N", help="The size of the simulation that corrects C.")] = 3e6,
    check: o.Check = True,
    json: o.Json = False,
    seed: o.Seed = None,
    **execution: Unpack[OnCluster],
) -> None:
    """Measure the CPT-odd coefficient of three-photon decays."""
    result = psloc.asymmetry(
        events,
        output,
        model=model,
        timing=timing,
        blind=blind,
        activity_bq=activity_bq,
        polarisation_error=polarisation_error,
        decays=decays,
        check=check,
        seed=seed,
        **execution,
    )
    print_result(result, json)


@commands.command()
@o.with_execution
def image(
    events: o.Events,
    output: Annotated[Path, Option("--output", "-o", help="A .nii or .nii.gz file.", show_default=False)],
    attenuation: o.Attenuation = None,
    method: Annotated[str, Option(help="learned, window (the two brightest crystals), or a model file.")] = "learned",
    window_sigmas: Annotated[float | None, Option(help="The window's half width. By default 2.")] = None,
    nuclide: Annotated[str | None, Option(help="For the half-life. By default, the file's.")] = None,
    voxel_mm: Annotated[
        tuple[float, float, float] | None, Option(metavar="X Y Z", help="By default 1 1 2 in kapae-pet.")
    ] = None,
    updates: Annotated[int, Option(help="How often the image is updated: iterations times subsets.")] = UPDATES,
    subsets: Annotated[int | None, Option(help="1 is MLEM. By default up to 32, by the number of lines.")] = None,
    smooth_mm: Annotated[
        tuple[float, float] | None, Option(metavar="XY Z", help="The σ of the final smoothing.")
    ] = None,
    report: Annotated[Path | None, Option(help="A folder or an .html file. By default, beside the volume.")] = None,
    check: Annotated[bool, Option(help="Refuse events that differ harmfully from the described detector's.")] = True,
    json: o.Json = False,
    seed: Annotated[int, Option(help="For the simulations that give the corrections.")] = 0,
    **execution: Unpack[OnCluster],
) -> None:
    """Reconstruct a PET image, and find its hot spots."""
    volume = psloc.image(
        events,
        output,
        attenuation=attenuation,
        method=method,
        window_sigmas=window_sigmas,
        nuclide=nuclide,
        voxel_mm=voxel_mm,
        updates=updates,
        subsets=subsets,
        smooth_mm=smooth_mm,
        report=report,
        check=check,
        seed=seed,
        **execution,
    )
    print_result(volume.results, json)
