"""The arrays that an engine fills, and the chunk of deposits that they become."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import TRUE_POSITION, Hits, measured_columns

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
    floats: np.ndarray
    codes: np.ndarray
    # By decay, the `FIRSTS`. It has no rows unless they are wanted.
    firsts: np.ndarray

    @classmethod
    def empty(cls, rows: int, room: int, with_firsts: bool = False) -> "Decays":
        energy, z, time = np.empty((3, room), np.float32)
        floats, codes = np.zeros((len(FLOATS), rows), np.float32), np.zeros((len(CODES), rows), np.int8)
        firsts = np.full((rows if with_firsts else 0, len(FIRSTS)), np.nan, np.float32)
        return cls(np.zeros(rows + 1, np.int32), np.empty(room, np.int32), energy, z, time, floats, codes, firsts)

    def with_more_room(self) -> "Decays":
        crystal, energy, z, time = (np.resize(column, 2 * len(column)) for column in self[1:5])
        return self._replace(crystal=crystal, energy_kev=energy, z_mm=z, time_ns=time)

    def batch(self, events: range, timed: bool) -> pa.RecordBatch:
        """Without `timed`, the columns that only positronium fills are left out."""
        columns = measured_columns(
            np.arange(events.start, events.stop),
            Hits(*self[:4]),
            self.floats[TRIGGER_KEV],
            self.time_ns if timed else None,
        )
        if len(self.firsts):
            columns |= dict(zip(FIRSTS, self.firsts.T, strict=True))
        annihilated = pa.array(self.codes[PHOTONS] > 0).buffers()[1]
        for name, values in list(zip(FLOATS, self.floats, strict=True))[X_MM : None if timed else DELAY_NS]:
            columns[name] = pa.Array.from_buffers(pa.float32(), len(events), [annihilated, pa.py_buffer(values)])
        return pa.record_batch(columns | dict(zip(CODES if timed else CODES[:1], self.codes, strict=False)))
