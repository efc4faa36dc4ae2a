"""The time from a prompt photon to the annihilation, from the hits' energies, places and differences in time."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.lifetime.windows import Span, Windows
from psloc.core.columns import Hits, hit_xy, numbers
from psloc.physics.constants import ELECTRON_KEV, LIGHT_MM_PER_NS
from psloc.setup.detector import Detector
from psloc.setup.source import Source

NO_HIT = -1
# A source whose activity lies within this of its centre is taken to be there.
_COMPACT_MM = 15.0
# So many modules make a ring, which sees both photons of an annihilation.
_RING_MODULES = 6
# A prompt photon that scatters by more than this is left with too little energy to pass for a stop. Seen from the
# source, its two hits are closer than that angle. In a ring they are neighbours, and much closer still.
_SCATTER_DEG, _NEIGHBOUR_DEG = 75.0, 30.0


def source_place(source: Source | None) -> tuple[np.ndarray, float]:
    """The middle of the stated activity, and how far it reaches from there. That is infinite if it is not known."""
    if source and source.kind == "point":
        return np.array(source.position_mm, float), 0.0
    if not source or source.kind != "phantom" or any(region.file for region in source.regions):
        return np.zeros(3), math.inf
    active = [region for region in source.regions if region.activity_bq or region.activity_bq_per_ml] or source.regions
    ends = np.array([region.centre_mm + side * region.extent_mm / 2 for region in active for side in (-1, 1)])
    return (ends.min(axis=0) + ends.max(axis=0)) / 2, float(np.ptp(ends, axis=0).max() / 2)


def hit_points(events: pa.RecordBatch, hits: Hits, detector: Detector) -> np.ndarray:
    return detector.geometry.hit_points(hits.crystal, hits.z_mm, hit_xy(events))


def flight_ns(points_mm: np.ndarray, origin_mm: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points_mm - origin_mm, axis=1) / LIGHT_MM_PER_NS


def _best_hits(hits: Hits, allowed: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """For each event, the allowed hit of the least cost, or NO_HIT."""
    best, order = np.full(hits.rows, NO_HIT), np.flatnonzero(allowed)
    order = order[np.argsort(cost[order], kind="stable")]
    rows, firsts = np.unique(hits.row[order], return_index=True)
    best[rows] = order[firsts]
    return best


def _within(kev: np.ndarray, window: Span) -> np.ndarray:
    return (window[0] <= kev) & (kev < window[1])


def _are_apart(first: np.ndarray, second: np.ndarray, degrees: float) -> np.ndarray:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) < math.cos(math.radians(degrees)) * lengths


class PromptClock(NamedTuple):
    """Hits are chosen without their times, so each component keeps its shape, and an event gives at most one count.

    With `needs_pair`, both annihilation photons stop the clock. Their line and their times then place the decay,
    unless the source is compact.
    """

    detector: Detector
    windows: Windows
    centre_mm: np.ndarray
    reach_mm: float
    needs_pair: bool

    @classmethod
    def of(cls, detector: Detector, source: Source | None, windows: Windows) -> "PromptClock":
        centre_mm, reach_mm = source_place(source)
        is_ring = bool(detector.crystals) or len(detector.modules.members) >= _RING_MODULES
        return cls(
            detector, windows, centre_mm, reach_mm, is_ring and (reach_mm > _COMPACT_MM or windows.has_false_pairs)
        )

    @property
    def is_compact(self) -> bool:
        return self.reach_mm <= _COMPACT_MM

    @property
    def flight_spread_ns(self) -> float:
        """The most that allowing for the flights can move a difference in time."""
        geometry = self.detector.geometry
        offset, half = (
            abs(geometry.centre_mm - self.centre_mm)[geometry.exists],
            geometry.extent_mm[geometry.exists] / 2,
        )
        nearest = np.linalg.norm((offset - half).clip(0), axis=1).min()
        moved = 2 * min(self.reach_mm, nearest) if self.needs_pair and not self.is_compact else 0
        return float(np.linalg.norm(offset + half, axis=1).max() - nearest + moved) / LIGHT_MM_PER_NS

    def stops(self, hits: Hits, points_mm: np.ndarray, allowed: np.ndarray | bool = True) -> list[np.ndarray]:
        """Each event's hit in the window that is nearest 511 keV and, for a pair, the like across the detector."""
        allowed, cost = allowed & _within(hits.energy_kev, self.windows.stop_kev), abs(hits.energy_kev - ELECTRON_KEV)
        first = _best_hits(hits, allowed, cost)
        if not self.needs_pair:
            return [first]
        ways = (points_mm - self.centre_mm)[:, : 3 if self.is_compact else 2]
        return [first, _best_hits(hits, allowed & _are_apart(ways, ways[first[hits.row]], 90), cost)]

    def delays(self, events: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """In ns, for the events that have one, and the energies of their starts."""
        hits, time = Hits.of(events), numbers(events["time_ns"].flatten()).astype(float)
        points = hit_points(events, hits, self.detector)
        start = _best_hits(hits, _within(hits.energy_kev, self.windows.start_kev), -hits.energy_kev)
        ways, allowed = points - self.centre_mm, np.ones(len(time), bool)
        # Two crystals have no choice, and are as their user placed them.
        if len(self.detector.geometry) > 2:
            allowed = _are_apart(ways, ways[start[hits.row]], _NEIGHBOUR_DEG if self.needs_pair else _SCATTER_DEG)
        chosen = np.array([start, *self.stops(hits, points, allowed)])
        start, *stops = chosen[:, (chosen != NO_HIT).all(axis=0)]
        origin = self.centre_mm
        if self.needs_pair and not self.is_compact:
            one, other = stops
            line = points[one] - points[other]
            share = (time[other] - time[one]) * LIGHT_MM_PER_NS / np.linalg.norm(line, axis=1)
            origin = points[other] + (1 + share.clip(-1, 1))[:, None] / 2 * line
        started, *stopped = (time[hit] - flight_ns(points[hit], origin) for hit in (start, *stops))
        return np.mean(stopped, axis=0) - started, hits.energy_kev[start]
