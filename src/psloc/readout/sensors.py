"""What each crystal's sensors, and the film's, make of true deposits."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, hit_xy, numbers
from psloc.core.errors import InputError
from psloc.engines.decays import LATE_NS
from psloc.kernels.jit import inline, kernel, single
from psloc.kernels.random import draw, keyed, normal_pair, stage_key
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.readout.building import Built
from psloc.readout.logic import logic_of
from psloc.setup.detector import Detector

# The film's σ is 25% at 50 keV, and grows as √E. This is assumed.
FILM_VARIANCE_PER_KEV = (0.25 * 50) ** 2 / 50

# The resolutions are at 511 keV. Crystals that share a sum have no threshold of their own.
_ARRAY = np.dtype(
    [
        *((name, np.float32) for name in ("sigma_kev", "sigma_ns", "threshold_kev")),
        ("sigma_mm", np.float32, 3),
        ("is_summed", bool),
        ("is_round", bool),
    ],
    align=True,
)
# `reach_mm` is how far from its centre a crystal can place a hit along its own axes: nowhere, if it does not measure.
_CRYSTAL = np.dtype(
    [
        *((name, np.float32, 3) for name in ("centre_mm", "reach_mm")),
        *((name, np.float32) for name in ("cos", "sin")),
        *((name, np.int32) for name in ("array", "sum_of")),
    ]
)


class Smearing(NamedTuple):
    """A dead crystal has no gain. Decays with too little in the film, or with too few hits, are left out."""

    arrays: np.ndarray
    crystals: np.ndarray
    gain: np.ndarray
    film_threshold_kev: float
    least_hits: int


@inline
def _clipped(value: float, reach: float) -> float:
    return min(max(value, -reach), reach)


@kernel
def smear(
    smearing: Smearing,
    key: np.uint64,
    event: np.ndarray,
    film_kev: np.ndarray,
    hits: tuple[np.ndarray, ...],
    rows: np.ndarray,
    measured_film_kev: np.ndarray,
    measured: tuple[np.ndarray, ...],
) -> int:
    """Write the decays that are kept, and their row numbers into `rows`. Returns how many there are.

    The tuples are offsets, crystal, energy, z, time, and rows of x and y, which may be empty. Hits come out in the
    order of their crystals' numbers, because an engine's own order would tell which came first.

    Since variances go as E or 1/E, a sum of crystals gets the energy and position resolution of its whole energy. The
    earliest of several noisy times would not, so the crystals of a sum share one time.
    """
    offsets, crystal, energy, z, time, xy = hits
    out_offsets, out_crystal, out_energy, out_z, out_time, out_xy = measured
    kept = free = 0
    for row in range(len(event)):
        own = keyed(key, event[row])
        film_noise = normal_pair(own)[0]
        film = max(film_kev[row] + film_noise * math.sqrt(single(FILM_VARIANCE_PER_KEV) * film_kev[row]), 0.0)
        if film <= smearing.film_threshold_kev:
            continue
        first = free
        for hit in range(offsets[row], offsets[row + 1]):
            number = crystal[hit]
            lit, bits = smearing.crystals[number], keyed(own, number)
            array = smearing.arrays[lit.array]
            energy_noise, z_noise = normal_pair(bits)
            root = math.sqrt(max(energy[hit], 1e-6) / single(ELECTRON_KEV))
            kev = smearing.gain[number] * (energy[hit] + energy_noise * array.sigma_kev * root)
            if kev <= array.threshold_kev or energy[hit] <= 0.0:
                continue
            place = free
            for other in range(first, free):
                place -= out_crystal[other] > number
            for other in range(free, place, -1):
                out_crystal[other], out_energy[other] = out_crystal[other - 1], out_energy[other - 1]
                out_z[other], out_time[other] = out_z[other - 1], out_time[other - 1]
                if len(xy):
                    out_xy[other, 0], out_xy[other, 1] = out_xy[other - 1, 0], out_xy[other - 1, 1]
            free += 1
            centre, reach = lit.centre_mm[2], lit.reach_mm[2]
            out_crystal[place], out_energy[place] = number, kev
            out_z[place] = min(max(z[hit] + z_noise * array.sigma_mm[2] / root, centre - reach), centre + reach)

            if len(xy):
                x, y = xy[hit, 0] - lit.centre_mm[0], xy[hit, 1] - lit.centre_mm[1]
                depth = across = 0.0
                if lit.reach_mm[0] > 0.0 or lit.reach_mm[1] > 0.0:
                    x_noise, y_noise = normal_pair(keyed(bits, 1))
                    depth = _clipped(lit.cos * x + lit.sin * y + x_noise * array.sigma_mm[0] / root, lit.reach_mm[0])
                    across = _clipped(lit.cos * y - lit.sin * x + y_noise * array.sigma_mm[1] / root, lit.reach_mm[1])
                if array.is_round and reach > 0.0:
                    along = out_z[place] - centre
                    inwards = reach / max(math.sqrt(across * across + along * along), reach)
                    across, out_z[place] = inwards * across, centre + inwards * along
                out_xy[place, 0] = lit.centre_mm[0] + lit.cos * depth - lit.sin * across
                out_xy[place, 1] = lit.centre_mm[1] + lit.sin * depth + lit.cos * across

            earliest = time[hit]
            if array.is_summed:
                total = 1e-6
                for other in range(offsets[row], offsets[row + 1]):
                    shares = (
                        smearing.crystals[crystal[other]].sum_of == lit.sum_of and smearing.gain[crystal[other]] > 0.0
                    )
                    if shares and energy[other] > 0.0 and abs(time[other] - time[hit]) < single(LATE_NS):
                        total, earliest = total + energy[other], min(earliest, time[other])
                root, bits = math.sqrt(total / single(ELECTRON_KEV)), keyed(own, lit.sum_of)
            out_time[place] = earliest
            if array.sigma_ns > 0.0:
                out_time[place] = earliest + normal_pair(draw(bits)[1])[0] * array.sigma_ns / root
        if free - first < smearing.least_hits:
            free = first
            continue
        rows[kept], measured_film_kev[kept] = row, film
        kept += 1
        out_offsets[kept] = free
    return kept


@lru_cache(maxsize=4)
def _tables(detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    geometry, arrays = detector.geometry, np.zeros(len(detector.parts), _ARRAY)
    for index, (readout, lattice) in enumerate(zip(detector.readouts, geometry.lattices, strict=True)):
        sigma_kev, is_summed = (readout.energy_fwhm or 0) * ELECTRON_KEV / FWHM_PER_SIGMA, readout.sum != "crystal"
        threshold_kev, sigma_mm = 0 if is_summed else readout.threshold_kev, np.nan_to_num(readout.sigmas_mm, posinf=0)
        arrays[index] = sigma_kev, readout.time_sigma_ns, threshold_kev, sigma_mm, is_summed, lattice.is_round
    crystals = np.empty(len(geometry), _CRYSTAL)
    crystals["centre_mm"], crystals["reach_mm"] = geometry.centre_mm, geometry.measured * geometry.size_mm / 2
    crystals["cos"], crystals["sin"] = geometry.module_axes[:, 0, :2].take(geometry.module, axis=0).T
    crystals["array"], crystals["sum_of"] = geometry.array, logic_of(detector).sum_of
    return arrays, crystals


def true_hits(deposits: pa.RecordBatch, detector: Detector) -> Built:
    """Each decay's key is its row. Deposits that have no times get zeros."""
    hits, xy_mm = Hits.of(deposits), hit_xy(deposits) if detector.measures_xy else None
    if xy_mm is None and detector.measures_xy:
        if any(min(readout.sigmas_mm[:2]) < math.inf for readout in detector.readouts):
            raise InputError(
                "readout.position_sigma_mm measures along a module's x or y, but the deposits have no x_mm and y_mm: "
                "simulate or import them again with this detector, or set those two to inf"
            )
        xy_mm = np.zeros((len(hits.crystal), 2), np.float32)
    timed = "time_ns" in deposits.schema.names
    time_ns = numbers(deposits["time_ns"].flatten()) if timed else np.zeros_like(hits.z_mm)
    return Built.of(np.arange(hits.rows), hits, time_ns, numbers(deposits["trigger_kev"]), xy_mm)


class Sensors:
    """Each array has its own resolutions. The seed also draws each crystal's gain."""

    def __init__(self, detector: Detector, seed: int) -> None:
        self.detector, self.seed, geometry = detector, seed, detector.geometry
        spread = np.array([readout.gain_spread for readout in detector.readouts])
        self.gain = np.ones(len(geometry), np.float32)
        if spread.any():
            self.gain[:] = np.exp(np.random.default_rng([seed, 1]).normal(0, spread[geometry.array]))
        self.gain[list(detector.readout.dead_crystals)] = 0

    def __call__(
        self, true: Built, event: np.ndarray, timed: bool, stage: str = "digitize", cut: bool = False
    ) -> Built:
        """The measured hits of `true_hits`, whose keys index `event`. `cut` leaves out decays that can't trigger."""
        (arrays, crystals), trigger = _tables(self.detector), self.detector.trigger
        if not timed:
            arrays = arrays.copy()
            arrays["sigma_ns"] = 0
        film_threshold_kev = trigger.threshold_kev if cut and trigger.kind == "film" else -1
        least_hits = {"film": 0, "single": 1, "coincidence": 2}[trigger.kind] if cut else 0
        smearing = Smearing(arrays, crystals, self.gain, single(film_threshold_kev), least_hits)

        hits, xy_mm = true.hits, np.empty((0, 2), np.float32) if true.xy_mm is None else true.xy_mm
        given = tuple(map(_read_only, (*hits, true.time_ns, xy_mm)))
        out = (np.zeros_like(hits.offsets), *map(np.empty_like, given[1:]))
        rows, film_kev = np.empty(hits.rows, np.int64), np.empty(hits.rows, np.float32)
        key, true_film_kev = stage_key(self.seed, stage), _read_only(true.film_kev)
        kept = smear(smearing, key, event[true.key], true_film_kev, given, rows, film_kev, out)
        *of_hits, time_ns, xy_mm = (values[: out[0][kept]] for values in out[1:])
        measured, keys = Hits(out[0][: kept + 1], *of_hits), true.key[rows[:kept]]
        return Built.of(keys, measured, time_ns, film_kev[:kept], None if true.xy_mm is None else xy_mm)


def _read_only(values: np.ndarray) -> np.ndarray:
    """Numba would compile once more for each mix of layouts, and of writable and read-only arrays."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
