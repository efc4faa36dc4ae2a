"""`read`, which is `psloc import`: any file that psloc understands, to one of its own tables."""

import hashlib
import json
import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

import numpy as np
import pyarrow as pa

from psloc.core.columns import XY, Hits, with_columns
from psloc.core.errors import InputError
from psloc.core.options import ImportLevel, Scheduler, as_list, choose
from psloc.data.arguments import checked
from psloc.data.dataset import Data
from psloc.data.output import Chunks, PathLike, real_path
from psloc.data.provenance import COUNTS_KEY, Conditions, Provenance, Step
from psloc.data.running.cluster import on_cluster
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import Target
from psloc.ingest.job import Converted, ImportJob, ImportOptions
from psloc.ingest.joining import digest, event_tables
from psloc.ingest.physical import physical_events, require_true_deposits
from psloc.ingest.raw.calibration import Calibration
from psloc.ingest.raw.events import as_records, from_run
from psloc.ingest.roles import parse_specs
from psloc.ingest.tables.simulations import from_hits, image_events
from psloc.ingest.tables.truth import with_truth_by_number, with_truth_by_time
from psloc.ingest.tally import Tally
from psloc.readout.building import Window
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike, load_detector
from psloc.setup.source import SourceLike, is_phantom, load_phantom


def _copied(job: ImportJob) -> Iterator[pa.RecordBatch]:
    """Spectra and tables of amplitudes have no unit, so they are only copied."""
    file, *others = job.files
    if others:
        raise InputError(f"import {file.kind} one file at a time")
    sheets = [file.sheets[name] for name in file.named(job.options.tables)]
    if len(sheets) > 1:
        # A histogram's file may hold curves that were never filled.
        sheets = [one for one in sheets if any(block["counts"].any() for block in one.blocks(["counts"], Tally()))]
    if len(sheets) != 1:
        raise InputError(f"{file.path} has the tables {', '.join(file.sheets)}: choose one with --table")
    for block in sheets[0].blocks(sheets[0].columns, job.tally):
        chunk = pa.record_batch(block)
        job.tally.read += len(chunk)
        yield chunk


def _converted(job: ImportJob) -> tuple[Converted, Provenance]:
    """The files' rows with their truth, and the provenance that they had before this import."""
    kind, options = job.files[0].kind, job.options
    before = job.stored or Provenance(level=job.level or "deposits", detector=job.detector)
    before = before.model_copy(update={"detector": job.detector})
    if kind == "hits":
        return from_hits(job), before
    if kind == "events":
        before, shifts, chunks = event_tables([file.parts for file in job.files if file.parts], before, job.tally)
        chunks = with_truth_by_number(chunks, job, shifts)
        return Converted(before.level, chunks, is_numbered=True, unmeasured=before.unmeasured), before
    if kind == "images":
        chunks = with_truth_by_number(image_events(job), job)
        converted = Converted(job.level or "events", chunks, is_numbered=True, unmeasured=("z_mm", "trigger_kev"))
    elif job.calibration:
        converted = from_run(job, job.calibration)
        converted.chunks = with_truth_by_time(converted.chunks, job)
    elif job.level or options.delayed:
        raise InputError("a digitiser's amplitudes have no unit: run psloc calibrate, and give --calibration")
    elif options.truth is not None:
        raise InputError("--truth is for events: run psloc calibrate, and give --calibration")
    else:
        converted = as_records(job) if kind == "singles" else Converted(kind, _copied(job))
    return converted, before.model_copy(update={"history": ()})


def _conditions(job: ImportJob, converted: Converted, before: Conditions) -> Conditions:
    """A table that has a history keeps the window that its events were built with."""
    options = job.options
    window = Window.of(job.detector, options.window_ns or before.window_ns, triggered=False)
    if options.window_ns and before.window_ns and options.window_ns != before.window_ns:
        raise InputError(
            f"these events were built with a window of {before.window_ns:g} ns, which can't be changed to "
            f"{options.window_ns:g}: import the raw run again"
        )
    if options.delayed and converted.is_numbered:
        raise InputError("a delayed window needs events that are built from time stamps, and these have numbers")
    source_assumed = before.source_assumed
    if options.source or job.calibration:
        source_assumed = not (options.source or (job.stored and job.stored.source) or converted.is_calibration_run)
    return before.changed(
        window_ns=None if window == Window.of(job.detector, None, triggered=False) else window.after / 1e3,
        delayed=options.delayed or before.delayed,
        clocks_moved=converted.clocks_moved or before.clocks_moved,
        calibrated=bool(job.calibration) or before.calibrated,
        source_assumed=source_assumed,
    )


def _with_our_xy(detector: Detector, level: str, chunk: pa.RecordBatch) -> pa.RecordBatch:
    """Arrays' deposits have x and y, as have events whose readout measures them. Unknown ones are the crystal's."""
    has_xy = set(XY) <= set(chunk.schema.names)
    if not (detector.measures_xy or (detector.arrays and level == "deposits")):
        return chunk.drop_columns(XY) if has_xy and detector.arrays else chunk
    if has_xy:
        return chunk
    hits = Hits.of(chunk)
    return with_columns(chunk, hits.columns(None, detector.geometry.centre_mm[hits.crystal, :2].astype(np.float32)))


def _kept_chunks(job: ImportJob, converted: Converted, source_assumed: bool) -> Chunks:
    """Those that have rows, less the impossible events. psloc's own tables come through as they are."""
    chunks, level, has_hits = converted.chunks, converted.level, converted.level in ("deposits", "events")
    if has_hits and (job.calibration or job.options.like is not None or not job.stored):
        chunks = physical_events(chunks, level, job.detector, None if source_assumed else job.source, job.tally)
        chunks = map(partial(_with_our_xy, job.detector, level), chunks)
    name = level if has_hits else "records"
    for chunk in filter(len, chunks):
        job.tally.figures[name] += len(chunk)
        yield chunk
    if not job.tally.figures[name]:
        raise InputError(f"nothing is left of {', '.join(str(file.path) for file in job.files)}. {job.tally}")


def _step(job: ImportJob, first: pa.RecordBatch) -> Step:
    """By these settings an unfinished folder tells whether the same import resumes it."""
    options, calibration = job.options, job.calibration and job.calibration.model_dump_json()
    others = [options.specs, options.tables, options.layout, options.same_run, calibration, options.truth is not None]
    settings = {
        "format": job.files[0].format,
        "sizes": [file.parts.rows if file.parts else file.path.stat().st_size for file in job.files],
        "digest": digest(first),
        "window_ns": options.window_ns,
        "delayed": options.delayed,
        "calibrated": bool(calibration),
        "options_digest": hashlib.sha256(repr(others).encode()).hexdigest()[:16],
    }
    return Step(command="import", settings=settings, inputs=tuple(file.path.name for file in job.files))


def _import(target: Target, options: ImportOptions) -> tuple[pa.Table | Path, Tally]:
    job = ImportJob(options, scratch=None if target.output is None else real_path(target.output).parent)
    with job.stack:
        converted, before = _converted(job)
        level, unmeasured = converted.level, converted.unmeasured
        if unmeasured:
            job.tally.note(f"The data has no {' and no '.join(unmeasured)}, so only models that see the image apply.")
        conditions = _conditions(job, converted, before.conditions)
        chunks = job.stack.enter_context(closing(_kept_chunks(job, converted, conditions.source_assumed)))
        first = next(chunks)
        if level == "deposits" and not job.level:
            require_true_deposits(first, str(job.files[0].path))
        changes = {"detector": job.detector, "source": job.source, "unmeasured": unmeasured, "conditions": conditions}
        provenance = before.then(level, _step(job, first), **changes)
        every = (chunk for part in ([first], chunks) for chunk in part)
        return target.take(every, provenance, lambda: {COUNTS_KEY: json.dumps(job.tally.summary())}), job.tally


def _absolute(given: Any) -> Any:
    if isinstance(given, list):
        return [_absolute(item) for item in given]
    return Path(given).resolve() if isinstance(given, str | os.PathLike) else given


def _for_a_worker(target: Target, options: ImportOptions) -> tuple[Target, ImportOptions]:
    """A worker has a working folder of its own, so it gets absolute paths, and a phantom in place of its file."""
    source = load_phantom(options.source) if options.source and is_phantom(options.source) else options.source
    files, truth, like = _absolute([options.files, options.truth, options.like])
    local = Target(_absolute(target.output), replace(target.execution, scheduler=None, parts=target.in_parts))
    return local, replace(options, files=files, truth=truth, like=like, source=source)


class _Options(TypedDict, total=False):
    detector: DetectorLike | None
    source: SourceLike | None
    position: Collection[float] | None
    level: ImportLevel | None
    like: Data | None
    calibration: PathLike | Calibration | None
    columns: Mapping[str, str] | Sequence[str]
    tables: str | Sequence[str]
    layout: str | None
    truth: Data | Sequence[Data] | None
    window_ns: float | None
    delayed: bool
    same_run: bool
    scheduler: Scheduler | None
    parts: bool
    force: bool


@overload
def read(files: Data | Sequence[Data], output: None = None, **options: Unpack[_Options]) -> pa.Table: ...
@overload
def read(files: Data | Sequence[Data], output: PathLike, **options: Unpack[_Options]) -> Path: ...
@checked
def read(
    files: Data | Sequence[Data],
    output: PathLike | None = None,
    *,
    detector: DetectorLike | None = None,
    source: SourceLike | None = None,
    position: Collection[float] | None = None,
    level: ImportLevel | None = None,
    like: Data | None = None,
    calibration: PathLike | Calibration | None = None,
    columns: Mapping[str, str] | Sequence[str] = (),
    tables: str | Sequence[str] = (),
    layout: str | None = None,
    truth: Data | Sequence[Data] | None = None,
    window_ns: float | None = None,
    delayed: bool = False,
    same_run: bool = False,
    scheduler: Scheduler | None = None,
    parts: bool = False,
    force: bool = False,
) -> pa.Table | Path:
    """Turn other programs' files, or tables in memory, into deposits or events, and log the rows used and dropped.

    A digitiser's run becomes events with a `calibration`, and otherwise a table of its records. `columns` names the
    columns and units that neither the format nor the names give, as in {"energy": "Edep:MeV"}. `tables` chooses among a
    file's trees. `truth` is a table of annihilation points. Rows with no event numbers are grouped within `window_ns`;
    `delayed` gives each event the hits of its delayed window. `same_run` says that files share their event numbers.
    `like` is the psloc table that the data was made from, by a program that dropped its metadata, and restores that.
    With a `scheduler`, one worker does the import, since events are built and numbered across all the files.
    """
    target = Target(output, Execution(scheduler=scheduler, parts=parts, force=force), [files, truth, like])
    options = ImportOptions(
        files=as_list(files),
        detector=None if detector is None else load_detector(detector),
        source=source,
        position=position,
        level=None if level is None else choose("level", level, ImportLevel),
        like=like,
        calibration=None if calibration is None else Calibration.load(calibration),
        specs=parse_specs(columns),
        tables=as_list(tables),
        layout=layout,
        truth=None if truth is None else as_list(truth),
        window_ns=window_ns,
        delayed=delayed,
        same_run=same_run,
    )
    if scheduler is None:
        made, tally = _import(target, options)
    else:
        target, options = _for_a_worker(target, options)
        [(made, tally)] = on_cluster(partial(_import, target), [options], scheduler)
    logging.getLogger("psloc").warning("%s", tally)
    return made if output is None else Path(output)
