"""`read`, which is `psloc import`: any file that psloc understands, to one of its own tables."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from psloc.core.errors import InputError
from psloc.core.options import ImportLevel, Level, as_list, choose
from psloc.data.arguments import checked
from psloc.data.conditions import Conditions
from psloc.data.dataset import Data, Parts
from psloc.data.output import Chunks, PathLike, real_path
from psloc.data.ownership import identity
from psloc.data.pieces import require_alike
from psloc.data.provenance import COUNTS_KEY, Provenance, Step
from psloc.data.running.cluster import Scheduler, on_cluster
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import Target
from psloc.ingest.described import detector_and_source, require_true_deposits, with_detector
from psloc.ingest.export.readers import as_exported, provenance_of
from psloc.ingest.formats.base import Opened
from psloc.ingest.formats.detect import open_files
from psloc.ingest.joining import digest, event_tables
from psloc.ingest.physical import physical_events
from psloc.ingest.raw.calibration import Calibration
from psloc.ingest.raw.events import as_records, from_run
from psloc.ingest.roles import parse_specs
from psloc.ingest.routes import Job, Route
from psloc.ingest.tables.images import image_events
from psloc.ingest.tables.simulations import from_hits, with_truth
from psloc.ingest.tally import Tally, in_words
from psloc.readout.building import Window
from psloc.setup.load_detector import DetectorLike, load_detector
from psloc.setup.load_source import SourceLike, is_phantom, load_phantom


def _opened(files: Sequence[Data], layout: str | None, is_described: bool) -> list[Opened]:
    opened = open_files([as_exported(one, is_described) for one in files], layout)
    if len({file.kind for file in opened}) != 1:
        kinds = ", ".join(f"{file.path} has {file.kind}" for file in opened)
        raise InputError(f"give files of one kind: {kinds or 'none was given'}")
    seen: dict[tuple[int, int], Data] = {}
    for index, one in enumerate(files):
        if isinstance(one, str | os.PathLike) and seen.setdefault(identity(Path(one)), index) != index:
            raise InputError(f"{one} is given twice, so its events would count twice")
    return opened


def _stored(files: Sequence[Opened], like: Data | None, with_readout: bool) -> Provenance | None:
    """What the files say of themselves, if they are psloc's own, or what the table that they are `like` does."""
    tables = [file.parts for file in files if file.parts]
    if like is not None:
        if files[0].kind not in ("events", "hits"):
            raise InputError(f"--like is for deposits and events, but {files[0].path} has {files[0].kind}")
        original = provenance_of(like, tables if files[0].kind == "events" else ())
        original.require(("deposits", "events"), "the table given to --like")
        for table in tables:
            table.stored = original
        return original
    named = [(table.name, table.stored) for table in tables if table.stored]
    if named:
        require_alike(named, with_readout)
    return named[0][1] if named else None


def _as_they_are(job: Job) -> Iterator[pa.RecordBatch]:
    """Spectra and tables of amplitudes have no unit, so they are only copied."""
    if len(job.files) > 1:
        raise InputError(f"import {job.files[0].kind} one file at a time")
    sheets = job.files[0].sheets
    names = [name for name in sheets if not job.tables or name.lower() in map(str.lower, job.tables)]
    if len(names) > 1:
        # A histogram's file may hold curves that were never filled.
        names = [
            name for name in names if any(part["counts"].any() for part in sheets[name].blocks(["counts"], Tally()))
        ]
    if len(names) != 1:
        raise InputError(f"{job.files[0].path} has the tables {', '.join(sheets)}: choose one with --table")
    for block in sheets[names[0]].blocks(sheets[names[0]].columns, job.tally):
        job.tally.read += len(chunk := pa.record_batch(block))
        yield chunk


def _route(job: Job, known: Provenance, calibration: Calibration | None, same_run: bool) -> tuple[Route, Provenance]:
    """The way from the files to chunks, and what is `known` of them, with the runs that they hold."""
    kind = job.files[0].kind
    if kind == "events":
        known, shifts, chunks = event_tables([file.parts for file in job.files if file.parts], known, job.tally)
        return Route(known.level, chunks, shifts, known.unmeasured), known
    if kind == "hits":
        route = from_hits(job, same_run)
        if known.history and (route.shifts is None or any(route.shifts)):
            raise InputError("--like needs the events' own numbers, each only once")
        return route, known
    if calibration:
        route = from_run(job, calibration)
    elif kind == "images":
        chunks = image_events(job.files, job.specs, job.detector, job.tally)
        route = Route(job.level or "events", chunks, [0], ("z_mm", "trigger_kev"))
    elif job.level or job.delayed:
        raise InputError("a digitiser's amplitudes have no unit: run psloc calibrate, and give --calibration")
    else:
        route = as_records(job) if kind == "singles" else Route(kind, _as_they_are(job), None)
    return route, known.model_copy(update={"history": ()})


def _conditions(job: Job, known: Provenance, route: Route, is_calibrated: bool) -> Conditions:
    """A table that has a history keeps the window that its events were built with."""
    before = known.conditions
    default_ns = Window.of(job.detector, None, triggered=False).after / 1e3
    window_ns = Window.of(job.detector, job.window_ns or before.window_ns, triggered=False).after / 1e3
    if job.window_ns and before.window_ns and job.window_ns != before.window_ns:
        raise InputError(
            f"these events were built with a window of {before.window_ns:g} ns, which can't be changed to "
            f"{job.window_ns:g}: import the raw run again"
        )
    return before.changed(
        window_ns=None if window_ns == default_ns else window_ns,
        delayed=job.delayed or before.delayed,
        clocks_moved=route.clocks_moved or before.clocks_moved,
        calibrated=is_calibrated or before.calibrated,
    )


def _counted(chunks: Iterator[pa.RecordBatch], level: Level, job: Job) -> Chunks:
    """Those that have rows."""
    name = level if level in ("deposits", "events") else "records"
    for chunk in filter(len, chunks):
        job.tally.figures[name] += len(chunk)
        yield chunk
    if not job.tally.figures[name]:
        raise InputError(f"nothing is left of {', '.join(str(file.path) for file in job.files)}. {job.tally}")


@checked
def read(
    files: Data | Sequence[Data],
    output: PathLike | None = None,
    *,
    detector: DetectorLike | None = None,
    source: SourceLike | None = None,
    position: Sequence[float] | None = None,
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
    if scheduler is not None:
        return _on_a_worker(**locals())
    target = Target(output, Execution(None, None, parts, force), [files, truth, like])
    opened = _opened(as_list(files), layout, is_described=bool(level) or like is not None)
    kind, stored, tally = opened[0].kind, _stored(opened, like, with_readout=detector is None), Tally()
    tally.note_all(note for file in opened for note in file.notes)
    calibrated = None if calibration is None else with_detector(Calibration.load(calibration), detector)
    if calibrated and kind != "singles":
        raise InputError(f"a calibration is for a digitiser's run, but {opened[0].path} has {kind}")
    chosen = None if level is None else choose("level", level, ImportLevel)
    if stored and stored.level != "singles":
        if not stored.has_hits or chosen not in (None, stored.level):
            raise InputError(f"{opened[0].path} holds {stored.level}, and can't be imported as {chosen or 'events'}")
        chosen = stored.level
    described, point = detector_and_source(detector, source, position, stored, calibrated)
    if not (stored or detector) and kind in ("hits", "events", "images"):
        tally.note("The detector is taken to be kapae. Name another with --detector.")

    with ExitStack() as stack:
        scratch = None if output is None else real_path(output).parent
        specs, names = parse_specs(columns), as_list(tables)
        job = Job(opened, described, point, chosen, specs, names, window_ns, delayed, scratch, tally, stack)
        known = stored or Provenance(level=chosen or "deposits", detector=described)
        route, known = _route(job, known.model_copy(update={"detector": described}), calibrated, same_run)
        if delayed and route.shifts is not None:
            raise InputError("a delayed window needs events that are built from time stamps, and these have numbers")
        if truth is not None and route.level not in ("deposits", "events"):
            raise InputError("--truth is for events: run psloc calibrate, and give --calibration")
        if route.unmeasured:
            tally.note(f"The data has no {' and no '.join(route.unmeasured)}, so only models that see the image apply.")
        conditions = _conditions(job, known, route, bool(calibrated))
        if source or calibrated:
            is_stated = source or (stored and stored.source) or route.is_calibration_run
            conditions = conditions.changed(source_assumed=not is_stated)
        made_of = route.chunks if truth is None else with_truth(route, as_list(truth), job)
        # psloc's own tables have been checked, and come through as they are.
        if route.level in ("deposits", "events") and (calibrated or like is not None or not stored):
            made_of = physical_events(
                made_of, route.level, described, None if conditions.source_assumed else point, tally
            )
        chunks = _counted(made_of, route.level, job)
        first = next(stack.enter_context(closing(chunks)))
        if route.level == "deposits" and not chosen:
            require_true_deposits(first, str(opened[0].path))

        # What else decides the events, by which an unfinished folder knows its own command.
        others = [specs, names, layout, same_run, calibrated and calibrated.model_dump_json(), truth is not None]
        settings = {
            "format": opened[0].format,
            "sizes": [file.parts.rows if file.parts else file.path.stat().st_size for file in opened],
            "digest": digest(first),
            "window_ns": window_ns,
            "delayed": delayed,
            "calibrated": bool(calibrated),
            "options_digest": hashlib.sha256(repr(others).encode()).hexdigest()[:16],
        }
        step = Step(command="import", settings=settings, inputs=tuple(file.path.name for file in opened))
        provenance = known.then(
            route.level, step, detector=described, source=point, unmeasured=route.unmeasured, conditions=conditions
        )
        every = (chunk for part in ([first], chunks) for chunk in part)
        made = target.take(every, provenance, lambda: {COUNTS_KEY: json.dumps(tally.summary())})
    logging.getLogger("psloc").warning("%s", tally)
    return made


def _absolute(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [_absolute(item) for item in given]
    return Path(given).resolve() if isinstance(given, str | os.PathLike) else given


def _on_a_worker(scheduler: Scheduler, **options: Any) -> pa.Table | Path:
    """A worker has a working folder of its own, so it gets whole paths."""
    output, detector, source = options["output"], options["detector"], options["source"]
    options["parts"] = Target(output, Execution(None, scheduler, options["parts"], options["force"])).in_parts
    options |= {name: _absolute(options[name]) for name in ("files", "output", "calibration", "truth", "like")}
    options["detector"] = detector and load_detector(detector)
    options["source"] = load_phantom(source) if source and is_phantom(source) else source
    (made,) = on_cluster(lambda given: read(**given), [options], scheduler)
    logging.getLogger("psloc").warning("%s", in_words(Parts(made).import_counts() or {}))
    return made if output is None else Path(output)
