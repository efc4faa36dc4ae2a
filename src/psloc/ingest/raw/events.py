"""The way from a digitiser's run to events."""

from collections.abc import Iterator

import pyarrow as pa

from psloc.core.errors import InputError
from psloc.ingest.built_events import timed_events
from psloc.ingest.job import Converted, ImportJob
from psloc.ingest.raw.amplitudes import Converter
from psloc.ingest.raw.calibration import Calibration
from psloc.ingest.raw.reader import SATURATED, RunReader
from psloc.ingest.raw.run import OVER_THRESHOLD, RawRun
from psloc.ingest.tally import Tally
from psloc.readout.building import Window, by_time

# A channel that should have had this many records has none by chance in under one run of 10⁸.
_RECORDS_DUE = 20


def _as_they_are(reader: RunReader, tally: Tally) -> Iterator[pa.RecordBatch]:
    yield from (pa.record_batch(block) for _, block in reader)
    if reader.restart:
        tally.note(f"Beware that {reader.restart}. No events can be built until the rows are split there.")


def as_records(job: ImportJob) -> Converted:
    reader = RunReader(job.files, job.options.tables, job.tally)
    job.tally.note("These are the records as they are. For events, run psloc calibrate and give --calibration.")
    if reader.over_threshold:
        job.tally.note(f"The amplitudes are in ns, from PETsys's time-over-threshold mode. But {OVER_THRESHOLD}.")
    return Converted("singles", _as_they_are(reader, job.tally))


def _check_silent_channels(run: RawRun, calibration: Calibration, tally: Tally) -> None:
    """A channel that fired in the calibration, and never in this run, is in a file that was left out, or has died."""
    share = run.counts.sum() / max(sum(one.records for one in calibration.channels), 1)
    silent = [one for one, count in zip(calibration.channels, run.counts, strict=True) if one.gain and not count]
    if trigger := next((one for one in silent if one.end == "trigger"), None):
        raise InputError(
            f"the trigger, which is board {trigger.board}, channel {trigger.channel}, has no records: give all the "
            "files of the run"
        )
    if silent := [one for one in silent if share * one.records > _RECORDS_DUE]:
        boards = ", ".join(map(str, sorted({one.board for one in silent})))
        tally.note(
            f"{len(silent):,} channels on board {boards} fired in the calibration, and never in this run. Is a file "
            "missing? If they have died, list their crystals in readout.dead_crystals of --detector."
        )


def from_run(job: ImportJob, calibration: Calibration) -> Converted:
    convert = Converter(calibration)
    run = RawRun(job.files, job.options.tables, calibration.channels, convert.dead, job.tally, job.scratch)
    job.stack.callback(run.close)
    _check_silent_channels(run, calibration, job.tally)
    if job.tally.figures[SATURATED]:
        job.tally.note("An event with a saturated record has pile_up set, so that the analyses skip it.")
    if calibration.is_from(run.identity) and calibration.drift and calibration.drift.significant:
        convert.drift = calibration.drift
        job.tally.note("The gain's drift over this run was corrected.")
    window = Window.of(job.detector, job.options.window_ns, bool(job.detector.film_half_mm))
    built = ((raw, convert(raw), convert(late)) for raw, late in by_time(run.slabs("Building events"), window))
    chunks = timed_events(built, run.rows.rows, job)
    return Converted("events", chunks, is_calibration_run=calibration.is_from(run.identity))
