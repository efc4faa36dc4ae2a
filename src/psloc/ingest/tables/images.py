"""N × count × count arrays, as the paper used, to events with neither z nor the film's energy."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from psloc.core.columns import TRUE_POSITION, Hits
from psloc.core.errors import InputError
from psloc.ingest.formats.base import Opened, Sheet
from psloc.ingest.job import ImportJob
from psloc.ingest.roles import Role, assign
from psloc.readout.topview import view_side


def _roles(file: Opened, specs: Mapping[str, str], count: int) -> dict[str, Role]:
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
    count, tally, first = view_side(job.detector), job.tally, 0
    for file in job.files:
        roles = _roles(file, job.options.specs, count)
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
            hits = Hits(offsets, crystal.astype(np.int32), kev, np.zeros_like(kev)).columns()
            columns = {"event": first + np.arange(events), **hits, "trigger_kev": np.zeros(events, np.float32)}
            for points in truth:
                known = [*(points["values"].T * roles["true_x"].factor), np.full(events, np.nan)]
                for name, values in zip(TRUE_POSITION, known, strict=False):
                    columns[name] = pa.array(values.astype(np.float32), from_pandas=True)
            tally.read, first = tally.read + events, first + events
            tally.figures["negative_pixels_left_out"] += int(np.count_nonzero(energy < 0))
            yield pa.record_batch(columns)
