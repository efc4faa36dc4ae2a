"""What a raw run knows of a detector: each crystal by itself, read by one sensor or by two at the ends of an axis."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, keep_hits, numbers, with_columns
from psloc.engines.decays import LATE_NS
from psloc.geometry.crystals import CrystalTable
from psloc.setup.arrays import OwnReadout
from psloc.setup.detector import Detector
from psloc.setup.readout import NOT_MEASURED


class Bars(NamedTuple):
    """By crystal: its centre, and the direction from its low end to its high end, which is 0 if it has one sensor."""

    centre_mm: np.ndarray
    direction: np.ndarray
    length_mm: np.ndarray

    @classmethod
    def of(cls, geometry: CrystalTable) -> "Bars":
        axis = np.where(geometry.one_sensor, 2, geometry.measured.argmax(axis=1))
        direction = geometry.module_axes[geometry.module, axis] * ~geometry.one_sensor[:, None]
        return cls(geometry.centre_mm, direction, geometry.size_mm[np.arange(len(axis)), axis])

    def along_mm(self, crystal: np.ndarray, z_mm: np.ndarray, xy_mm: np.ndarray | None) -> np.ndarray:
        """How far hits lie from their bars' centres. Without `xy_mm`, the bars lie along z."""
        along = (z_mm - self.centre_mm[crystal, 2]) * self.direction[crystal, 2]
        if xy_mm is not None:
            along += ((xy_mm - self.centre_mm[crystal, :2]) * self.direction[crystal, :2]).sum(axis=1)
        return along


def _own_keys(detector: Detector) -> list[dict[str, Any]]:
    return [array.readout.model_dump() if array.readout else {} for array in detector.arrays]


def _with_own_keys(detector: Detector, keys: Sequence[Mapping[str, Any]]) -> Detector:
    readouts = (OwnReadout.model_construct(**own) if own else None for own in keys)
    arrays = (array.model_copy(update={"readout": own}) for array, own in zip(detector.arrays, readouts, strict=True))
    return detector.model_copy(update={"arrays": tuple(arrays)})


def in_every_array(detector: Detector, **keys: Any) -> Detector:
    """With these keys of the readout, which no array then has of its own."""
    others = [{key: value for key, value in own.items() if key not in keys} for own in _own_keys(detector)]
    return _with_own_keys(detector.with_readout(**keys), others)


def in_each_array(detector: Detector, keys: Sequence[Mapping[str, Any]]) -> Detector:
    """With some keys for each of its parts. Those of a sole part go into `[readout]`."""
    if len(keys) == 1:
        return in_every_array(detector, **keys[0])
    return _with_own_keys(detector, [own | dict(new) for own, new in zip(_own_keys(detector), keys, strict=True)])


def as_recorded(detector: Detector) -> Detector:
    """A crystal that measures several axes has one channel, from which no position follows."""
    is_lost = [sum(lattice.measured) > 1 for lattice in detector.geometry.lattices]
    if not any(is_lost):
        return detector
    keys = [{"position_sigma_mm": NOT_MEASURED} if lost else {} for lost in is_lost]
    own = _own_keys(detector)
    for lost, of_array in zip(is_lost, own, strict=False):
        if lost:
            of_array.pop("z_sigma_mm", None)
    return in_each_array(_with_own_keys(detector, own), keys)


def crystal_by_crystal(detector: Detector) -> Detector:
    """As its channels see it, before any sums and windows. The threshold of a sum is not one of its crystals'."""
    keys = [{} if readout.sum == "crystal" else {"threshold_kev": 0.0} for readout in detector.readouts]
    return in_every_array(
        in_each_array(as_recorded(detector), keys), sum="crystal", window_kev=None, coincidence_ns=None
    )


def isomers_apart(deposits: pa.RecordBatch) -> list[pa.RecordBatch]:
    """The prompt hits, and then any isomers' hits as decays of their own, which is how a digitiser sees them."""
    if "time_ns" not in deposits.schema.names or not (late := numbers(deposits["time_ns"].flatten()) > LATE_NS).any():
        return [deposits]
    isomers = keep_hits(deposits, late)
    hits, times = Hits.of(isomers), np.zeros(np.count_nonzero(late), np.float32)
    # Other numbers give them other noise.
    anew = {"event": ~numbers(isomers["event"]), "trigger_kev": np.zeros(hits.rows, np.float32)}
    isomers = with_columns(isomers, anew | {"time_ns": hits.columns(times)["time_ns"]})
    return [keep_hits(deposits, ~late), isomers.filter(np.diff(hits.offsets) > 0)]
