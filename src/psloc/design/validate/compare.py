"""`validate`: the fast engine against Geant4, or any two tables of deposits against each other."""

import time
from collections.abc import Sequence
from typing import Any

from psloc.core.columns import MEASURED
from psloc.core.errors import InputError
from psloc.core.options import Decay, Device, resolve_seed, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Parts
from psloc.data.output import PathLike, check_report
from psloc.data.running.chunks import run, split
from psloc.design.validate.gaps import OBSERVABLES, TOLERANCE, Histograms, gaps
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.geant4.engine import baseline_rate
from psloc.setup.load_detector import DetectorLike
from psloc.setup.load_source import SourceLike


def speed_ratio(experiment: Experiment, decays: int) -> dict[str, float]:
    """Decays per CPU second on one core, start-up excluded. Geant4 gets `decays`, and the engine 200 times as many."""
    geant4 = baseline_rate(experiment, decays)
    engine = Engine(experiment, 0)
    engine(range(engine.chunk_events))
    started = time.thread_time()
    for chunk in split(range(200 * decays), engine.chunk_events):
        engine(chunk)
    fast = 200 * decays / (time.thread_time() - started)
    return {"fast_per_s": fast, "geant4_per_s": geant4, "ratio": fast / geant4}


def _simulated(simulator: Engine, label: str, decays: int, threads: int | None) -> Histograms:
    return Histograms.of(run(simulator, split(range(decays), simulator.chunk_events), decays, threads, label))


def _stored(table: Data) -> Histograms:
    data = Parts(table)
    data.require_columns(MEASURED)
    if provenance := data.stored:
        provenance.require(["deposits"], data.name)
    if not data.rows:
        raise InputError(f"{data.name} has no rows")
    return Histograms.of(data.checked_chunks(provenance.detector if provenance else None))


@checked
def validate(
    first: Data | None = None,
    second: Data | None = None,
    output: PathLike | None = None,
    *,
    detector: DetectorLike | None = None,
    source: SourceLike | None = None,
    position: Sequence[float] | None = None,
    decay: Decay = "physical",
    events: float = 100_000,
    device: Device = "cpu",
    seed: int | None = None,
    threads: int | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Compare two tables of deposits or, given a `source`, `events` decays of Geant4 with ten times as many of ours.

    Returns the nine `gaps`, whether all of them agree, and for the engines their `speed`. `output` gets a report.
    """
    check_report(output, force, [first, second])
    results: dict[str, Any] = {}
    if first is not None and second is not None and source is None and detector is None:
        names, lead = ("first", "second"), f"The first is {Parts(first).name}, and the second {Parts(second).name}."
        ours, theirs = _stored(first), _stored(second)
    elif first is None and second is None and source is not None:
        experiment = Experiment.of(detector or "kapae", source, position, decay)
        decays, seed = whole_number("events", events, 100, 10**9), resolve_seed(seed)
        fast = Engine(experiment, seed, "fast", device)
        # A missing GPU is named before Geant4 spends minutes.
        fast.started()
        theirs = _simulated(Engine(experiment, seed, "geant4"), "Geant4", decays, threads)
        ours = _simulated(fast, "The fast engine", 10 * decays, threads)
        results = {"seed": seed, "speed": speed_ratio(experiment, min(decays, 10_000))}
        names = ("fast engine", "Geant4")
        lead = f"{experiment.source} in {experiment.detector.name}, with {experiment.decay} decays and seed {seed}."
    else:
        raise InputError("give either two tables of deposits, or a --source (and --detector) for both engines to run")
    rows = gaps(ours, theirs)
    results = {
        "agrees": all(row["agrees"] for row in rows),
        "decays": [ours.decays, theirs.decays],
        "gaps": rows,
    } | results
    if output is not None:
        _write_report(output, lead, names, (ours, theirs), results, force)
    return results


def _write_report(
    output: PathLike, lead: str, names: tuple[str, str], pair: tuple[Histograms, Histograms], results: dict, force: bool
) -> None:
    from psloc.design.validate.page import comparison_figure
    from psloc.report.page import Page

    page = Page(f"The two simulations {'agree' if results['agrees'] else 'disagree'}", lead)
    if speed := results.get("speed"):
        page.text(
            f"On one core the fast engine does {speed['fast_per_s']:,.0f} decays a second, which is "
            f"{speed['ratio']:.0f} times Geant4's {speed['geant4_per_s']:,.0f} with its standard list and a 0.7 mm "
            "cut. The distributions are from its option 4 list with a 0.1 mm cut."
        )
    page.table(
        f"A gap is the largest difference between two cumulative distributions. {TOLERANCE} is allowed, and in "
        f"quadrature what chance gives with {pair[0].decays:,} and {pair[1].decays:,} decays.",
        [
            {
                "Observable": OBSERVABLES[row["observable"]].label,
                "Gap": "missing" if row["gap"] is None else f"{row['gap']:.4f}",
                "Allowed": f"{row['allowed']:.4f}",
                "Verdict": "agrees" if row["agrees"] else "disagrees",
            }
            for row in results["gaps"]
        ],
    )
    caption = f"True values over all decays. Each ratio is the {names[0]} over {names[1]}."
    page.figure("distributions", caption, comparison_figure(*pair, names, results["gaps"]))
    page.write(output, results, force)
