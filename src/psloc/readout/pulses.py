"""Sums as pulses on one clock, and what pile-up and dead time make of them."""

import numpy as np

from psloc.kernels.jit import kernel
from psloc.readout.building import FILM, ROW, Built, with_xy
from psloc.readout.logic import logic_of
from psloc.setup.detector import Detector

# A row for event building, with its `decay` as a row of the deposits, and the energy that this would show alone.
# `block` is its block's place in the chunk. It `is_astray` if it lies far from its decay in time, as an isomer's may.
PULSE = with_xy(
    np.dtype(
        [
            *((name, ROW[name]) for name in ROW.names or ()),
            ("is_astray", bool),
            ("block", np.int16),
            ("decay", np.int32),
            ("alone_kev", np.float32),
        ]
    )
)
# In place of a decay: one of the crystals' own, or a copy that only lends a block's edge its surroundings.
INTRINSIC, COPY = -1, -2


def taken(pulses: np.ndarray, index: np.ndarray) -> np.ndarray:
    """NumPy would copy them field by field."""
    return pulses.view(f"V{PULSE.itemsize}").take(index).view(PULSE)


def pulses_of(sums: Built, time_ps: np.ndarray, detector: Detector) -> np.ndarray:
    """The film's pulses, and then the sums', of decays at these times. Each `decay` is a row of `sums`."""
    hits, logic = sums.hits, logic_of(detector)
    fired = np.flatnonzero(sums.film_kev > detector.trigger.threshold_kev)
    decay, alone = np.append(fired, hits.row), logic.coincident(logic.in_window(sums)).hits
    pulses = np.zeros(len(decay), PULSE)
    pulses["key"], pulses["decay"], pulses["alone_kev"] = time_ps[decay], decay, alone.sum(alone.energy_kev)[decay]
    of_film, of_hits = pulses[: len(fired)], pulses[len(fired) :]
    of_film["crystal"], of_film["first"] = FILM, sums.film_kev[fired]
    of_hits["key"] += (1e3 * sums.time_ns).astype(np.int64)
    of_hits["crystal"], of_hits["first"], of_hits["second"] = hits.crystal, hits.energy_kev, hits.energy_kev * hits.z_mm
    if sums.xy_mm is not None:
        of_hits["xy"] = hits.energy_kev[:, None] * sums.xy_mm
    return pulses


def gates_ps(detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """By array: how long a sum adds what reaches it, and how long it takes before it can fire again."""
    summing, dead = np.array(
        [(round(1e3 * one.integration_ns), round(1e3 * one.dead_time_ns)) for one in detector.readouts]
    ).T
    return summing.copy(), summing + dead


@kernel
def _pile_up(
    pulses: np.ndarray,
    sum_of: np.ndarray,
    array: np.ndarray,
    summing_ps: np.ndarray,
    blind_ps: np.ndarray,
    opener: np.ndarray,
) -> int:
    """A sum that fires adds what comes within `summing_ps`, which flags it, and loses the rest until `blind_ps`.

    The pulses that open such a gate move to the front, and their number is returned.
    """
    kept = 0
    for index in range(len(pulses)):
        pulse = pulses[index]
        if pulse.crystal != FILM:
            if opener[sum_of[pulse.crystal]] >= 0:
                gate = pulses[opener[sum_of[pulse.crystal]]]
                if pulse.key - gate.key < summing_ps[array[pulse.crystal]]:
                    gate.first += pulse.first
                    gate.second += pulse.second
                    gate.xy[0] += pulse.xy[0]
                    gate.xy[1] += pulse.xy[1]
                    gate.flagged = True
                if pulse.key - gate.key < blind_ps[array[pulse.crystal]]:
                    continue
            opener[sum_of[pulse.crystal]] = kept
        pulses[kept] = pulse
        kept += 1
    return kept


def singles(pulses: np.ndarray, detector: Detector) -> np.ndarray:
    """What is left after pile-up, dead time and the energy window, in the order of time."""
    logic, array = logic_of(detector), detector.geometry.array
    pulses = taken(pulses, np.argsort(pulses["key"], kind="stable"))
    pulses = pulses[: _pile_up(pulses, logic.sum_of, array, *gates_ps(detector), np.full(len(array), -1, np.int32))]
    if logic.has_windows:
        pulses = taken(
            pulses, np.flatnonzero(logic.passes(pulses["crystal"], pulses["first"]) | (pulses["crystal"] == FILM))
        )
    if logic.has_sums:
        piled = taken(pulses, index := np.flatnonzero(pulses["flagged"]))
        centroids_mm = np.column_stack([piled["xy"], piled["second"]]) / piled["first"][:, None]
        pulses["crystal"][index] = logic.nearest(centroids_mm, piled["crystal"])
    return pulses
