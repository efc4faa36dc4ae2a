"""An event's three annihilation photons: found among its hits, ranked, and turned into the normal of their plane."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, hit_xy, keep_hits
from psloc.kernels.jit import inline, kernel, single
from psloc.kernels.vectors import Vector, cross, dot, moved, scaled
from psloc.models.places import times_in_event
from psloc.physics import constants
from psloc.setup.detector import Detector
from psloc.setup.source import PointSource

ELECTRON_KEV = single(constants.ELECTRON_KEV)
MAX_CLUSTERS = 8
# The constants below are assumed. They set the precision alone, as a simulation with the same ones corrects the result.
# A hit within 45° of a brighter cluster is that photon's scatter.
_SCATTER_COSINE = single(0.7)
# An energy is a weighted mean of the measured one, capped just above what a photon can have, and that from the angles.
_MEASURED_WEIGHT, _ANGLES_WEIGHT, _MOST_KEV = single(0.7), single(0.3), single(1.15) * ELECTRON_KEV
# The gap between two energies below which an event's weight falls, and the misfit above which it does.
_SWAP_KEV, _POOR_MISFIT_KEV = 80, 400
# A hit is late if it has this energy, and comes this many σ and ns after the trigger.
_LATE_KEV, _LATE_SIGMAS, _LATE_NS = 50, 4, 1


class ThreePhotons(NamedTuple):
    """By event: n̂·ẑ, the ranked energies or else zeros, and √(|Σk|² + (ΣE − 2mc²)²), which should be zero."""

    normal_z: np.ndarray
    kev: np.ndarray
    misfit_kev: np.ndarray

    @property
    def observable(self) -> np.ndarray:
        """n̂·ẑ, weighted down where the fit is poor or where two energies are so close that they may have swapped.

        The weight is the same for an event's mirror image, so it gains precision and adds no bias.
        """
        gap = np.minimum(self.kev[0] - self.kev[1], self.kev[1] - self.kev[2])
        return self.normal_z * np.tanh(gap / _SWAP_KEV) / (1 + (self.misfit_kev / _POOR_MISFIT_KEV) ** 4)


@inline
def _unit(vector: Vector) -> Vector:
    return scaled(vector, 1.0 / math.sqrt(max(dot(vector, vector), 1e-12)))


@inline
def _way(clusters: np.ndarray, index: int) -> Vector:
    return _unit((clusters[index, 1], clusters[index, 2], clusters[index, 3]))


@inline
def _length(vector: Vector) -> float:
    return math.sqrt(dot(vector, vector))


@kernel
def _reconstruct(offsets: np.ndarray, hits: np.ndarray, clusters: np.ndarray, out: ThreePhotons) -> None:
    """A row of `hits` is E, x, y and z from the source, brightest first. One of `clusters` is E and the momentum."""
    for event in range(len(offsets) - 1):
        count = 0
        for hit in range(offsets[event], offsets[event + 1]):
            kev, way = hits[hit, 0], _way(hits, hit)
            nearest, closeness = count, _SCATTER_COSINE
            for index in range(count):
                if dot(way, _way(clusters, index)) > closeness:
                    nearest, closeness = index, dot(way, _way(clusters, index))
            if nearest < MAX_CLUSTERS:
                for column, value in enumerate((kev, kev * way[0], kev * way[1], kev * way[2])):
                    clusters[nearest, column] = value + (clusters[nearest, column] if nearest < count else 0.0)
                count = max(count, nearest + 1)

        # The annihilation is the three that best conserve energy and momentum. That leaves out a nuclear photon.
        least, first, second, third = 1e9, 0, 0, 0
        for i in range(count):
            for j in range(i):
                for k in range(j):
                    a, b, c = clusters[i, 0], clusters[j, 0], clusters[k, 0]
                    momentum = moved(moved(scaled(_way(clusters, i), a), _way(clusters, j), b), _way(clusters, k), c)
                    misfit = math.hypot(_length(momentum), a + b + c - 2.0 * ELECTRON_KEV)
                    if misfit < least:
                        least, first, second, third = misfit, i, j, k
        if count < 3:
            continue

        # The angles give the energies too, as each is in proportion to the sine between the other two.
        u, v, w = _way(clusters, first), _way(clusters, second), _way(clusters, third)
        vw, wu, uv = cross(v, w), cross(w, u), cross(u, v)
        per_sine = 2.0 * ELECTRON_KEV / max(_length(vw) + _length(wu) + _length(uv), 1e-6)
        a = _MEASURED_WEIGHT * min(clusters[first, 0], _MOST_KEV) + _ANGLES_WEIGHT * per_sine * _length(vw)
        b = _MEASURED_WEIGHT * min(clusters[second, 0], _MOST_KEV) + _ANGLES_WEIGHT * per_sine * _length(wu)
        c = _MEASURED_WEIGHT * min(clusters[third, 0], _MOST_KEV) + _ANGLES_WEIGHT * per_sine * _length(uv)
        # k₁ × k₂, k₂ × k₃ and k₃ × k₁ all lie along the normal, if the ranking is a cyclic order of the three.
        along = _unit(moved(moved(vw, wu, 1.0), uv, 1.0))[2]
        out.normal_z[event] = along if (a - b) * (b - c) * (a - c) > 0.0 else -along
        top, bottom = max(max(a, b), c), min(min(a, b), c)
        out.kev[0, event], out.kev[1, event], out.kev[2, event] = top, a + b + c - top - bottom, bottom
        out.misfit_kev[event] = least


def delays(events: pa.RecordBatch, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """Each event's delay, from its late hits or else 0, and whether each hit is nearer to it than to the trigger."""
    hits, time = Hits.of(events), times_in_event(events, detector)
    sigma = max(one.time_sigma_ns for one in detector.readouts) * np.sqrt(ELECTRON_KEV / np.maximum(hits.energy_kev, 1))
    weight = hits.energy_kev * ((time > _LATE_SIGMAS * sigma + _LATE_NS) & (hits.energy_kev > _LATE_KEV))
    delay = hits.sum(weight * time) / np.maximum(hits.sum(weight), 1)
    return delay, (2 * time >= delay[hits.row]) | (delay[hits.row] < _LATE_SIGMAS * sigma)


def three_photons(events: pa.RecordBatch, detector: Detector, source: PointSource, timed: bool) -> ThreePhotons:
    """With `timed`, hits that came with the trigger and not with a late annihilation are left out."""
    events = keep_hits(events, delays(events, detector)[1]) if timed else events
    hits = Hits.of(events)
    # Positrons stop mostly in the near half of the aerogel.
    origin = np.add(source.position_mm, (0, 0, sum(detector.stack_z_mm) / 4))
    points = detector.geometry.hit_points(hits.crystal, hits.z_mm, hit_xy(events)) - origin
    # By event and then by falling energy. Positive floats rank as their bits do, so the key is exact in any row.
    order = np.argsort((hits.row.astype(np.int64) << 32) - hits.energy_kev.view(np.int32), kind="stable")
    table = np.column_stack([hits.energy_kev, points]).astype(np.float32)[order]
    out = ThreePhotons(*(np.zeros(shape, np.float32) for shape in (hits.rows, (3, hits.rows), hits.rows)))
    _reconstruct(np.array(hits.offsets), table, np.empty((MAX_CLUSTERS, 4), np.float32), out)
    return out
