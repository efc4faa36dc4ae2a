"""What shows that a model's arrays are damaged, where no checksum does. It needs no PyTorch."""

from collections.abc import Iterator

import numpy as np

from psloc.models.arrays import Arrays
from psloc.models.fingerprint import DEPARTURES, Fingerprint

# Trained weights are never exactly zero for this many in a row. A lost disk sector zeroes at least 128.
LONGEST_ZEROS = 32
# Sound weights stay below about 10. Far larger ones overflow in the network.
LARGEST_WEIGHT = 1e6
# No cell of the posterior lies further from the axis, as `localisation.cells` numbers them.
FURTHEST_CELL_MM = 30_000
_POSITIVE = ("network.met", "network.spread_mm", "guard.events")


def _has_zero_run(values: np.ndarray) -> bool:
    nonzero = np.flatnonzero(np.concatenate([[True], values.ravel() != 0, [True]]))
    return bool(np.diff(nonzero).max() > LONGEST_ZEROS)


def _in_values(arrays: Arrays) -> Iterator[str]:
    for name, values in arrays.items():
        if values.dtype.kind not in "fi" or not np.isfinite(values).all():
            yield f"some of its weights are not numbers, in {name}"
        elif name in _POSITIVE and not (values > 0).all():
            yield f"{name} should be above zero"
        elif name.startswith("network.") and _has_zero_run(values):
            yield f"{name} has a stretch of zeros"
        elif name.endswith((".weight", ".bias")) and (abs(values.astype(float)) > LARGEST_WEIGHT).any():
            yield f"{name} has weights that are far too large"


def _in_cells(arrays: Arrays) -> Iterator[str]:
    corners = arrays.get("network.corners", np.empty(0))
    if corners.ndim != 2 or corners.shape[1] != 2 or not len(corners):
        yield "network.corners is missing or misshapen"
    elif abs(corners).max() > FURTHEST_CELL_MM or not np.array_equal(np.unique(corners.round(), axis=0), corners):
        yield "network.corners is not a sorted list of cells"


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


def damage_in(arrays: Arrays, kind: str, pixels: int) -> str | None:
    """The first thing that is wrong with the arrays of a model of this kind, whose top view has so many pixels."""
    checks = [_in_values(arrays)]
    if kind == "posterior":
        checks.append(_in_cells(arrays))
    if kind != "interactions":
        checks.append(_in_guard(arrays, pixels))
    return next((found for check in checks for found in check), None)
