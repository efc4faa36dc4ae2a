"""The report of `classify`: the classifier beside its baselines, and the fitted three-photon share of the sample."""

import logging
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.baselines import box_cell, box_curve, off_line_mm, passing
from psloc.analyses.positronium.classifier import is_compared
from psloc.analyses.positronium.classify.page import Classification, Reliability, RocCurve, classes_page
from psloc.analyses.positronium.classify.share import binned, fit_share
from psloc.analyses.positronium.selection import Selection
from psloc.core.columns import numbers
from psloc.core.errors import FitError
from psloc.core.options import Decay
from psloc.data.dataset import Dataset
from psloc.data.kept import cut_failure, kept
from psloc.data.output import PathLike
from psloc.data.running.execution import Execution
from psloc.engines.experiment import Experiment
from psloc.models.supply import scarcity

EFFICIENCIES, QUOTED_PERCENTAGES = np.arange(5, 100, 5) / 100, (50, 80)
# The simulation is several times the file's size, so that it adds little error, within limits that bound its time.
DECAYS_PER_EVENT, DECAYS = 4, (500_000, 3_000_000)
# The curves come from the file's first events, which are held in memory, if it has the truth of enough of each kind.
MOST_COMPARED, LEAST_OF_EACH = 2_000_000, 1000
# Few of the decays in a detector of arrays trigger, so its simulation may be so many times longer.
SCARCE_TIMES = 4
# A fit needs so many simulated events of each kind.
LEAST_SIMULATED = 20
FORCED_MODES: tuple[Decay, ...] = ("2gamma", "3gamma")
# The fit allows for a cut on the truth. A cut on measured values leaves more misfit than this.
MISFIT_OF_A_CUT = 0.005


class Compared(NamedTuple):
    """The truth and each method's variable, for the events that the classifier answers."""

    is_three: np.ndarray
    ratio: np.ndarray
    box_cell: np.ndarray
    off_line_mm: np.ndarray

    @classmethod
    def of(cls, selection: Selection, events: pa.RecordBatch, ratio: np.ndarray) -> "Compared":
        photons, detector = numbers(events["true_photons"]), selection.detector
        cell, known = box_cell(events, detector, selection.timed), is_compared(photons, detector) & np.isfinite(ratio)
        off_line = off_line_mm(events, detector, selection.source.position_mm)
        return cls(photons[known] == 3, ratio[known].astype(float), cell[known], off_line[known])

    @classmethod
    def joined(cls, parts: list["Compared"]) -> "Compared":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _simulated(selection: Selection, data: Dataset, seed: int, execution: Execution) -> Compared:
    def compared(events: pa.RecordBatch) -> Compared:
        return Compared.of(selection, events, selection.ratio(events))

    # The paper's forced modes put the annihilations in other places than the physical mixture does.
    is_forced = data.provenance.decay in FORCED_MODES and not selection.timed
    modes: tuple[Decay, ...] = FORCED_MODES if is_forced else ("physical",)
    wanted = max(DECAYS_PER_EVENT * data.rows, DECAYS[0]) * scarcity(selection.model.card)
    decays, parts = min(wanted, DECAYS[1] * (1 if selection.detector.crystals else SCARCE_TIMES)) // len(modes), []
    for mode in modes:
        experiment = Experiment(selection.detector, selection.source, mode)
        parts += selection.on_simulation(compared, decays, seed, execution, experiment)
    return Compared.joined(parts)


def _from_file(selection: Selection, data: Dataset, classes: Dataset) -> tuple[np.ndarray, Compared | None]:
    """The histogram of all answers, and the first events if their truth is enough to compare the methods."""
    counts, ratios, parts = binned(np.empty(0)), np.empty(0, np.float32), []
    for chunk in classes.chunks(["log_likelihood_ratio"]):
        ratio = numbers(chunk["log_likelihood_ratio"])
        counts += binned(ratio)
        if len(ratios) < MOST_COMPARED:
            ratios = np.append(ratios, ratio)
    if "true_photons" not in data.columns:
        return counts, None
    for events in data.chunks():
        if not len(ratios):
            break
        parts.append(Compared.of(selection, events.slice(0, len(ratios)), ratios[: len(events)]))
        ratios = ratios[len(events) :]
    own = Compared.joined(parts)
    return counts, own if min(own.is_three.sum(), (~own.is_three).sum()) >= LEAST_OF_EACH else None


def _quoted(efficiency: np.ndarray, passes: np.ndarray, events: int) -> dict[int, tuple[float, float]]:
    shares = {level: np.interp(level / 100, np.sort(efficiency), np.sort(passes)) for level in QUOTED_PERCENTAGES}
    return {level: (share, np.sqrt(share * (1 - share) / events)) for level, share in shares.items()}


def _reliability(probability: np.ndarray, is_three: np.ndarray) -> Reliability:
    tenth = (10 * probability).astype(int).clip(max=9)
    size, claimed, found = (np.bincount(tenth, values)[np.unique(tenth)] for values in (None, probability, is_three))
    return Reliability(claimed=claimed / size, found=found / size, error=np.sqrt(found * (1 - found / size) + 1) / size)


def write_report(
    selection: Selection, data: Dataset, classes: Dataset, output: PathLike, seed: int, execution: Execution
) -> None:
    simulated, (counts, own) = _simulated(selection, data, seed, execution), _from_file(selection, data, classes)
    if (fewer := min(simulated.is_three.sum(), (~simulated.is_three).sum())) < LEAST_SIMULATED:
        raise FitError(
            f"the events are classified, but there is no report: of {len(simulated.ratio):,} simulated events only "
            f"{fewer} are of the rarer kind, which is too few to fit a share with"
        )
    fit = fit_share(counts, binned(simulated.ratio[~simulated.is_three]), binned(simulated.ratio[simulated.is_three]))
    failure = fit.failure
    if not failure and fit.misfit > MISFIT_OF_A_CUT:
        failure = cut_failure(data, kept(data), "three-photon share")
    # The box cuts are chosen on the even events, so every method is measured on the odd ones.
    every = own or simulated
    odd = Compared(*(column[1::2] for column in every))
    curves = {
        "classifier": (EFFICIENCIES, passing(odd.ratio, odd.is_three, EFFICIENCIES)),
        "best box cuts": box_curve(every.box_cell, every.is_three, EFFICIENCIES),
        "two-photon reconstruction": (EFFICIENCIES, passing(odd.off_line_mm, odd.is_three, EFFICIENCIES)),
    }
    result = Classification(
        failure=failure,
        misfit=fit.misfit,
        three_photon_share=fit.share,
        error=fit.error,
        events=int(counts.sum()),
        timing=selection.timed,
        seed=seed,
        roc_from="this file" if own else "a simulation",
        roc={name: RocCurve(efficiency=x, two_photons_passing=y) for name, (x, y) in curves.items()},
        roc_events=len(odd.ratio),
        passing={name: _quoted(x, y, (~odd.is_three).sum()) for name, (x, y) in curves.items()},
        reliability=_reliability(selection.probability(odd.ratio, odd.is_three.mean()), odd.is_three),
    )
    result._fit = fit
    classes_page(selection.description, result, fit).write(output, result, execution.force)
    if failure:
        raise FitError(f"{failure}. The report in {output} shows it", result)
    logging.getLogger("psloc").info("The fitted three-photon share is %.4f ± %.4f", fit.share, fit.error)
