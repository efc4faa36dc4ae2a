"""`classify`: each event's probability of three photons, and a report on the selection and the sample."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.classify.share import EDGES, binned, fit_share
from psloc.analyses.positronium.selection import Selection
from psloc.core.columns import answered, answers_batch, numbers
from psloc.core.errors import FitError, InputError
from psloc.core.options import Decay, resolve_seed
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.kept import cut_failure, kept
from psloc.data.output import PathLike, check_report
from psloc.data.provenance import Step
from psloc.data.running.cluster import Scheduler
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import Table, Target
from psloc.engines.experiment import Experiment
from psloc.models.card import Model

EFFICIENCIES = np.arange(5, 100, 5) / 100
MOST_COMPARED = 2_000_000
LEAST_OF_EACH = 1000
FORCED_MODES: tuple[Decay, ...] = ("2gamma", "3gamma")
# A cut on the events may be one on their truth, which the fit allows for. Any other leaves more misfit than this.
MISFIT_OF_A_CUT = 0.005


def _compared(selection: Selection, events: pa.RecordBatch, ratio: np.ndarray) -> np.ndarray:
    """Rows of the true photons and of each method's variable, for the events that have both."""
    from psloc.analyses.positronium.baselines import box_cell, off_line_mm

    detector = selection.detector
    rows = np.array(
        [
            numbers(events["true_photons"]),
            ratio,
            box_cell(events, detector, selection.timed),
            off_line_mm(events, detector),
        ]
    )
    return rows[:, (rows[0] >= 2) & np.isfinite(ratio)]


def _curves(rows: np.ndarray, selection: Selection) -> dict[str, Any]:
    from psloc.analyses.positronium.baselines import box_curve, passing

    # The box cuts are chosen on the even events, so every method is measured on the odd ones.
    is_three, (_, ratio, _, off_line) = rows[0, 1::2] == 3, rows[:, 1::2]
    curves = {
        "classifier": (EFFICIENCIES, passing(ratio, is_three, EFFICIENCIES)),
        "best box cuts": box_curve(rows[2].astype(int), rows[0] == 3, EFFICIENCIES),
        "two-photon reconstruction": (EFFICIENCIES, passing(off_line, is_three, EFFICIENCIES)),
    }
    shares = {
        name: {level: np.interp(level / 100, *np.sort(curve)) for level in (50, 80)} for name, curve in curves.items()
    }
    probability = selection.probability(ratio, is_three.mean())
    group = (10 * probability).astype(int).clip(max=9)
    size, claimed, found = (np.bincount(group, values)[np.unique(group)] for values in (None, probability, is_three))
    return {
        "roc": {name: {"efficiency": curve[0], "two_photons_passing": curve[1]} for name, curve in curves.items()},
        "roc_events": len(ratio),
        "passing": {
            name: {k: (p, np.sqrt(p * (1 - p) / (~is_three).sum())) for k, p in at.items()}
            for name, at in shares.items()
        },
        "reliability": {
            "claimed": claimed / size,
            "found": found / size,
            "error": np.sqrt(found * (1 - found / size) + 1) / size,
        },
    }


def _counts_and_own(selection: Selection, data: Dataset, classes: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The histogram of the answers and, where there is truth, `_compared` of the first events."""
    counts, first, own = np.zeros(len(EDGES) - 1, int), np.empty(0, np.float32), [np.empty((4, 0))]
    for chunk in classes.chunks(["log_likelihood_ratio"]):
        ratio = numbers(chunk["log_likelihood_ratio"])
        counts, first = counts + binned(ratio), np.append(first, ratio) if len(first) < MOST_COMPARED else first
    for events in data.chunks() if "true_photons" in data.columns else ():
        if not len(first):
            break
        own.append(_compared(selection, events.slice(0, len(first)), first[: len(events)]))
        first = first[len(events) :]
    return counts, np.concatenate(own, axis=1)


def _write_report(
    selection: Selection, data: Dataset, classes: Dataset, report: PathLike, seed: int, threads: int | None, force: bool
) -> None:
    from psloc.analyses.positronium.classify.page import classes_page

    decays = int(np.clip(4 * data.rows, 500_000, 3_000_000))
    # The paper's forced modes put the annihilations in other places than the physical mixture does.
    is_forced = data.provenance.decay in FORCED_MODES and not selection.timed
    modes: tuple[Decay, ...] = FORCED_MODES if is_forced else ("physical",)
    parts = [
        part
        for mode in modes
        for part in selection.on_simulation(
            lambda events: _compared(selection, events, selection.ratio(events)),
            decays // len(modes),
            seed,
            threads,
            experiment=Experiment(selection.detector, selection.source, mode),
        )
    ]
    simulated, (counts, stored) = np.concatenate(parts, axis=1), _counts_and_own(selection, data, classes)
    share = fit_share(counts, *(binned(simulated[1, simulated[0] == photons]) for photons in (2, 3)))
    has_both = min((stored[0] == 2).sum(), (stored[0] == 3).sum()) >= LEAST_OF_EACH
    failure = share.failure
    if not failure and share.misfit > MISFIT_OF_A_CUT:
        failure = cut_failure(data, kept(data), "three-photon share")
    results = {
        "failure": failure,
        "misfit": share.misfit,
        "three_photon_share": share.share,
        "error": share.error,
        "events": int(counts.sum()),
        "timing": selection.timed,
        "seed": seed,
        "roc_from": "this file" if has_both else "a simulation",
        **_curves(stored if has_both else simulated, selection),
    }
    lead = f"{data.label}: {selection.source} in {selection.detector.name}"
    page = classes_page(lead, results, share, EDGES)
    page.failed(failure)
    page.write(report, results, force)
    if failure:
        raise FitError(f"{failure}. The report in {report} shows it", results)
    logging.getLogger("psloc").info("The fitted three-photon share is %.4f ± %.4f", share.share, share.error)


@checked
def classify(
    events: Data,
    output: PathLike | None = None,
    *,
    model: str | Path | Model | None = None,
    three_photon_share: float | None = None,
    timing: bool | None = None,
    report: PathLike | None = None,
    check: bool = True,
    seed: int | None = None,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    parts: bool = False,
    force: bool = False,
) -> pa.Table | Path:
    """Give each event `p_three_photon`, with the shipped classifier that fits or with `model`.

    The prior is `three_photon_share`, by default that of the physical mixture. Times are used if the file has them,
    unless `timing` is False. `report` gets the ROC curves and the fitted share of the sample.
    """
    if three_photon_share is not None and not 0 < three_photon_share < 1:
        raise InputError(f"the three-photon share must lie between 0 and 1, not {three_photon_share}")
    data, seed = Dataset(events, "events"), resolve_seed(seed)
    target = Target(output, Execution(threads, scheduler, parts, force), [events, model])
    check_report(report, force, [events, model])
    selection = Selection(data, model, timing)

    def classes(chunk: pa.RecordBatch) -> pa.RecordBatch:
        ratio = selection.ratio(chunk)
        found = {"p_three_photon": selection.probability(ratio, three_photon_share), "log_likelihood_ratio": ratio}
        return answers_batch(chunk, found)

    share = selection.physical_share if three_photon_share is None else three_photon_share
    settings = {**selection.model.identity, "three_photon_share": share, "timing": selection.timed, "checked": check}
    provenance = data.provenance.then("classes", Step(command="classify", settings=settings, inputs=(data.label,)))
    job, if_empty = partial(selection.over, classes, check), f"no event in {data.name} has hits to classify"
    made = target.make(Table(job, provenance, "Classifying", if_empty, partial(answered, "p_three_photon")), data)
    if report is not None:
        _write_report(selection, data, Dataset(made), report, seed, threads, force)
    return made
