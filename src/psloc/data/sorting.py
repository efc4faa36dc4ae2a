"""Sorts more rows than fit in memory: sorted runs go to a scratch file, and come back merged, a slab at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from psloc.core.errors import OutputError

RUN_ROWS = 1 << 21
# One key in this many is kept in memory, to find a slab's rows in each run.
STRIDE = 512


def _sorted(parts: list[np.ndarray]) -> np.ndarray:
    rows = np.concatenate([part.view(f"V{part.itemsize}") for part in parts]).view(parts[0].dtype)
    key = np.ascontiguousarray(rows["key"])
    return rows if (key[1:] >= key[:-1]).all() else rows.take(np.argsort(key, kind="stable"))


class Sorted:
    """Structured rows in the order of their `key`. It can be read several times, until it is closed."""

    def __init__(self, blocks: Iterable[np.ndarray], scratch: Path | None) -> None:
        self.file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (it has no name, so it never outlives us)
        # For each sorted run in the file: its first row, its number of rows, and its sampled keys.
        self.runs: list[tuple[int, int, np.ndarray]] = []
        self.rows, self.first_key, self.last_key = 0, 2**63, -(2**63)
        waiting: list[np.ndarray] = []
        count = 0
        try:
            for block in blocks:
                waiting.append(block)
                if (count := count + len(block)) >= RUN_ROWS:
                    self._spill(_sorted(waiting))
                    waiting, count = [], 0
            if count:
                self._spill(_sorted(waiting))
        except BaseException:
            self.close()
            raise

    def _spill(self, rows: np.ndarray) -> None:
        self.kind = rows.dtype
        self.runs.append((self.rows, len(rows), rows["key"][::STRIDE].copy()))
        self.rows += len(rows)
        self.first_key = min(self.first_key, int(rows["key"][0]))
        self.last_key = max(self.last_key, int(rows["key"][-1]))
        try:
            self.file.write(rows.view(np.uint8).data)
            self.file.flush()
        except OSError as error:
            raise OutputError(f"could not write the scratch file for sorting: {error.strerror}") from None

    def _between(self, low: int, high: int) -> Iterator[np.ndarray]:
        for offset, count, keys in self.runs:
            start = max(int(np.searchsorted(keys, low)) - 1, 0) * STRIDE
            stop = min(int(np.searchsorted(keys, high)) * STRIDE, count)
            if stop > start:
                rows = np.empty(stop - start, self.kind)
                self.file.seek((offset + start) * self.kind.itemsize)
                self.file.readinto(rows.view(np.uint8).data)
                yield rows[slice(*np.searchsorted(rows["key"], (low, high)))]

    def __iter__(self) -> Iterator[np.ndarray]:
        """Slabs, none of which shares a key with another."""
        if self.rows:
            keys = np.sort(np.concatenate([keys for _, _, keys in self.runs]))
            edges = np.unique([*keys[:: RUN_ROWS // 4 // STRIDE], self.last_key + 1]).tolist()
            for low, high in pairwise(edges):
                yield _sorted(list(self._between(low, high)))

    def close(self) -> None:
        self.file.close()
