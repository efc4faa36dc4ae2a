"""What the electronics make of the crystals' measured hits: sums, energy and coincidence windows, and the trigger."""

from functools import lru_cache

import numpy as np

from psloc.core.columns import Hits
from psloc.engines.decays import LATE_NS
from psloc.kernels.jit import kernel
from psloc.readout.building import Built, triggers
from psloc.setup.detector import Detector

# Stands for no limit, since a kernel may not meet an infinity.
_UNBOUNDED = 1e30


def read_out(built: Built, detector: Detector, has_film: bool = True) -> tuple[Built, np.ndarray]:
    """The same events with one hit for each sum that passes the windows, and which of the events trigger.

    Hits that are already sums stay as they are. The events have `xy_mm` just if the detector `measures_xy`, and hits
    that come without it are at their crystals' centres.
    """
    logic = logic_of(detector)
    if detector.arrays and (is_late := built.time_ns > LATE_NS).any():
        built = built.where(~is_late)
    passed = logic.coincident(logic.in_window(logic.sums(built)))
    return passed, triggers(passed, detector, has_film)


@kernel
def _find_partners(offsets: np.ndarray, time_ns: np.ndarray, reach_ns: np.ndarray, found: np.ndarray) -> None:
    for event in range(len(offsets) - 1):
        for hit in range(offsets[event], offsets[event + 1]):
            for other in range(offsets[event], hit):
                if abs(time_ns[hit] - time_ns[other]) <= max(reach_ns[hit], reach_ns[other]):
                    found[hit] = found[other] = True


class Logic:
    """The steps of `read_out`. `sum_of` names each crystal's sum by the first crystal in it."""

    def __init__(self, detector: Detector) -> None:
        self.detector, self.geometry, readouts = detector, detector.geometry, detector.readouts
        self.has_sums = any(readout.sum != "crystal" for readout in readouts)
        self.has_windows = any(readout.window_kev for readout in readouts)
        self.has_coincidence = detector.trigger.kind != "single" and any(one.coincidence_ns for one in readouts)
        self.is_alive = self.geometry.exists.copy()
        self.is_alive[list(detector.readout.dead_crystals)] = False

        sizes = [
            {"crystal": 1, "block": lattice.per_block, "module": lattice.per_module}[readout.sum]
            # A square array is one block, with the lower caps.
            * (2 if lattice.hollow_mm and readout.sum != "crystal" else 1)
            for lattice, readout in zip(self.geometry.lattices, readouts, strict=True)
        ]
        number, by_crystal = np.arange(len(self.geometry), dtype=np.int32), self.geometry.by_lattice
        self.sum_of = number - (number - by_crystal(list(self.geometry.starts[:-1]), np.int32)) % by_crystal(
            sizes, np.int32
        )
        # By array. A crystal that is read alone has met its threshold before it is a hit.
        self.threshold_kev = np.array([one.threshold_kev if one.sum != "crystal" else -1 for one in readouts])
        self.window_kev = np.array([one.window_kev or (0, _UNBOUNDED) for one in readouts], np.float32).T
        self.reach_ns = np.array([(one.coincidence_ns or _UNBOUNDED) / 2 for one in readouts], np.float32)

    def sums(self, built: Built) -> Built:
        """One hit for each sum above its threshold, at the energy-weighted centroid and with the earliest time."""
        hits, xy_mm = built.hits, built.xy_mm if self.detector.measures_xy else None
        if xy_mm is None and self.detector.measures_xy:
            xy_mm = self.geometry.centre_mm[hits.crystal, :2].astype(np.float32)
        if xy_mm is None or not self.has_sums or not len(hits.crystal):
            return built._replace(xy_mm=xy_mm)

        is_first = np.append(np.diff(self.sum_of[hits.crystal], prepend=-1) != 0, True)
        is_first[hits.offsets] = True
        firsts, place = np.flatnonzero(is_first[:-1]), np.cumulative_sum(is_first[:-1], include_initial=True)
        own, weight = place[1:] - 1, hits.energy_kev.astype(float) + 1e-30
        energy_kev = np.bincount(own, weight)
        points_mm = np.array([np.bincount(own, weight * mm) / energy_kev for mm in (*xy_mm.T, hits.z_mm)]).T
        crystal, shared = hits.crystal[firsts], np.flatnonzero(np.bincount(own) > 1)
        crystal[shared] = self.nearest(points_mm[shared], crystal[shared])

        points_mm = points_mm.astype(np.float32)
        summed = Hits(
            place[hits.offsets].astype(np.int32), crystal, energy_kev.astype(np.float32), points_mm[:, 2].copy()
        )
        time_ns = np.minimum.reduceat(built.time_ns, firsts)
        built = built._replace(hits=summed, time_ns=time_ns, xy_mm=points_mm[:, :2].copy())
        if self.threshold_kev.max() <= 0:
            return built
        return built.where(summed.energy_kev > self.threshold_kev[self.geometry.array[crystal]])

    def nearest(self, points_mm: np.ndarray, lit: np.ndarray) -> np.ndarray:
        """The crystal nearest each point in the sum of a `lit` crystal, or that one if the nearest is dead."""
        found, array = lit.copy(), self.geometry.array[lit]
        for index in np.flatnonzero(np.bincount(array)):
            lattice, start = self.geometry.lattices[index], self.geometry.starts[index]
            copy = (lit - start) // lattice.per_module
            for ring in lattice.rings():
                own = np.flatnonzero((array == index) & (copy % ring.stride == ring.first))
                found[own] = start + lattice.nearest(points_mm[own], ring)
        return np.where(self.is_alive[found] & (self.sum_of[found] == self.sum_of[lit]), found, lit)

    def passes(self, crystal: np.ndarray, energy_kev: np.ndarray) -> np.ndarray:
        """Whether each sum lies in its energy window."""
        low, high = self.window_kev.take(self.geometry.array[crystal], axis=1)
        return (energy_kev >= low) & (energy_kev <= high)

    def in_window(self, built: Built) -> Built:
        return built.where(self.passes(built.hits.crystal, built.hits.energy_kev)) if self.has_windows else built

    def coincident(self, built: Built) -> Built:
        """Without the sums that coincide with no other, nor with the film. Of two arrays' windows, the wider holds."""
        if not self.has_coincidence:
            return built
        time_ns, reach_ns = built.time_ns.astype(np.float32), self.reach_ns[self.geometry.array[built.hits.crystal]]
        found = (abs(time_ns) <= reach_ns) & bool(self.detector.film_half_mm)
        _find_partners(built.hits.offsets.astype(np.int32), time_ns, reach_ns, found)
        return built.where(found)


@lru_cache(maxsize=4)
def logic_of(detector: Detector) -> Logic:
    return Logic(detector)
