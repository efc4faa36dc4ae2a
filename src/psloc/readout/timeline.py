"""Decays laid out in time, so that they overlap as at a real activity: pile-up, dead time and random coincidences."""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import numbers
from psloc.core.errors import InputError
from psloc.data.runs import extra_numbers
from psloc.physics.nuclides import nuclides
from psloc.readout.building import Built, Window, end_to_end, in_windows, triggers
from psloc.readout.intrinsic import Pool, pool_of
from psloc.readout.logic import read_out
from psloc.readout.pulses import COPY, INTRINSIC, gates_ps, pulses_of, singles, taken
from psloc.setup.detector import Detector
from psloc.setup.source import Source

# Each block of this many decays fills its own stretch of time at random, so an event depends on no other block. With
# [[arrays]], blocks grow until they last so many times as long as a pulse can affect another.
BLOCK, LONGEST_BLOCK, _MEMORIES_IN_BLOCK = 2048, 1 << 16, 16
# A block's edges see so many of those times of its other end.
_MEMORIES_IN_EDGE = 4
# While events are built, blocks are moved this far apart, which no window spans.
_BETWEEN_BLOCKS_PS = 10**10
# The most intrinsic decays that are made for a chunk if it can be cut, and for a block, which can't.
_INTRINSIC_IN_CHUNK, MOST_INTRINSIC_IN_BLOCK = 1 << 18, 2_000_000
# An event that gains or loses more than this through its timing is marked in the truth.
OVERLAP_KEV = 20.0
MAX_ACTIVITY_BQ = 1e9
# The share of the nuclei that may decay. The last few would stretch the run without end.
MOST_DECAYED = 0.95
# What time_ps holds, with room for the blocks to be moved apart.
LONGEST_S = 2**63 / 1e12 / 1.1


class Activity(NamedTuple):
    """At the time of decay 0. Without a half-life, it stays the same."""

    bq: float
    half_life_s: float | None = None

    def seconds_until(self, decay: np.ndarray | float) -> np.ndarray:
        if self.half_life_s is None:
            return np.divide(decay, self.bq)
        mean_life = self.half_life_s / math.log(2)
        return -mean_life * np.log1p(-np.divide(decay, self.bq * mean_life))


def activity_for(bq: float | None, source: Source | None, decays: int) -> Activity | None:
    """A source that has too few nuclei for so many decays is kept at its activity, as if it were topped up."""
    if not bq:
        return None
    if not 0 < bq <= MAX_ACTIVITY_BQ:
        raise InputError(f"the activity must be from 0 to {MAX_ACTIVITY_BQ:,.0f} Bq, not {bq:g}")
    activity, span = Activity(float(bq), nuclides()[source.nuclide].half_life_s if source else None), decays + BLOCK
    if activity.half_life_s and span * math.log(2) > MOST_DECAYED * bq * activity.half_life_s:
        logging.getLogger("psloc").warning(
            "%s Bq would decay away before %s decays, so the activity is held steady.", f"{bq:,.3g}", f"{decays:,}"
        )
        activity = Activity(float(bq))
    if activity.seconds_until(span) > LONGEST_S:
        raise InputError(
            f"{decays:,} decays at {bq:.3g} Bq would take over {LONGEST_S / 86400:.0f} days, which time_ps can't hold: "
            "raise the activity, or leave the times out with --activity-bq 0"
        )
    return activity


def whole_blocks(chunks: Iterable[pa.RecordBatch], name: str, timeline: "Timeline") -> Iterator[pa.RecordBatch]:
    """The same rows, cut only between blocks."""
    waiting: list[pa.RecordBatch] = []
    last = -1
    for chunk in chunks:
        event, size = numbers(chunk["event"]), timeline.chunk_decays(LONGEST_BLOCK)
        if (np.diff(event, prepend=last) <= 0).any():
            raise InputError(f"laying decays out in time needs them in the order of their numbers, and {name} is not")
        start = 0
        for cut in np.flatnonzero(np.diff(event // size, prepend=last // size)).tolist():
            if parts := [part for part in (*waiting, chunk.slice(start, cut - start)) if len(part)]:
                yield parts[0] if len(parts) == 1 else pa.concat_batches(parts)
            waiting, start = [], cut
        waiting.append(chunk.slice(start))
        last = int(event.max(initial=last))
    if waiting:
        yield pa.concat_batches(waiting)


class Blocks(NamedTuple):
    """Those of a chunk: their numbers, the stretch that each fills, and the part of it that the decays cover."""

    number: np.ndarray
    whole_ps: np.ndarray
    covered_ps: np.ndarray
    # By decay: its block's place in the chunk, and its time.
    place: np.ndarray
    time_ps: np.ndarray


class Laid(NamedTuple):
    """Events, their other `columns`, and the row of the decay that opened each, or `INTRINSIC`."""

    events: Built
    columns: dict[str, np.ndarray]
    decay_row: np.ndarray


class Timeline:
    """From whole blocks of decays' sums, triggered or not, to the events that building by time would give.

    An event has the number and the truth of the decay that opened its window. With `intrinsic`, that may be one of the
    crystals' own.
    """

    def __init__(
        self, detector: Detector, activity: Activity, seed: int, window_ns: float | None, intrinsic: bool
    ) -> None:
        self.detector, self.activity, self.seed, self.intrinsic = detector, activity, seed, intrinsic
        self.window = Window.of(detector, window_ns, triggered=bool(detector.film_half_mm))
        self.memory_ps = int(gates_ps(detector)[1].max()) + self.window.before + self.window.after
        self.block, decays_in_memory = BLOCK, activity.bq * self.memory_ps / 1e12
        while detector.arrays and self.block < min(_MEMORIES_IN_BLOCK * decays_in_memory, LONGEST_BLOCK):
            self.block *= 2
        if detector.arrays and 2 * decays_in_memory > self.block:
            raise InputError(
                f"at {activity.bq:.3g} Bq, over {self.block // 2:,} decays would fall within one integration time, "
                f"dead time and window ({self.memory_ps / 1e3:,.0f} ns), which is the limit: lower the activity, or "
                "shorten those times"
            )

    @property
    def _pool(self) -> Pool:
        return pool_of(self.detector, self.seed, self.window)

    def chunk_decays(self, wanted: int) -> int:
        """A power of two: whole blocks, and fewer than `wanted` if they would bring too many intrinsic decays."""
        per_decay = self._pool.made_bq / self.activity.bq if self.intrinsic else 0
        while wanted * per_decay > _INTRINSIC_IN_CHUNK:
            wanted //= 2
        return max(wanted, self.block)

    def _blocks(self, event: np.ndarray) -> Blocks:
        block, within = np.divmod(event, self.block)
        is_first = np.diff(block, prepend=-1) > 0
        number, place, firsts = block[is_first], np.cumsum(is_first) - 1, np.flatnonzero(is_first)
        drawn = [np.random.default_rng([self.seed, 7, one]).random(self.block) for one in number.tolist()]
        shares = np.ones((len(number), self.block + 1))
        shares[:, :-1] = np.sort(np.reshape(drawn, (-1, self.block)))

        def time_ps(blocks: np.ndarray) -> np.ndarray:
            return (1e12 * self.activity.seconds_until(self.block * blocks)).astype(np.int64)

        own, first, last = np.arange(len(number)), within[firsts], within[np.roll(is_first, -1)]
        covered = np.column_stack([np.where(first > 0, shares[own, first], 0), shares[own, last + 1]])
        whole_ps, covered_ps = time_ps(number[:, None] + [0, 1]), time_ps(number[:, None] + covered)
        return Blocks(number, whole_ps, covered_ps, place, time_ps(block + shares[place, within]))

    def _late_pulses(self, event: np.ndarray, blocks: Blocks, prompt: np.ndarray, late: Built) -> np.ndarray:
        """An isomer outlives many blocks, so its steps are as good as independent of the decays that fed it.

        They take their decay's time if nothing else does, and otherwise any in its block.
        """
        place, is_astray = blocks.place[late.key], np.isin(late.key, prompt["decay"], kind="table")
        drawn = [np.random.default_rng([self.seed, 10, one]).random(self.block) for one in blocks.number.tolist()]
        share, (start, stop) = np.array(drawn)[place, event[late.key] % self.block], blocks.covered_ps[place].T
        time_ps = np.where(is_astray, start + (share * (stop - start)).astype(np.int64), blocks.time_ps[late.key])
        pulses = pulses_of(late, time_ps, self.detector)
        pulses["is_astray"], pulses["decay"] = is_astray[pulses["decay"]], late.key[pulses["decay"]]
        return pulses

    def _intrinsic_pulses(self, blocks: Blocks, pulses: np.ndarray) -> Iterator[np.ndarray]:
        pulses = taken(pulses, np.argsort(pulses["block"], kind="stable"))
        of_blocks = np.split(pulses, np.searchsorted(pulses["block"], np.arange(1, len(blocks.number))))
        if not len(blocks.number):
            return
        pool = self._pool
        if (most := pool.made_bq * np.diff(blocks.covered_ps).max() / 1e12) > MOST_INTRINSIC_IN_BLOCK:
            raise InputError(
                f"the source is so weak that {most:,.0f} of the crystals' own decays would make events among "
                f"{self.block:,} of its own, and {MOST_INTRINSIC_IN_BLOCK:,} is the limit: raise the activity, narrow "
                "readout.window_kev, leave them out (--no-intrinsic, or readout.intrinsic = false), or simulate "
                "--source intrinsic alone"
            )
        for place, (start, stop) in enumerate(blocks.covered_ps.tolist()):
            made = pool.during(
                np.random.default_rng([self.seed, 8, blocks.number[place]]), start, stop, of_blocks[place]
            )
            made["block"] = place
            yield made

    def _copies_at_edges(self, blocks: Blocks, pulses: np.ndarray) -> Iterator[np.ndarray]:
        """Each block is closed to a ring, so that its first decays meet as much pile-up as the others."""
        start, stop = blocks.whole_ps.T
        edge = np.minimum(_MEMORIES_IN_EDGE * self.memory_ps, stop - start)
        key, place = pulses["key"].copy(), pulses["block"].astype(np.intp)
        for at_edge, step in ((key > (stop - edge)[place], start - stop), (key < (start + edge)[place], stop - start)):
            copies = taken(pulses, np.flatnonzero(at_edge))
            copies["key"] += step[copies["block"]]
            copies["decay"] = COPY
            yield copies

    def __call__(self, event: np.ndarray, prompt: Built, late: Built | None = None) -> Laid:
        """`prompt` has a row for each decay in `event`. `late` has an isomer's sums, with those rows as keys."""
        detector, blocks = self.detector, self._blocks(event)
        pulses = pulses_of(prompt, blocks.time_ps, detector)
        if late is not None:
            pulses = end_to_end(pulses, self._late_pulses(event, blocks, pulses, late))
        pulses["block"] = blocks.place[pulses["decay"]]
        if self.intrinsic:
            pulses = end_to_end(pulses, *self._intrinsic_pulses(blocks, pulses))
        if detector.arrays:
            pulses = end_to_end(pulses, *self._copies_at_edges(blocks, pulses))
        pulses["key"] += _BETWEEN_BLOCKS_PS * pulses["block"].astype(np.int64)

        pulses = singles(pulses, detector)
        sums, opening = in_windows(pulses, self.window)
        built = sums.with_z()._replace(key=opening)
        if detector.arrays:
            # Most of a ring's windows hold one single, which is cheaper dropped now.
            built = built.take(np.flatnonzero(triggers(built, detector, True) & (pulses["decay"][opening] != COPY)))
        built, keep = read_out(built, detector)
        return self._numbered(event, blocks, built, np.flatnonzero(keep), taken(pulses, built.key[keep]))

    def _numbered(self, event: np.ndarray, blocks: Blocks, built: Built, kept: np.ndarray, opener: np.ndarray) -> Laid:
        """The `kept` events, in the order of the decays that they have their numbers from."""
        decay, place = opener["decay"].astype(np.intp), opener["block"].astype(np.intp)
        time_ps = opener["key"] - _BETWEEN_BLOCKS_PS * place
        # A decay whose photons come far apart may open two windows. Its number goes to the first.
        in_place, is_extra = np.flatnonzero((decay >= 0) & ~opener["is_astray"]), np.ones(len(kept), bool)
        is_extra[in_place[np.unique(decay[in_place], return_index=True)[1]]] = False
        # Any other event follows the last decay before it in its block.
        named_after, extra = decay.copy(), np.flatnonzero(is_extra)
        first, stop = np.searchsorted(blocks.place, [place[extra], place[extra] + 1])
        named_after[extra] = (np.searchsorted(blocks.time_ps, time_ps[extra]) - 1).clip(first, stop - 1)
        order = np.argsort(2 * named_after + is_extra, kind="stable")
        if self.detector.crystals:
            order = order[~is_extra[order] | (decay[order] < 0) | opener["is_astray"][order]]

        events, opener = built.take(kept[order]), taken(opener, order)
        columns = {"event": extra_numbers(event[named_after[order]], is_extra[order]), "time_ps": time_ps[order]}
        if self.detector.film_half_mm:
            columns["pile_up"] = events.film_rows > 1
        columns["true_overlap"] = abs(events.hits.sum(events.hits.energy_kev) - opener["alone_kev"]) > OVERLAP_KEV
        if self.intrinsic:
            columns["true_intrinsic"] = decay[order] == INTRINSIC
        return Laid(events, columns, decay[order])
