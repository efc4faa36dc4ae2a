"""The arrays that an engine fills, and the chunk of deposits that they become."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import TRUE_POSITION, Hits, measured_columns

if TYPE_CHECKING:
    from psloc.engines.experiment import Experiment

# A deposit this long after its decay is an isomer's. It is a hit of its own, even in a crystal that has a prompt one.
LATE_NS = 1e6

FLOATS = ("trigger_kev", *TRUE_POSITION, "true_delay_ns", "true_spin_normal", "true_normal_z")
TRIGGER_KEV, X_MM, DELAY_NS, SPIN_NORMAL, NORMAL_Z = 0, 1, 4, 5, 6
CODES = ("true_photons", "true_state")
PHOTONS, STATE = range(2)
# Where each of the annihilation's two hardest photons first left energy in a crystal. They are never stored.
FIRSTS = tuple(f"true_first{photon}_{name}" for photon in (1, 2) for name in ("x_mm", "y_mm", "z_mm", "crystal"))
DIRECT, PARA, ORTHO, IN_FLIGHT = range(1, 5)


class Decays(NamedTuple):
    """Hits end to end, as in `Hits`, and a row of `floats` or `codes` for each other column."""

    offsets: np.ndarray
    crystal: np.ndarray
    energy_kev: np.ndarray
    z_mm: np.ndarray
    time_ns: np.ndarray
    x_mm: np.ndarray
    y_mm: np.ndarray
    floats: np.ndarray
    codes: np.ndarray
    # By decay, the `FIRSTS`. It has no rows unless they are wanted.
    firsts: np.ndarray

    @classmethod
    def empty(cls, rows: int, room: int, with_firsts: bool = False) -> "Decays":
        energy, z, time, x, y = np.empty((5, room), np.float32)
        floats, codes = np.zeros((len(FLOATS), rows), np.float32), np.zeros((len(CODES), rows), np.int8)
        firsts = np.full((rows if with_firsts else 0, len(FIRSTS)), np.nan, np.float32)
        offsets, crystal = np.zeros(rows + 1, np.int32), np.empty(room, np.int32)
        return cls(offsets, crystal, energy, z, time, x, y, floats, codes, firsts)

    def with_more_room(self) -> "Decays":
        return Decays._make([self.offsets, *(np.resize(column, 2 * len(column)) for column in self[1:7]), *self[7:]])

    def batch(self, events: range, experiment: "Experiment") -> pa.RecordBatch:
        """With only those of the columns that the experiment fills."""
        hits, physical = Hits(*self[:4]), experiment.has_positronium
        columns = measured_columns(
            np.arange(events.start, events.stop),
            hits,
            self.floats[TRIGGER_KEV],
            self.time_ns if experiment.has_times else None,
            np.array([self.x_mm[: hits.offsets[-1]], self.y_mm[: hits.offsets[-1]]]).T if experiment.has_xy else None,
        )
        if len(self.firsts):
            columns |= dict(zip(FIRSTS, self.firsts.T, strict=True))
        annihilated = pa.array(self.codes[PHOTONS] > 0).buffers()[1]
        for name, values in list(zip(FLOATS, self.floats, strict=True))[X_MM : None if physical else DELAY_NS]:
            columns[name] = pa.Array.from_buffers(pa.float32(), len(events), [annihilated, pa.py_buffer(values)])
        return pa.record_batch(columns | dict(zip(CODES if physical else CODES[:1], self.codes, strict=False)))
