"""The commands that make, convert and describe data."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Exit, Option, Typer

import psloc
from psloc.cli import options as o
from psloc.cli.printing import print_result
from psloc.core.errors import InputError
from psloc.core.options import ImportLevel, InParts, Local

commands = Typer()


@commands.command()
@o.with_execution
def simulate(
    source: o.Source,
    events: o.Decays,
    output: o.Output,
    detector: o.Detector = "kapae",
    engine: o.EngineOption = "fast",
    decay: o.DecayOption = "physical",
    cpt: o.Cpt = 0.0,
    position: o.Position = None,
    seed: o.Seed = None,
    first_event: Annotated[int, Option(help="The first decay's number, to continue a run of the same seed.")] = 0,
    device: o.DeviceOption = "cpu",
    **execution: Unpack[InParts],
) -> None:
    """Simulate decays, and write every one's true deposits."""
    psloc.simulate(
        source,
        events,
        output,
        detector=detector,
        engine=engine,
        decay=decay,
        cpt=cpt,
        position=position,
        seed=seed,
        first_event=first_event,
        device=device,
        **execution,
    )


@commands.command()
@o.with_execution
def digitize(
    deposits: Annotated[Path, Argument(help="A table of deposits.")],
    output: o.Output,
    detector: Annotated[str | None, Option(help="The same detector with another readout or trigger threshold.")] = None,
    activity_bq: o.ActivityBq = None,
    intrinsic: o.Intrinsic = True,
    seed: o.Seed = None,
    **execution: Unpack[InParts],
) -> None:
    """Smear the deposits, and keep the events that trigger."""
    psloc.digitize(
        deposits, output, detector=detector, activity_bq=activity_bq, intrinsic=intrinsic, seed=seed, **execution
    )


@commands.command("import")
def import_(
    files: Annotated[list[Path], Argument(help="Files of one kind: all those of one raw run, or tables to join.")],
    output: o.Output,
    detector: o.MaybeDetector = None,
    source: o.MaybeSource = None,
    position: o.Position = None,
    level: Annotated[
        ImportLevel | None, Option(case_sensitive=False, help="True deposits, or measured events.")
    ] = None,
    like: Annotated[
        Path | None, Option(help="The psloc table that these were made from, to restore what another program dropped.")
    ] = None,
    calibration: Annotated[Path | None, Option(help="What calibrate wrote, to turn a raw run into events.")] = None,
    columns: Annotated[
        list[str] | None, Option("--column", metavar="ROLE=NAME:UNIT", help="As in energy=Edep:MeV.")
    ] = None,
    tables: o.Tables = None,
    layout: o.Layout = None,
    truth: Annotated[list[Path] | None, Option(help="A table of true annihilation points.")] = None,
    window_ns: o.WindowNs = None,
    delayed: Annotated[
        bool, Option("--delayed", help="Take the hits of the delayed window, which are random.")
    ] = False,
    same_run: Annotated[
        bool, Option("--same-run", help="Equal event numbers in different files are one event.")
    ] = False,
    scheduler: o.Scheduler = None,
    parts: o.Parts = False,
    force: o.Force = False,
) -> None:
    """Bring in a real run, or another program's simulation."""
    psloc.read(
        files,
        output,
        detector=detector,
        source=source,
        position=position,
        level=level,
        like=like,
        calibration=calibration,
        columns=columns or [],
        tables=tables or [],
        layout=layout,
        truth=truth or None,
        window_ns=window_ns,
        delayed=delayed,
        same_run=same_run,
        scheduler=scheduler,
        parts=parts,
        force=force,
    )


@commands.command()
@o.with_execution
def calibrate(
    files: Annotated[list[Path], Argument(help="The files of one source run.")],
    source: o.Source,
    output: o.Folder,
    detector: o.Detector = "kapae",
    position: o.Position = None,
    channel_map: Annotated[Path | None, Option(help="Your cabling. By default, what channel-map writes.")] = None,
    tables: o.Tables = None,
    layout: o.Layout = None,
    window_ns: o.WindowNs = None,
    **execution: Unpack[Local],
) -> None:
    """Fit each channel's gain, the resolution, the z scales and the delays."""
    calibration = psloc.calibrate(
        files,
        output,
        source=source,
        detector=detector,
        position=position,
        channel_map=channel_map,
        tables=tables or [],
        layout=layout,
        window_ns=window_ns,
        **execution,
    )
    print_result(f"{calibration}\nThe fits are in {output / 'report.html'}")


@commands.command()
def channel_map(output: o.Output, detector: o.Detector = "kapae", force: o.Force = False) -> None:
    """Write a channel map, to edit to your cabling."""
    psloc.channel_map(output, detector=detector, force=force)


@commands.command()
def export(
    subject: Annotated[
        str, Argument(metavar="FILE", help="A table, a model, or a shipped model like posterior-kapae-F18.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="A .csv, .root, .bin (raw CoMPASS) or .onnx file.")],
    activity_bq: Annotated[
        float | None, Option(help="For a raw run. By default 10000, or 5 times the crystals' own if more.")
    ] = None,
    gain_spread: Annotated[float | None, Option(help="For a raw run, as in 0.15.")] = None,
    dark_hz: Annotated[float | None, Option(help="For a raw run: dark counts a second in each channel.")] = None,
    dead_channels: Annotated[int | None, Option(help="For a raw run: how many.")] = None,
    drift: Annotated[float | None, Option(help="For a raw run: the gain's change from start to end.")] = None,
    seed: o.Seed = None,
    force: o.Force = False,
) -> None:
    """Write CSV, a ROOT tree, a raw run to rehearse on, or ONNX."""
    psloc.export(
        subject,
        output,
        activity_bq=activity_bq,
        gain_spread=gain_spread,
        dark_hz=dark_hz,
        dead_channels=dead_channels,
        drift=drift,
        seed=seed,
        force=force,
    )


@commands.command()
def info(
    file: Annotated[str, Argument(help="Any file that psloc reads, a preset or a shipped model.")],
    layout: o.Layout = None,
    json: o.Json = False,
) -> None:
    """Describe a file."""
    print_result(psloc.info(file, layout=layout), json)


@commands.command()
def show(
    output: Annotated[Path, Option("--output", "-o", help="A .png, .pdf or .svg file.")],
    subject: Annotated[str | None, Argument(metavar="[FILE]", help="A table, a detector or a phantom.")] = None,
    detector: Annotated[str | None, Option(help="A preset or a TOML file. FILE is then a phantom in it.")] = None,
    source: Annotated[str | None, Option(help="An isotope, a phantom or intrinsic, to draw in the detector.")] = None,
    hits: Annotated[bool, Option("--hits", help="Map all of a table's hits, in place of one event.")] = False,
    event: Annotated[int | None, Option(help="The event's number. By default, the first with hits.")] = None,
    method: Annotated[str | None, Option(help="The posterior model for the map.")] = None,
    force: o.Force = False,
) -> None:
    """Draw a detector, a phantom, an event, or a map of hits or positions."""
    if detector and subject:
        from psloc.setup.source import is_phantom_file

        if source or not is_phantom_file(Path(subject)):
            raise InputError(f"beside --detector, {subject} can only be a phantom, in place of --source")
        source = subject
    shown = psloc.load_detector(detector) if detector else subject or "kapae"
    psloc.show(shown, output, event=event, method=method, source=source, hits=hits, force=force)


@commands.command()
@o.with_execution
def validate(
    first: Annotated[Path | None, Argument(help="Two tables of deposits, in place of running the engines.")] = None,
    second: Annotated[Path | None, Argument(hidden=True)] = None,
    output: o.Report = Path("validation"),
    detector: o.MaybeDetector = None,
    source: o.MaybeSource = None,
    position: o.Position = None,
    decay: o.DecayOption = "physical",
    events: Annotated[
        float, Option(metavar="N", help="Geant4's decays. The fast engine does ten times as many.")
    ] = 100_000,
    seed: o.Seed = None,
    device: o.DeviceOption = "cpu",
    **execution: Unpack[Local],
) -> None:
    """Compare the fast engine with Geant4. Exits 1 if they disagree."""
    result = psloc.validate(
        first,
        second,
        output,
        detector=detector,
        source=source,
        position=position,
        decay=decay,
        events=events,
        seed=seed,
        device=device,
        **execution,
    )
    print_result(result)
    raise Exit(not result.agrees)


@commands.command()
def setup_geant4(
    existing: Annotated[Path | None, Option("--from", help="A folder that already has the data.")] = None,
) -> None:
    """Find or install the data that --engine geant4 needs."""
    for name, folder in psloc.setup_geant4(existing).items():
        print(f"{name}={folder}")
