"""What shows that a model's arrays are damaged, where no checksum does. It needs no PyTorch."""

from collections.abc import Iterator

import numpy as np

from psloc.models.arrays import Arrays
from psloc.models.fingerprint import DEPARTURES, Fingerprint
from psloc.models.task import Task

# Trained weights are never exactly zero for this many in a row. A lost disk sector zeroes at least 128.
LONGEST_ZEROS = 32
# Sound weights stay below about 10. Far larger ones overflow in the network.
LARGEST_WEIGHT = 1e6


def _has_zero_run(values: np.ndarray) -> bool:
    nonzero = np.flatnonzero(np.concatenate([[True], values.ravel() != 0, [True]]))
    return bool(np.diff(nonzero).max() > LONGEST_ZEROS)


def _in_values(arrays: Arrays, positive: tuple[str, ...]) -> Iterator[str]:
    for name, values in arrays.items():
        if values.dtype.kind not in "fi" or not np.isfinite(values).all():
            yield f"some of its weights are not numbers, in {name}"
        elif name in positive and not (values > 0).all():
            yield f"{name} should be above zero"
        elif name.startswith("network.") and _has_zero_run(values):
            yield f"{name} has a stretch of zeros"
        elif name.endswith((".weight", ".bias")) and (abs(values.astype(float)) > LARGEST_WEIGHT).any():
            yield f"{name} has weights that are far too large"


def _in_guard(arrays: Arrays, pixels: int) -> Iterator[str]:
    """There is a fingerprint for each of a few simulated samples, and a limit and an error for each departure."""
    samples = max(np.size(arrays.get("guard.events", ())), 1)
    shapes = {name: (samples,) if name in ("events", "log_film") else (samples, pixels) for name in Fingerprint._fields}
    for name, shape in (shapes | {f"limit.{name}": (2,) for name in DEPARTURES}).items():
        values = arrays.get(f"guard.{name}")
        if values is None or values.shape != shape:
            yield f"guard.{name} is missing or misshapen"
        elif name not in ("z", "z_squared", "log_film") and ((values < 0).any() or not values.any(axis=-1).all()):
            yield f"guard.{name} is negative or empty"
    if arrays["guard.energy"][arrays["guard.hits"] == 0].any():
        yield "guard.hits and guard.energy disagree"


def damage_in(arrays: Arrays, task: Task, pixels: int) -> str | None:
    """The first thing that is wrong with the arrays of a model for this task, whose top view has so many pixels."""
    checks = [_in_values(arrays, (*task.positive_arrays, "guard.events")), task.damage(arrays)]
    if task.has_point_source:
        checks.append(_in_guard(arrays, pixels))
    return next((found for check in checks for found in check), None)
