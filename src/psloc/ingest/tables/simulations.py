"""The ways from another simulation's tables of hits, or its images, to deposits or events."""

from collections.abc import Iterator, Mapping
from contextlib import closing

import numpy as np
import pyarrow as pa

from psloc.core.columns import TRUE_POSITION, XY, Hits, measured_columns
from psloc.core.errors import InputError
from psloc.data.sorting import Sorted
from psloc.ingest.built_events import numbered_events, timed_events
from psloc.ingest.formats.base import Opened, Sheet
from psloc.ingest.job import Converted, ImportJob
from psloc.ingest.roles import Role, assign
from psloc.ingest.tables.hit_tables import HitTables
from psloc.ingest.tables.truth import with_truth_of_hits
from psloc.readout.building import by_number, by_time
from psloc.readout.topview import view_side

# Times that are stored in coarser steps are left out. It is well under the default time resolution of 2 ns.
COARSEST_TIME_NS = 0.1


def _optional_columns(hits: HitTables, job: ImportJob) -> set[str]:
    """Those of time_ns, time_ps and pile_up that numbered events get."""
    found = {column for role, column in (("pile_up", "pile_up"), ("event_time", "time_ps")) if role in hits.roles}
    if "time" not in hits.roles:
        return found
    lacks_film_time = job.detector.film_half_mm and not (hits.film_files or hits.all_relative)
    if hits.coarsest_ns > COARSEST_TIME_NS:
        job.tally.note(
            f"The times were left out: they are so large that they come in steps of {hits.coarsest_ns:.2g} ns."
        )
    elif lacks_film_time and "trigger" in hits.roles:
        job.tally.note(
            "The times were left out: they are on the run's clock, and nothing gives the film's time to count them "
            "from. Give the film a row in each event, as crystal −1."
        )
    else:
        found |= {"time_ns", "time_ps"} if hits.clock else {"time_ns"}
        if lacks_film_time:
            job.tally.note("With no rows from the film, times count from each event's first hit.")
    return found


def from_hits(job: ImportJob) -> Converted:
    hits = HitTables(job)
    level, numbering = job.level or hits.tables[0].sheet.level, hits.numbering
    ordered = job.stack.enter_context(closing(Sorted(hits.rows(), job.scratch)))
    if job.stored and job.stored.history and (not numbering or numbering.is_renumbered):
        raise InputError("--like needs the events' own numbers, each only once")
    has_film, apply_trigger = bool(hits.film_files) or {"trigger", "event"} <= hits.roles, level == "events"
    if numbering:
        optional, are_pairs = _optional_columns(hits, job), hits.tables[0].is_paired
        chunks = numbered_events(by_number(ordered), job, apply_trigger, has_film, optional, are_pairs)
    else:
        pairs = ((raw.with_z(), late.with_z()) for raw, late in by_time(ordered, hits.window, from_film=True))
        chunks = timed_events(((one, one, late) for one, late in pairs), ordered.rows, job, apply_trigger, has_film)
    measured = np.array([lattice.measured for lattice in job.detector.geometry.lattices])
    lacks = {
        **dict.fromkeys(XY, not hits.has_xy and measured[:, :2].any()),
        "z_mm": "z" not in hits.roles and measured[:, 2].any(),
        "trigger_kev": job.detector.film_half_mm and not has_film,
    }
    unmeasured, clocks_moved = tuple(filter(lacks.get, lacks)), bool(hits.clock and hits.clock.shifts_ps)
    return Converted(level, with_truth_of_hits(chunks, job, hits), bool(numbering), unmeasured, clocks_moved)


def _image_roles(file: Opened, specs: Mapping[str, str], count: int) -> dict[str, Role]:
    """The array of images, as the energy, and any N × 2 or N × 3 array of positions beside it, as true_x."""
    fitting = [name for name, sheet in file.sheets.items() if sheet.shape in ((count, count), (count, count, 1))]
    spec = specs.get("energy", "")
    if not fitting or (len(fitting) > 1 and ":" not in spec):
        shapes = ", ".join(f"{name} {(sheet.rows(), *sheet.shape)}" for name, sheet in file.sheets.items())
        raise InputError(
            f"{file.path} needs one N × {count} × {count} array, or --column energy=NAME:UNIT, and has {shapes}"
        )
    if ":" not in spec:
        spec = f"{fitting[0]}:{spec}"
    # The arrays' names stand where a table's column names would.
    names = Sheet(list(file.sheets), lambda *_: iter(()), lambda: 0)
    roles = assign(names, {**specs, "energy": spec}, ("energy", "true_x"), str(file.path))
    images, *truth = (file.sheets[role.column] for role in roles.values())
    truth_fits = all(one.shape in ((2,), (3,)) and one.rows() == images.rows() for one in truth)
    if roles["energy"].column not in fitting or not truth_fits:
        raise InputError(f"{file.path}: the images must be N × {count} × {count}, and their positions N × 2 or N × 3")
    return roles


def image_events(job: ImportJob) -> Iterator[pa.RecordBatch]:
    """An image is indexed by iy and then ix, as the top view is. Each lit pixel becomes a hit in its first crystal."""
    count, tally = view_side(job.detector), job.tally
    for file in job.files:
        roles = _image_roles(file, job.options.specs, count)
        sheets = [file.sheets[role.column] for role in roles.values()]
        for images, *truth in zip(*(sheet.blocks((), tally) for sheet in sheets), strict=True):
            energy = images["values"].reshape(-1, count * count) * np.float32(roles["energy"].factor)
            if not np.isfinite(energy).all():
                raise InputError(f"{file.path} has pixels that are not finite numbers")
            row, crystal = np.nonzero(energy > 0)
            if (absent := crystal[~job.detector.geometry.exists[crystal]]).size:
                raise InputError(f"{file.path} has energy in pixel {absent[0]}, where the bore is open")
            events, kev = len(energy), energy[row, crystal].astype(np.float32)
            offsets = np.searchsorted(row, np.arange(events + 1)).astype(np.int32)
            hits = Hits(offsets, crystal.astype(np.int32), kev, np.zeros_like(kev))
            columns = measured_columns(tally.read + np.arange(events), hits, np.zeros(events, np.float32), None)
            for points in truth:
                known = [*(points["values"].T * roles["true_x"].factor), np.full(events, np.nan)]
                for name, values in zip(TRUE_POSITION, known, strict=False):
                    columns[name] = pa.array(values.astype(np.float32), from_pandas=True)
            tally.read += events
            tally.figures["negative_pixels_left_out"] += int(np.count_nonzero(energy < 0))
            yield pa.record_batch(columns)
