"""N × count × count arrays, as the paper used, to events with neither z nor the film's energy."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from psloc.core.columns import TRUE_POSITION, Hits
from psloc.core.errors import InputError
from psloc.ingest.formats.base import Opened, Sheet
from psloc.ingest.roles import assign
from psloc.ingest.tally import Tally
from psloc.readout.topview import view_side
from psloc.setup.detector import Detector


def _as_columns(file: Opened) -> Sheet:
    """The arrays' names stand where a table's column names would."""
    return Sheet(list(file.sheets), lambda *_: iter(()), lambda: 0)


def image_events(
    files: Sequence[Opened], specs: Mapping[str, str], detector: Detector, tally: Tally
) -> Iterator[pa.RecordBatch]:
    """An image is indexed by iy and then ix. The role true_x names an N × 2 or N × 3 array of positions beside it."""
    count, geometry, first = view_side(detector), detector.geometry, 0
    for file in files:
        fitting = [name for name, sheet in file.sheets.items() if sheet.shape in ((count, count), (count, count, 1))]
        unit = specs.get("energy", "")
        own = {"energy": unit if ":" in unit else f"{fitting[0] if len(fitting) == 1 else '?'}:{unit}".rstrip(":")}
        if not fitting or (len(fitting) > 1 and ":" not in unit):
            shapes = ", ".join(f"{name} {(sheet.rows(), *sheet.shape)}" for name, sheet in file.sheets.items())
            raise InputError(
                f"{file.path} needs one N × {count} × {count} array, or --column energy=NAME:UNIT, and has {shapes}"
            )
        roles = assign(_as_columns(file), {**specs, **own}, ("energy", "true_x"), str(file.path))
        sheets = [file.sheets[role.column] for role in roles.values()]
        if roles["energy"].column not in fitting or any(
            s.shape not in ((2,), (3,)) or s.rows() != sheets[0].rows() for s in sheets[1:]
        ):
            raise InputError(
                f"{file.path}: the images must be N × {count} × {count}, and their positions N × 2 or N × 3"
            )
        for images, *truth in zip(*(sheet.blocks((), tally) for sheet in sheets), strict=True):
            energy = images["values"].reshape(-1, count * count) * np.float32(roles["energy"].factor)
            if not np.isfinite(energy).all():
                raise InputError(f"{file.path} has pixels that are not finite numbers")
            row, crystal = np.nonzero(energy > 0)
            if not geometry.exists[crystal].all():
                raise InputError(
                    f"{file.path} has energy in pixel {crystal[~geometry.exists[crystal]][0]}, where the bore is open"
                )
            offsets = np.searchsorted(row, np.arange(len(energy) + 1)).astype(np.int32)
            hits = Hits(
                offsets,
                crystal.astype(np.int32),
                energy[row, crystal].astype(np.float32),
                np.zeros(len(row), np.float32),
            )
            columns = {
                "event": first + np.arange(len(energy)),
                **hits.columns(),
                "trigger_kev": np.zeros(len(energy), np.float32),
            }
            for points in truth:
                known = [*(points["values"].T * roles["true_x"].factor), np.full(len(energy), np.nan)]
                columns |= {
                    name: pa.array(v.astype(np.float32), from_pandas=True)
                    for name, v in zip(TRUE_POSITION, known, strict=False)
                }
            tally.read, first = tally.read + len(energy), first + len(energy)
            tally.figures["negative_pixels_left_out"] += int(np.count_nonzero(energy < 0))
            yield pa.record_batch(columns)
