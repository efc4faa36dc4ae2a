"""The fast engine on an NVIDIA GPU. All that differs from the CPU in memory and in launching is here."""

import threading
import time
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
from numba import config, cuda

from psloc.core.errors import InputError, SetupError
from psloc.engines.decays import CODES, FLOATS, Decays
from psloc.engines.experiment import Experiment
from psloc.engines.fast.geometry import Geometry
from psloc.engines.fast.history import OVERFLOWED, THREAD_WORK, Slots, follow_decay, pack_hits
from psloc.engines.fast.world import build_world
from psloc.kernels.random import stage_key

BLOCK_THREADS = 128
# Room for a decay's hits. It doubles whenever one needs more.
FIRST_SLOTS, MOST_SLOTS = 32, 512
# Numba's simulator runs a kernel in Python, and the compiled physics that it then calls needs NumPy's own arrays.
_SIMULATED = bool(config.ENABLE_CUDASIM)


@cuda.jit
def decay_kernel(geometry: Geometry, tables: Any, key: np.uint64, first_event: int, out: Slots) -> None:
    work, row = cuda.local.array(1, THREAD_WORK), cuda.grid(1)
    if row < len(out.hits):
        follow_decay(geometry, (tables[0], tables[1], work), key, first_event, row, out)


@cuda.jit
def pack_kernel(slots: Slots, offsets_and_columns: Any) -> None:
    row = cuda.grid(1)
    if row < len(slots.hits):
        pack_hits(slots, row, offsets_and_columns[0], offsets_and_columns[1:])


def _to_device(value: Any) -> Any:
    """With every array in it on the GPU."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([_to_device(item) for item in value])
    return cuda.to_device(value) if isinstance(value, np.ndarray) and not _SIMULATED else value


def _to_host(array: Any) -> np.ndarray:
    return array if _SIMULATED else array.copy_to_host()


def empty_slots(rows: int, slots: int, empty: Any) -> Slots:
    floats = (empty((*axes, slots, rows), np.float32) for axes in ((), (3,), ()))
    others = empty((len(FLOATS), rows), np.float32), empty((len(CODES), rows), np.int8)
    return Slots._make([empty(rows, np.int32), empty((slots, rows), np.int32), *floats, *others])


class GpuEngine:
    """Gives the CPU's events, up to rounding. Threads that call it take turns. `device_s` is the GPU's time so far."""

    chunk_events = 1 << 21

    def __init__(self, experiment: Experiment, seed: int) -> None:
        if not cuda.is_available():
            raise SetupError("--device cuda needs an NVIDIA GPU with its driver, and there is none that works here")
        self.arguments, self.experiment = _to_device(launch_arguments(experiment, seed)), experiment
        self.slots, self.device_s, self.lock = FIRST_SLOTS, 0.0, threading.Lock()
        self.empty = np.empty if _SIMULATED else cuda.device_array

    def _launch(self, kernel: Any, rows: int, *arguments: Any) -> None:
        started = time.perf_counter()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*under-utilization")
            kernel[-(-rows // BLOCK_THREADS), BLOCK_THREADS](*arguments)
        cuda.synchronize()
        self.device_s += time.perf_counter() - started

    def __call__(self, events: range) -> pa.RecordBatch:
        with self.lock:
            while True:
                slots = empty_slots(len(events), self.slots, self.empty)
                self._launch(decay_kernel, len(events), *self.arguments, events.start, slots)
                hits = _to_host(slots.hits)
                if hits.min() == OVERFLOWED or hits.max() > MOST_SLOTS:
                    raise InputError("decays in this detector make more particles than a GPU thread holds: use the CPU")
                if hits.max() <= self.slots:
                    break
                self.slots *= 2
            offsets = np.cumulative_sum(hits, dtype=np.int32, include_initial=True)
            columns = [self.empty(int(offsets[-1]) + 1, kind) for kind in (np.int32, *[np.float32] * 5)]
            self._launch(pack_kernel, len(events), slots, (_to_device(offsets), *columns))
            filled = [_to_host(array) for array in (*columns, slots.floats, slots.codes)]
        return Decays._make([offsets, *filled, np.empty((0, 0))]).batch(events, self.experiment)


def launch_arguments(experiment: Experiment, seed: int) -> tuple[Any, ...]:
    """Those of the kernel's arguments that are the same for every chunk."""
    return (*build_world(experiment), stage_key(seed, "simulate"))
