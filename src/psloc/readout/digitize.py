"""`digitize`: a table of deposits to one of events."""

from functools import partial
from pathlib import Path
from typing import Unpack, overload

import pyarrow as pa

from psloc.core.description import differences
from psloc.core.errors import InputError
from psloc.core.options import InParts, Scheduler
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.folder import seed_for
from psloc.data.kept import overall_share
from psloc.data.output import Chunks, PathLike
from psloc.data.running.chunks import run
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import TableJob, Target
from psloc.engines.experiment import Experiment
from psloc.readout.digitiser import Digitiser, digitised
from psloc.readout.intrinsic import without_intrinsic
from psloc.readout.timeline import activity_for, whole_blocks
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike, load_detector


def _digitised(digitiser: Digitiser, data: Dataset, threads: int | None) -> Chunks:
    chunks = whole_blocks(data.chunks(), data.name, digitiser.timeline) if digitiser.timeline else data.chunks()
    return run(digitiser, chunks, data.rows, threads, "Digitising")


class _Options(InParts, total=False):
    detector: DetectorLike | None
    activity_bq: float | None
    intrinsic: bool
    seed: int | None


@overload
def digitize(deposits: Data, output: None = None, **options: Unpack[_Options]) -> pa.Table: ...
@overload
def digitize(deposits: Data, output: PathLike, **options: Unpack[_Options]) -> Path: ...
@checked
def digitize(
    deposits: Data,
    output: PathLike | None = None,
    *,
    detector: DetectorLike | None = None,
    activity_bq: float | None = None,
    intrinsic: bool = True,
    seed: int | None = None,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    parts: bool = False,
    force: bool = False,
) -> pa.Table | Path:
    """Smear the hits, apply the sums and windows, and keep the events that trigger, with their numbers.

    `activity_bq` lays the decays out in time, with pile-up, dead time and radioactive decay. By default a phantom or
    the source intrinsic has its own activity, and a point source none. In crystals of lutetium, their own decays then
    join, unless `intrinsic` is false. `detector` reads the same deposits out in another way: it may differ from the
    file's in its readouts and in the trigger's threshold. Returns the table or, with `output`, its path.
    """
    data = Dataset(deposits, "deposits")
    described, source = data.provenance.detector, data.provenance.source
    if detector is not None:
        simulated, described = described, load_detector(detector)
        if changed := differences(described.hardware(), simulated.hardware()):
            raise InputError(f"only the readout can change after simulating, but {'; '.join(changed)}")
        described = described.model_copy(update={"positronium": simulated.positronium, "solids": simulated.solids})
    described = described if intrinsic else without_intrinsic(described)
    target, seed = Target(output, Execution(threads, scheduler, parts, force)), seed_for(output, seed)
    if activity_bq is None and source and source.kind != "point":
        # An imported table does not say, and a simulated one's voxel maps may have moved since.
        activity_bq = data.provenance.conditions.activity_bq or Experiment.of(described, source).activity_bq
    activity = activity_for(activity_bq, source, data.last_event() + 1 if activity_bq else 0)
    # With no film in the data, every decay in it is taken to have triggered.
    blind = "trigger_kev" in data.provenance.unmeasured
    if blind and activity:
        raise InputError(f"{data.name} has no film to open the windows, so it can't be laid out in time")
    provenance = digitised(data.provenance.model_copy(update={"detector": described}), seed, activity, data.label)
    table = TableJob(
        partial(_digitised, Digitiser(described, seed, activity=activity, source=source, has_film=not blind)),
        provenance.under(kept_before=overall_share(data)),
        "Digitising",
        f"none of the {data.rows:,} decays in {data.name} triggers ({_trigger_rule(described)})",
    )
    return target.make(table, data)


def _trigger_rule(detector: Detector) -> str:
    if detector.trigger.kind == "film":
        return f"the film must see over trigger.threshold_kev = {detector.trigger.threshold_kev:g}"
    readout = detector.readouts[0]
    needed = f"two {readout.sum}s" if detector.trigger.kind == "coincidence" else f"a {readout.sum}"
    rules = [f"{needed} must see over readout.threshold_kev = {readout.threshold_kev:g}"]
    if readout.window_kev:
        rules.append(f"within window_kev = [{readout.window_kev[0]:g}, {readout.window_kev[1]:g}]")
    if readout.coincidence_ns and detector.trigger.kind == "coincidence":
        rules.append(f"within half of coincidence_ns = {readout.coincidence_ns:g}")
    return ", ".join(rules)
