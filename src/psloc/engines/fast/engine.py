"""The fast engine as a function from a range of event numbers to a chunk of deposits."""

import threading

import numpy as np
import pyarrow as pa

from psloc.core.errors import InputError
from psloc.engines.decays import Decays
from psloc.engines.experiment import Experiment
from psloc.engines.fast.batches import BATCH, LOG_SIZE, SUMS, WORK, simulate_decays
from psloc.engines.fast.records import ELECTRON, POSITRON
from psloc.engines.fast.world import build_world
from psloc.kernels.random import stage_key

CACHE_LINE_BYTES = 64
# Room for a chunk's hits, at first. It grows when it has to.
HITS_PER_DECAY, SPARE_HITS = 6, 16 * BATCH + 80


def _aligned_record(kind: np.dtype) -> np.ndarray:
    """One zeroed record that starts on a cache line."""
    memory = np.zeros(kind.itemsize + CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE_BYTES :][: kind.itemsize].view(kind)


class FastEngine:
    """Safe to call from several threads at once. `with_firsts` adds the columns of `decays.FIRSTS`."""

    chunk_events = 1 << 17

    def __init__(self, experiment: Experiment, seed: int, with_firsts: bool = False) -> None:
        self.geometry, self.tables = build_world(experiment)
        self.experiment, self.key, self.with_firsts = experiment, stage_key(seed, "simulate"), with_firsts
        self.local = threading.local()

    def _working_records(self) -> tuple[np.ndarray, ...]:
        if not hasattr(self.local, "records"):
            work, sums = self.local.records = _aligned_record(WORK), _aligned_record(SUMS)
            work["with_firsts"], sums["with_xy"] = self.with_firsts, self.experiment.has_xy
        return self.local.records

    def tracks(self, event: int) -> dict[str, np.ndarray]:
        """Replay one decay. For each kind of particle, its steps as [step, start or end, axis] in mm."""
        work = self._working_records()[0]
        work["tracing"], work["steps"]["count"] = 1, 0
        self(range(event, event + 1))
        work["tracing"], words = 0, work["steps"]["words"][0, :, : work["steps"]["count"][0]]
        steps, kinds = words[1:].view(np.float32).T, {"photon": -1, "electron": ELECTRON, "positron": POSITRON}
        return {name: steps[words[0].view(np.int32) == kind].reshape(-1, 2, 3) for name, kind in kinds.items()}

    def __call__(self, events: range) -> pa.RecordBatch:
        work, sums = self._working_records()
        sums["last"] = 0
        out, done = Decays.empty(len(events), HITS_PER_DECAY * len(events) + SPARE_HITS, self.with_firsts), 0
        fixed = (self.geometry, (*self.tables, work, sums), self.key, events.start)
        while (done := simulate_decays(*fixed, done, out)) < len(events):
            if sums["overflowed"][0]:
                raise InputError(f"decays cross over {LOG_SIZE // BATCH} crystals each, the fast engine's limit")
            out = out.with_more_room()
        return out.batch(events, self.experiment)
