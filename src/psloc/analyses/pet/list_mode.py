"""A scan in list mode. Its lines of response wait in scratch files, so that memory does not limit their number."""

import tempfile
from collections.abc import Generator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.pet.finders import LineFinder
from psloc.analyses.pet.lines import ENDS, ByClass, count_of
from psloc.analyses.pet.psf import CLASSES, WidthClasses
from psloc.analyses.pet.timing import Clocked, clocked
from psloc.core.columns import MEASURED, without_pile_up
from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.data.output import writing
from psloc.data.running.chunks import run
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import results_of
from psloc.models.fingerprint import Fingerprint


class ListMode(NamedTuple):
    """What imaging keeps of a scan, or of one chunk of it."""

    lines: ByClass
    events: int
    fingerprint: Fingerprint
    times: list[Clocked]


def _chunks(
    finder: LineFinder, classes: WidthClasses, data: Dataset, threads: int | None
) -> Generator[ListMode, None, None]:
    detector, runs = data.provenance.detector, data.provenance.runs

    def of_chunk(events: pa.RecordBatch) -> ListMode:
        lines = classes.split(find(without_pile_up(events)), detector)
        times = clocked(events, runs) if "time_ps" in data.columns else []
        return ListMode(lines, len(events), Fingerprint.of(events, detector), times)

    with finder.started(detector) as find:
        yield from run(of_chunk, data.chunks((*MEASURED, "time_ps", "pile_up")), data.rows, threads, "Finding lines")


def list_mode(
    data: Dataset, finder: LineFinder, classes: WidthClasses, execution: Execution, scratch: Path | None = None
) -> ListMode:
    """Each class has a file in `scratch`, which has no name, and so never outlives us. A line takes 12 bytes."""
    scratch = scratch or Path(tempfile.gettempdir())
    events, fingerprint, times = 0, Fingerprint._make(0 for _ in Fingerprint._fields), []
    with ExitStack() as stack:
        with writing(scratch):
            files = [stack.enter_context(tempfile.TemporaryFile(dir=scratch, buffering=0)) for _ in range(CLASSES)]
        for chunk in results_of(partial(_chunks, finder, classes), data, execution, "Finding lines"):
            with writing(scratch):
                for file, own in zip(files, chunk.lines, strict=True):
                    own.tofile(file)
            events, fingerprint = events + chunk.events, fingerprint.plus(chunk.fingerprint)
            times += chunk.times
        mapped = [np.memmap(file, np.int16, "r+") if file.tell() else np.empty(0, np.int16) for file in files]
    lines = [np.asarray(own).reshape(-1, len(ENDS)) for own in mapped]
    if not count_of(lines):
        raise InputError(f"none of the {events:,} events in {data.name} gives a line of response through the bore")
    return ListMode(lines, events, fingerprint, times)
