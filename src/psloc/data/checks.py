"""Whether a chunk is what its columns promise. Compiled kernels rely on this, as they check no index."""

import numpy as np
import pyarrow as pa

from psloc.core.columns import COLUMNS, MEASURED, OF_HITS, XY, numbers, with_columns
from psloc.core.errors import InputError
from psloc.setup.detector import Detector


def conformed(batch: pa.RecordBatch, name: str) -> pa.RecordBatch:
    """`batch` with each of our columns in its declared type."""
    # In a table of positions, each coordinate is one number.
    ours = set(COLUMNS) - (set() if "crystal" in batch.schema.names else {*XY, "z_mm"})
    changed = {}
    for field in batch.schema:
        if field.name in ours and field.type != (wanted := COLUMNS[field.name]):
            try:
                changed[field.name] = batch[field.name].cast(wanted)
            except pa.ArrowException as error:
                raise InputError(f"{name}: the column {field.name} is {field.type}, not {wanted} ({error})") from None
    return with_columns(batch, changed) if changed else batch


def check_events(batch: pa.RecordBatch, detector: Detector | None, name: str) -> None:
    """Refuse nulls, lists that differ in length, unknown crystals, and energies that are no numbers."""
    present = [column for column in dict.fromkeys((*MEASURED, *OF_HITS)) if column in batch.schema.names]
    for column in present:
        if batch[column].null_count:
            raise InputError(f"{name}: the column {column} has empty (null) rows")
    lists = [column for column in present if column in OF_HITS]
    lengths = {column: np.diff(batch[column].offsets.to_numpy()) for column in lists}
    for column in lists[1:]:
        if not np.array_equal(lengths[column], lengths[lists[0]]):
            raise InputError(f"{name}: {column} and {lists[0]} must have one entry for each hit, but differ in length")
    for column in present:
        values = numbers(batch[column].flatten() if column in lists else batch[column])
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise InputError(f"{name}: the column {column} has values that are null, NaN or infinite")
        if column in ("energy_kev", "trigger_kev") and values.min(initial=0) < 0:
            raise InputError(f"{name}: the column {column} has a negative energy, {values.min():g}")
        if column == "crystal" and detector:
            exists = detector.geometry.exists
            if values.min(initial=0) < 0 or values.max(initial=0) >= len(exists) or not exists[values].all():
                stranger = next(value for value in values if not detector.geometry.has(value))
                raise InputError(f"{name}: crystal {stranger} does not exist in the detector {detector.name!r}")
