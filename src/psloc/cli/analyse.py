"""The commands that train and analyse. Each hands its options, by name, to the function in `psloc`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import psloc
from psloc.cli import options as o
from psloc.cli.printing import print_json, print_scores, print_table
from psloc.options import Inputs, ModelKind, Recipe

commands = Typer()


def _without(options: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key != name}


@commands.command()
def reproduce(
    output: o.Folder,
    events: Annotated[float | None, Option(metavar="N", help="Decays of each source. By default 400000.")] = None,
    paper_scale: Annotated[
        bool, Option("--paper-scale", help="A million decays and the paper's recipe: hours.")
    ] = False,
    engine: o.EngineOption = "fast",
    seed: o.Seed = None,
    threads: o.Threads = None,
    force: o.Force = False,
) -> None:
    """Make every table and figure of the KAPAE paper."""
    results = psloc.reproduce(**locals())
    print_table([{"finding": row["finding"], "verdict": row["verdict"]} for row in results["findings"]])
    report = (output / "report.html").resolve()
    print(f"The report is {report}")
    if sys.stdout.isatty() and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)):
        import webbrowser

        webbrowser.open(report.as_uri())


@commands.command()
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
    threads: o.Threads = None,
    force: o.Force = False,
) -> None:
    """Train a model on a file, or straight from the engine."""
    scores = psloc.train(**locals()).card.training["faults"][0]
    print(
        f"Wrote {output}. On fresh simulated events: " + ", ".join(f"{k} {v:.3f}" for k, v in list(scores.items())[2:])
    )


@commands.command()
def locate(
    events: o.Events,
    output: o.Output,
    method: Annotated[str, Option(help="centre, kmeans, cnn, posterior, or a model file.")] = "posterior",
    cut: o.CutOption = None,
    regions: Annotated[bool, Option("--regions", help="List the cells of each 68% region.")] = False,
    check: o.Check = True,
    threads: o.Threads = None,
    force: o.Force = False,
) -> None:
    """Estimate where each positron annihilated."""
    psloc.locate(**locals())


@commands.command()
def evaluate(
    positions: Annotated[list[Path], Argument(help="Tables of positions with truth.")],
    output: o.Report = None,
    json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Score positions, beside always answering the centre."""
    results = psloc.evaluate(positions, output=output, force=force)
    print_json(results) if json else print_scores(results["rmse"])


@commands.command()
def classify(
    events: o.Events,
    output: o.Output,
    model: o.Classifier = None,
    three_photon_share: Annotated[float | None, Option(help="The prior. By default, the physical mixture's.")] = None,
    timing: o.Timing = None,
    report: Annotated[Path | None, Option(help="A folder for the ROC curves and the fitted share.")] = None,
    check: o.Check = True,
    seed: o.Seed = None,
    threads: o.Threads = None,
    force: o.Force = False,
) -> None:
    """Give each event its probability of three photons."""
    psloc.classify(**locals())


@commands.command()
def lifetime(
    events: o.Events,
    output: o.Report = None,
    components: Annotated[int, Option(help="Lifetimes to fit besides the prompt peak.")] = 2,
    json: o.Json = False,
    threads: o.Threads = None,
    force: o.Force = False,
) -> None:
    """Fit the spectrum of annihilation times."""
    results = psloc.lifetime(**_without(locals(), "json"))
    if json:
        return print_json(results)
    for component in results["components"]:
        print("{lifetime_ns:.2f} ± {lifetime_ns_error:.2f} ns, {share:.2%} ± {share_error:.2%}".format(**component))
    print("σ {sigma_ns:.3f} ± {sigma_ns_error:.3f} ns, deviance {deviance:.0f}/{degrees_of_freedom}".format(**results))
    if not results["converged"]:
        raise psloc.InputError("the fit did not converge: try fewer --components")


@commands.command()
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
    threads: o.Threads = None,
    force: o.Force = False,
) -> None:
    """Measure the CPT-odd coefficient of three-photon decays."""
    results = psloc.asymmetry(**_without(locals(), "json"))
    if json:
        return print_json(results)
    print("C = {coefficient:.4f} ± {error:.4f} (statistical)".format(**results) + ", blinded" * results["blinded"])
    print(
        "Scale errors: {polarisation_scale_error:.0%} polarisation, {simulation_scale_error:.1%} simulation".format(
            **results
        )
    )
