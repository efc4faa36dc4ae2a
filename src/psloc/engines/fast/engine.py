"""The fast engine as a function from a range of event numbers to a chunk of deposits."""

import threading

import numpy as np
import pyarrow as pa

from psloc.core.errors import InputError
from psloc.engines.decays import Decays
from psloc.engines.experiment import Experiment
from psloc.engines.fast.navigation import FOUND
from psloc.engines.fast.particles import BANK_SIZE, BATCH, LOG_SIZE, bank_types
from psloc.engines.fast.records import ELECTRON, POSITRON
from psloc.engines.fast.scoring import SCORES
from psloc.engines.fast.waves import simulate_decays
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
            self.local.records = tuple(map(_aligned_record, (*bank_types(BANK_SIZE), SCORES, FOUND)))
            self.local.records[2]["with_xy"] = self.experiment.has_xy
        return self.local.records

    def tracks(self, event: int) -> dict[str, np.ndarray]:
        """Replay one decay. For each kind of particle, its steps as [step, start or end, axis] in mm."""
        scores = self._working_records()[2][0]
        scores["tracing"], scores["traced"] = 1, 0
        self(range(event, event + 1))
        scores["tracing"] = 0
        steps = scores["steps"][: scores["traced"]]
        kinds = {"photon": -1, "electron": ELECTRON, "positron": POSITRON}
        return {name: steps[steps[:, 0] == kind, 1:].reshape(-1, 2, 3) for name, kind in kinds.items()}

    def __call__(self, events: range) -> pa.RecordBatch:
        working = self._working_records()
        working[2]["last"] = 0
        out, done = Decays.empty(len(events), HITS_PER_DECAY * len(events) + SPARE_HITS, self.with_firsts), 0
        fixed = (self.geometry, (*self.tables, *working), self.key, events.start)
        while (done := simulate_decays(*fixed, done, out)) < len(events):
            out = out.with_more_room()
        if any(record["overflowed"][0] for record in working[:3]):
            raise InputError(f"decays cross over {LOG_SIZE // BATCH} crystals each, which is the fast engine's limit")
        return out.batch(events, self.experiment)
