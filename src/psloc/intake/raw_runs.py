"""The way from a digitiser's run to events."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from psloc.intake import streams
from psloc.intake.routes import Job, Route
from psloc.intake.singles import Run, single_blocks
from psloc.io.formats.base import Opened
from psloc.io.tally import Tally
from psloc.readout.building import Window, by_time
from psloc.readout.calibration import Calibration, Converter

_SINGLE_TYPES = {
    "board": np.uint16,
    "channel": np.int32,
    "time_ps": np.int64,
    "amplitude": np.float32,
    "flags": np.uint32,
}


def singles_as_they_are(files: Sequence[Opened], tally: Tally) -> Iterator[pa.RecordBatch]:
    for _, block in single_blocks(files, tally):
        yield pa.record_batch({name: block[name].astype(kind) for name, kind in _SINGLE_TYPES.items()})


def as_records(job: Job) -> Route:
    job.tally.note("These are the records as they are. For events, run psloc calibrate and give --calibration.")
    return Route("singles", singles_as_they_are(job.files, job.tally), None)


def from_run(job: Job, calibration: Calibration) -> Route:
    dead = Converter(calibration, None).dead
    run = job.stack.enter_context(closing(Run(job.files, calibration.channels, dead, job.tally, job.scratch)))
    drift = calibration.drift
    drifts = drift is not None and drift.significant and drift.run == run.identity
    if drifts:
        job.tally.note("The gain's drift over this run was corrected.")
    convert = Converter(calibration, drift if drifts else None)
    window = Window.of(job.detector, job.window_ns, bool(job.detector.film_half_mm))
    built = ((raw, convert(raw), convert(late)) for raw, late in by_time(run.slabs("Building events"), window))
    return Route(
        "events",
        streams.timed_events(
            built, run.rows.rows, job.detector, True, True, job.delayed, job.tally, from_digitiser=True
        ),
        None,
    )
