"""The digitiser's kernel."""

import math
from typing import NamedTuple

import numpy as np

from psloc.kernels.jit import kernel, single
from psloc.kernels.random import draw, keyed, normal_pair
from psloc.physics.constants import ELECTRON_KEV

# The film's σ is 25% at 50 keV, and grows as √E. This is assumed.
FILM_VARIANCE_PER_KEV = (0.25 * 50) ** 2 / 50


class Smearing(NamedTuple):
    """The resolutions at 511 keV, the thresholds, and arrays by crystal. A dead crystal has no gain."""

    sigma_kev: float
    sigma_z_mm: float
    sigma_ns: float
    threshold_kev: float
    film_threshold_kev: float
    least_crystals: int
    gain: np.ndarray
    centre_z_mm: np.ndarray
    # How far from its centre a crystal can place a hit: nowhere, for a cap.
    reach_z_mm: np.ndarray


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
    """Write the triggered events, and their row numbers into `rows`. Returns how many there are.

    The tuples are offsets, crystal, energy, z and time; the times may be empty. Hits come out in the order of their
    crystals' numbers, because an engine's own order would tell which came first.
    """
    offsets, crystal, energy, z, time = hits
    out_offsets, out_crystal, out_energy, out_z, out_time = measured
    kept = free = 0
    for row in range(len(event)):
        own = keyed(key, event[row])
        film_noise = normal_pair(own)[0]
        film = max(film_kev[row] + film_noise * math.sqrt(single(FILM_VARIANCE_PER_KEV) * film_kev[row]), 0.0)
        if smearing.least_crystals == 0 and film <= smearing.film_threshold_kev:
            continue
        first = free
        for hit in range(offsets[row], offsets[row + 1]):
            number = crystal[hit]
            bits = keyed(own, number)
            energy_noise, z_noise = normal_pair(bits)
            root = math.sqrt(max(energy[hit], 1e-6) / single(ELECTRON_KEV))
            kev = smearing.gain[number] * (energy[hit] + energy_noise * smearing.sigma_kev * root)
            if kev <= smearing.threshold_kev or energy[hit] <= 0.0:
                continue
            place = free
            for other in range(first, free):
                place -= out_crystal[other] > number
            for other in range(free, place, -1):
                out_crystal[other], out_energy[other] = out_crystal[other - 1], out_energy[other - 1]
                out_z[other], out_time[other] = out_z[other - 1], out_time[other - 1]
            centre, reach = smearing.centre_z_mm[number], smearing.reach_z_mm[number]
            out_crystal[place], out_energy[place] = number, kev
            out_z[place] = min(max(z[hit] + z_noise * smearing.sigma_z_mm / root, centre - reach), centre + reach)
            if len(time):
                out_time[place] = time[hit] + normal_pair(draw(bits)[1])[0] * smearing.sigma_ns / root
            free += 1
        if free - first < smearing.least_crystals:
            free = first
            continue
        rows[kept], measured_film_kev[kept] = row, film
        kept += 1
        out_offsets[kept] = free
    return kept
