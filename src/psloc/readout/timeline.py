"""Decays laid out in time, so that they overlap as at a real activity: pile-up, dead time and random coincidences."""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, numbers
from psloc.core.errors import InputError
from psloc.kernels.jit import kernel
from psloc.physics.nuclides import nuclides
from psloc.readout.building import FILM, ROW, Window, in_windows, triggers
from psloc.setup.detector import Detector
from psloc.setup.source import Source

# Each block of this many decays fills its own stretch of time at random, so an event depends on no other block.
BLOCK = 2048
# While events are built, blocks are moved this far apart, which no window spans.
_BETWEEN_BLOCKS_PS = 10**10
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


def whole_blocks(chunks: Iterable[pa.RecordBatch], name: str) -> Iterator[pa.RecordBatch]:
    """The same rows, cut only between blocks."""
    rest = None
    for chunk in chunks:
        rest = chunk if rest is None else pa.concat_batches([rest, chunk])
        event = numbers(rest["event"])
        if (np.diff(event, prepend=-1) <= 0).any():
            raise InputError(f"laying decays out in time needs them in the order of their numbers, and {name} is not")
        if cut := int(np.searchsorted(event, event.max(initial=0) // BLOCK * BLOCK)):
            yield rest.slice(0, cut)
            rest = rest.slice(cut)
    if rest is not None:
        yield rest


@kernel
def _pile_up(rows: np.ndarray, owner: np.ndarray, summing_ps: int, blind_ps: int, opener: np.ndarray) -> int:
    """A crystal that fires adds what comes within `summing_ps`, and loses the rest until `blind_ps`.

    The rows that open such a gate move to the front, and their number is returned.
    """
    kept = 0
    for index in range(len(rows)):
        row = rows[index]
        if row.crystal != FILM:
            if opener[row.crystal] >= 0:
                gate = rows[opener[row.crystal]]
                if row.key - gate.key < summing_ps:
                    gate.first += row.first
                    gate.second += row.second
                if row.key - gate.key < blind_ps:
                    continue
            opener[row.crystal] = kept
        rows[kept], owner[kept] = row, owner[index]
        kept += 1
    return kept


class Timeline:
    """From whole blocks of smeared decays, triggered or not, to the events that building by time would give.

    An event has the number and the truth of the decay that opened its window.
    """

    def __init__(self, detector: Detector, activity: Activity, seed: int, window_ns: float | None) -> None:
        self.detector, self.activity, self.seed = detector, activity, seed
        self.window = Window.of(detector, window_ns, triggered=bool(detector.film_half_mm))

    def _times_ps(self, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each decay's time, and its block's place in the chunk."""
        block = event // BLOCK
        is_first = np.diff(block, prepend=-1) > 0
        drawn = [np.random.default_rng([self.seed, 7, number]).random(BLOCK) for number in block[is_first].tolist()]
        place = np.cumsum(is_first) - 1
        expected = BLOCK * (block + np.sort(np.reshape(drawn, (-1, BLOCK)))[place, event % BLOCK])
        return (1e12 * self.activity.seconds_until(expected)).astype(np.int64), place

    def __call__(self, decays: pa.RecordBatch) -> pa.RecordBatch:
        detector, hits, film = self.detector, Hits.of(decays), numbers(decays["trigger_kev"])
        time, block = self._times_ps(numbers(decays["event"]))
        timed, apart = "time_ns" in decays.schema.names, _BETWEEN_BLOCKS_PS * block
        fired = np.flatnonzero(film > detector.trigger.threshold_kev)
        owner = np.append(fired, hits.row)
        key = (time + apart)[owner]
        if timed:
            key[len(fired) :] += (1e3 * numbers(decays["time_ns"].flatten())).astype(np.int64)
        order, rows = np.argsort(key, kind="stable"), np.zeros(len(key), ROW)
        rows["key"], owner = key[order], owner[order]
        for name, of_film, of_hits in (
            ("crystal", np.full(len(fired), FILM, np.int32), hits.crystal),
            ("first", film[fired], hits.energy_kev),
            ("second", film[fired], hits.energy_kev * hits.z_mm),
        ):
            rows[name] = np.append(of_film, of_hits)[order]

        summing_ps, dead_ps = round(1e3 * detector.readout.integration_ns), round(1e3 * detector.readout.dead_time_ns)
        rows = rows[: _pile_up(rows, owner, summing_ps, summing_ps + dead_ps, np.full(len(detector.geometry), -1))]
        sums, opening_row = in_windows(rows, self.window)
        built, opener = sums.with_z(), owner[opening_row]
        # A decay whose photons come far apart may open two windows. Its number goes to the first.
        triggered = np.flatnonzero(triggers(built, detector, has_film=True))
        kept = triggered[np.unique(opener[triggered], return_index=True)[1]]
        opener = opener[kept]

        columns = {
            name: lists.take(kept) for name, lists in built.hits.columns(built.time_ns if timed else None).items()
        }
        columns |= {"trigger_kev": built.film_kev[kept], "time_ps": built.key[kept] - apart[opener]}
        if detector.film_half_mm:
            columns["pile_up"] = built.film_rows[kept] > 1
        gained = built.hits.sum(built.hits.energy_kev)[kept] - hits.sum(hits.energy_kev)[opener]
        carried = {name: None if name in columns else decays[name].take(opener) for name in decays.schema.names}
        return pa.record_batch(carried | columns | {"true_overlap": abs(gained) > OVERLAP_KEV})
