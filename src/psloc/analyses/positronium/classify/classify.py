"""`classify`: each event's probability of three photons."""

from functools import partial
from pathlib import Path
from typing import Unpack, overload

import pyarrow as pa

from psloc.analyses.positronium.selection import Selection
from psloc.core.columns import answered, answers_batch
from psloc.core.errors import InputError
from psloc.core.options import InParts, Scheduler, resolve_seed
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_report
from psloc.data.provenance import Step
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import TableJob, Target
from psloc.models.card import Model


class _Options(InParts, total=False):
    model: str | Path | Model | None
    three_photon_share: float | None
    timing: bool | None
    report: PathLike | None
    check: bool
    seed: int | None


@overload
def classify(events: Data, output: None = None, **options: Unpack[_Options]) -> pa.Table: ...
@overload
def classify(events: Data, output: PathLike, **options: Unpack[_Options]) -> Path: ...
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
    made = target.make(TableJob(job, provenance, "Classifying", if_empty, partial(answered, "p_three_photon")), data)
    if report is not None:
        from psloc.analyses.positronium.classify.report import write_report

        write_report(selection, data, Dataset(made), report, seed, Execution(threads, force=force))
    return made
