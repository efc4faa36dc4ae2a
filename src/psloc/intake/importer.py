"""`read`, which is `psloc import`: any file that psloc understands, to one of its own tables."""

import hashlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

from psloc.detector.description import Detector
from psloc.detector.load import DetectorLike, load_detector
from psloc.errors import InputError
from psloc.intake.images import image_events
from psloc.intake.joining import event_tables
from psloc.intake.raw_runs import as_records, from_run
from psloc.intake.routes import Job, Route
from psloc.intake.simulations import from_hits, with_truth
from psloc.io.dataset import Data, Parts
from psloc.io.formats.base import Opened
from psloc.io.formats.detect import open_files
from psloc.io.output import Chunks, PathLike
from psloc.io.provenance import COUNTS_KEY, Provenance, Step
from psloc.io.roles import parse_specs
from psloc.io.tally import Tally, in_words
from psloc.options import ImportLevel, as_list, choose
from psloc.readout.calibration import Calibration
from psloc.runner.cluster import Scheduler, on_cluster
from psloc.runner.jobs import Target
from psloc.sources.load import Source, SourceLike, is_phantom, load_phantom, load_source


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
    With a `scheduler`, one worker does the import, since events are built and numbered across all the files.
    """
    if scheduler is not None:
        return _on_a_worker(**locals())
    target = Target(output, None, None, parts, force)
    opened = open_files(as_list(files), layout)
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
        scratch = None if output is None else Path(output).parent
        job = Job(
            opened,
            described,
            point,
            chosen,
            parse_specs(columns),
            as_list(tables),
            window_ns,
            delayed,
            scratch,
            tally,
            stack,
        )
        if calibrated:
            route = from_run(job, calibrated)
        elif kind == "singles":
            if chosen or truth is not None or delayed:
                raise InputError("a digitiser's amplitudes have no unit: run psloc calibrate, and give --calibration")
            route = as_records(job)
        elif kind == "hits":
            route = from_hits(job, same_run)
        elif kind == "images":
            route = Route(
                chosen or "events", image_events(opened, job.specs, described, tally), [0], ("z_mm", "trigger_kev")
            )
        else:
            shifts, chunks = event_tables([file.parts for file in opened if file.parts], described, tally)
            route = Route(
                chosen or (stored.level if stored else "deposits"), chunks, shifts, stored.unmeasured if stored else ()
            )
        if delayed and route.shifts is not None:
            raise InputError("a delayed window needs events that are built from time stamps, and these have numbers")
        if truth is None and route.has_truth:
            truth = files
        if route.unmeasured:
            tally.note(f"The data has no {' and no '.join(route.unmeasured)}, so only models that see the image apply.")
        chunks = route.chunks if truth is None else with_truth(route, as_list(truth), job)

        def counted() -> Chunks:
            for chunk in chunks:
                tally.figures["records" if route.level == "singles" else route.level] += len(chunk)
                yield chunk
            if not tally.figures["records" if route.level == "singles" else route.level]:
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
        earlier = stored.history if stored and not any(route.shifts or ()) and stored.level != "singles" else ()
        provenance = Provenance(
            level=route.level,
            detector=described,
            source=point,
            decay=stored and stored.decay,
            unmeasured=route.unmeasured,
            history=(*earlier, step),
        )
        inputs = [file.path for file in opened]
        made = target.take(counted(), provenance, inputs, lambda: {COUNTS_KEY: json.dumps(tally.summary())})
    logging.getLogger("psloc").warning("%s", tally)
    return made


def _absolute(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [_absolute(item) for item in given]
    return Path(given).resolve() if isinstance(given, str | os.PathLike) else given


def _on_a_worker(scheduler: Scheduler, **options: Any) -> pa.Table | Path:
    """A worker has a working folder of its own, so it gets whole paths."""
    output, detector, source = options["output"], options["detector"], options["source"]
    options["parts"] = Target(output, None, scheduler, options["parts"], options["force"]).in_parts
    options |= {name: _absolute(options[name]) for name in ("files", "output", "calibration", "truth")}
    options["detector"] = detector and load_detector(detector)
    options["source"] = load_phantom(source) if source and is_phantom(source) else source
    (made,) = on_cluster(lambda given: read(**given), [options], scheduler)
    logging.getLogger("psloc").warning("%s", in_words(Parts(made).import_counts() or {}))
    return made if output is None else Path(output)


def _sizes(files: Sequence[Opened]) -> list[int]:
    """Enough to tell two inputs of the same name apart."""
    return [file.parts.rows if file.parts else file.path.stat().st_size for file in files]
