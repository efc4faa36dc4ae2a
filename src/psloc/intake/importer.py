"""`read`, which is `psloc import`: any file that psloc understands, to one of its own tables."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psloc.detector.description import Detector
from psloc.detector.load import DetectorLike, load_detector
from psloc.errors import InputError
from psloc.intake import streams
from psloc.intake.hit_tables import HitTables
from psloc.intake.images import image_events
from psloc.intake.singles import Run
from psloc.intake.truth import Truth
from psloc.io.dataset import Data
from psloc.io.formats.base import Opened
from psloc.io.formats.detect import open_files
from psloc.io.output import Chunks, PathLike
from psloc.io.provenance import COUNTS_KEY, Provenance, Step
from psloc.io.roles import assign, parse_specs
from psloc.io.sorting import Sorted
from psloc.io.tally import Tally
from psloc.options import ImportLevel, Level, as_list, choose
from psloc.readout.building import FILM, Built, Window, by_number, by_time
from psloc.readout.calibration import Calibration, Converter
from psloc.runner.cluster import Scheduler, on_cluster
from psloc.runner.jobs import Target
from psloc.sources.load import Source, SourceLike, is_phantom, load_phantom, load_source

COARSEST_TIME_NS = 0.1


@dataclass
class Job:
    """One import's files and options, and what it has to close."""

    files: list[Opened]
    detector: Detector
    level: Level | None
    specs: dict[str, str]
    window_ns: float | None
    delayed: bool
    scratch: Path | None
    tally: Tally
    stack: ExitStack


@dataclass
class Stream:
    """`shifts` has what each file's event numbers were moved by, or is None for events that were built by time."""

    level: Level
    chunks: Iterator[pa.RecordBatch]
    shifts: list[int] | None
    unmeasured: tuple[str, ...] = ()
    # Whether a table of hits repeats each event's true position in its rows.
    has_truth: bool = False


def _from_run(job: Job, calibration: Calibration) -> Stream:
    dead = Converter(calibration, None).dead
    run = job.stack.enter_context(closing(Run(job.files, calibration.channels, dead, job.tally, job.scratch)))
    drift = calibration.drift
    drifts = drift is not None and drift.significant and drift.run == run.identity
    if drifts:
        job.tally.note("The gain's drift over this run was corrected.")
    convert = Converter(calibration, drift if drifts else None)
    window = Window.of(job.detector, job.window_ns, bool(job.detector.film_half_mm))
    built = ((raw, convert(raw), convert(late)) for raw, late in by_time(run.slabs("Building events"), window))
    return Stream(
        "events",
        streams.timed_events(
            built, run.rows.rows, job.detector, True, True, job.delayed, job.tally, from_digitiser=True
        ),
        None,
    )


def _from_hits(job: Job, names: Sequence[str], same_run: bool) -> Stream:
    tables = HitTables(job.files, names, job.specs, job.detector, same_run, job.tally)
    level = job.level or tables.tables[0].sheet.level
    window = Window.of(job.detector, job.window_ns, triggered=False)
    film_rows = 0

    def rows() -> Iterator[np.ndarray]:
        nonlocal film_rows
        for block in tables.rows(window):
            film_rows += int(np.count_nonzero(block["crystal"] == FILM))
            yield block

    ordered = job.stack.enter_context(closing(Sorted(rows(), job.scratch)))
    has_film = bool(film_rows) or (tables.has["trigger"] and tables.has["event"])
    unmeasured = ("z_mm",) * (not tables.has["z"]) + ("trigger_kev",) * bool(job.detector.film_half_mm and not has_film)
    options = (job.detector, level == "events", has_film)
    if not tables.has["event"]:
        pairs = ((raw.with_z(), late.with_z()) for raw, late in by_time(ordered, window))
        chunks = streams.timed_events(
            ((one, one, late) for one, late in pairs), ordered.rows, *options, job.delayed, job.tally
        )
        return Stream(level, chunks, None, unmeasured)
    timed = tables.has["time"] and tables.coarsest_ns <= COARSEST_TIME_NS
    if tables.has["time"] and not timed:
        job.tally.note(
            f"The times were left out: they are so large that they come in steps of {tables.coarsest_ns:.2g} ns."
        )
    shifts = [max((s for (file, _), s in tables.shifts.items() if file == i), default=0) for i in range(len(job.files))]
    chunks = streams.numbered_events(map(Built.with_z, by_number(ordered)), *options, timed, job.tally)
    has_truth = all(assign(table.sheet, job.specs, ["true_x"], table.name) for table in tables.tables)
    return Stream(level, chunks, shifts, unmeasured, has_truth)


def _stored(files: Sequence[Opened]) -> Provenance | None:
    """What the files say of themselves, if they are psloc's own."""
    found = [file.parts.stored_provenance() if file.parts else None for file in files]
    stated = [(one.level, one.detector.hardware(), one.source) for one in found if one]
    if any(one != stated[0] for one in stated):
        raise InputError("the files differ in their level, detector or source: import them apart")
    return next((one for one in found if one), None)


def _detector_and_source(
    detector: DetectorLike | None,
    source: SourceLike | None,
    position: Sequence[float] | None,
    known: Calibration | Provenance | None,
) -> tuple[Detector, Source | None]:
    """The user's, or else those that a calibration or the files themselves state."""
    described = known.detector if known and detector is None else load_detector(detector or "kapae")
    if isinstance(known, Calibration):
        if described.hardware() != known.detector.hardware():
            raise InputError(f"the calibration is for the detector {known.detector.name!r}: leave --detector out")
        described = known.detector
    named = source or (known and known.source)
    if position is not None and not named:
        raise InputError("a position needs a --source")
    return described, load_source(named, position, described.crystals.half_size_mm) if named else None


def _with_truth(stream: Stream, truth: list[Data], job: Job) -> Iterator[pa.RecordBatch]:
    shifts = stream.shifts or [0]
    if len(truth) != len(shifts):
        if any(shifts):
            raise InputError("the files' event numbers collide, so give one --truth for each file, in the same order")
        shifts = [0] * len(truth)
    return map(
        Truth(truth, job.specs, "time" if stream.shifts is None else "event", shifts, job.tally).added_to, stream.chunks
    )


def read(
    files: Data | Sequence[Data],
    output: PathLike | None = None,
    *,
    detector: DetectorLike | None = None,
    source: SourceLike | None = None,
    position: Sequence[float] | None = None,
    level: ImportLevel | None = None,
    calibration: PathLike | Calibration | None = None,
    columns: Mapping[str, str] | Sequence[str] = (),
    tables: str | Sequence[str] = (),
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
    With a `scheduler`, one worker does the import, since events are built and numbered across all the files.
    """
    options = {name: value for name, value in locals().items() if name not in ("output", "scheduler", "parts", "force")}
    target = Target(output, None, scheduler, parts, force)
    if scheduler is None:
        made, tally = _imported(target, options)
    else:
        # A worker has its own working folder.
        target = Target(output and Path(output).resolve(), None, None, output is not None, force)
        options |= {name: _absolute(options[name]) for name in ("files", "calibration", "truth")}
        options |= {"detector": detector and load_detector(detector)}
        options |= {"source": load_phantom(source) if source and is_phantom(source) else source}
        ((made, tally),) = on_cluster(partial(_imported, target), [options], scheduler)
    logging.getLogger("psloc").warning("%s", tally)
    return made


def _absolute(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [_absolute(item) for item in given]
    return Path(given).resolve() if isinstance(given, str | os.PathLike) else given


def _imported(target: Target, options: dict[str, Any]) -> tuple[pa.Table | Path, Tally]:
    return _import(target, **options)


def _import(
    target: Target,
    files: Data | Sequence[Data],
    detector: DetectorLike | None,
    source: SourceLike | None,
    position: Sequence[float] | None,
    level: ImportLevel | None,
    calibration: PathLike | Calibration | None,
    columns: Mapping[str, str] | Sequence[str],
    tables: str | Sequence[str],
    truth: Data | Sequence[Data] | None,
    window_ns: float | None,
    delayed: bool,
    same_run: bool,
) -> tuple[pa.Table | Path, Tally]:
    opened = open_files(as_list(files))
    kinds = {file.kind for file in opened}
    if len(kinds) != 1:
        raise InputError(
            "give files of one kind: " + (", ".join(f"{f.path} has {f.kind}" for f in opened) or "none was given")
        )
    kind, stored, tally = kinds.pop(), _stored(opened), Tally()
    calibrated = None if calibration is None else Calibration.load(calibration)
    if calibrated and kind != "singles":
        raise InputError(f"a calibration is for a digitiser's run, but {opened[0].path} has {kind}")
    chosen = None if level is None else choose("level", level, ImportLevel)
    if stored and (
        stored.level in ("positions", "classes") or (kind == "events" and chosen not in (None, stored.level))
    ):
        raise InputError(f"{opened[0].path} holds {stored.level}, and can't be imported as {chosen or 'events'}")
    described, point = _detector_and_source(detector, source, position, calibrated or stored)
    if not (calibrated or stored or detector or kind == "singles"):
        tally.note("The detector is taken to be kapae. Name another with --detector.")

    with ExitStack() as stack:
        scratch = None if target.output is None else Path(target.output).parent
        job = Job(opened, described, chosen, parse_specs(columns), window_ns, delayed, scratch, tally, stack)
        if calibrated:
            stream = _from_run(job, calibrated)
        elif kind == "singles":
            if chosen or truth is not None or delayed:
                raise InputError("a digitiser's amplitudes have no unit: run psloc calibrate, and give --calibration")
            tally.note("These are the records as they are. For events, run psloc calibrate and give --calibration.")
            stream = Stream("singles", streams.singles_as_they_are(opened, tally), None)
        elif kind == "hits":
            stream = _from_hits(job, as_list(tables), same_run)
        elif kind == "images":
            stream = Stream(
                chosen or "events", image_events(opened, job.specs, described, tally), [0], ("z_mm", "trigger_kev")
            )
        else:
            shifts, chunks = streams.event_tables([file.parts for file in opened if file.parts], described, tally)
            stream = Stream(
                chosen or (stored.level if stored else "deposits"), chunks, shifts, stored.unmeasured if stored else ()
            )
        if delayed and stream.shifts is not None:
            raise InputError("a delayed window needs events that are built from time stamps, and these have numbers")
        if truth is None and stream.has_truth:
            truth = files
        if stream.unmeasured:
            tally.note(
                f"The data has no {' and no '.join(stream.unmeasured)}, so only models that see the image apply."
            )
        chunks = stream.chunks if truth is None else _with_truth(stream, as_list(truth), job)

        def counted() -> Chunks:
            for chunk in chunks:
                tally.figures["records" if stream.level == "singles" else stream.level] += len(chunk)
                yield chunk
            if not tally.figures["records" if stream.level == "singles" else stream.level]:
                raise InputError(f"nothing is left of {', '.join(str(file.path) for file in opened)}. {tally}")

        settings: dict[str, Any] = {
            "format": opened[0].format,
            "sizes": _sizes(opened),
            "window_ns": window_ns,
            "delayed": delayed,
            "calibrated": bool(calibrated),
        }
        # What else decides the events, by which an unfinished folder knows its own command.
        others = [
            job.specs,
            tables,
            same_run,
            calibrated and calibrated.model_dump_json(),
            truth is not None and len(as_list(truth)),
        ]
        settings["options_digest"] = hashlib.sha256(repr(others).encode()).hexdigest()[:16]
        step = Step(command="import", settings=settings, inputs=tuple(file.path.name for file in opened))
        # One of our own tables stays the same decays, so a model still knows which of them it has seen.
        earlier = stored.history if stored and not any(stream.shifts or ()) and stored.level != "singles" else ()
        provenance = Provenance(
            level=stream.level,
            detector=described,
            source=point,
            decay=stored and stored.decay,
            unmeasured=stream.unmeasured,
            history=(*earlier, step),
        )
        inputs = [file.path for file in opened]
        return target.take(counted(), provenance, inputs, lambda: {COUNTS_KEY: json.dumps(tally.summary())}), tally


def _sizes(files: Sequence[Opened]) -> list[int]:
    """Enough to tell two inputs of the same name apart."""
    return [file.parts.rows if file.parts else file.path.stat().st_size for file in files]
