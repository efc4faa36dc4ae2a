"""The digitiser: true deposits to triggered, smeared events."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, numbers
from psloc.data.provenance import Provenance, Step
from psloc.kernels.jit import kernel, single
from psloc.kernels.random import draw, keyed, normal_pair, stage_key
from psloc.physics.constants import ELECTRON_KEV
from psloc.readout.timeline import Activity, Timeline
from psloc.setup.detector import Detector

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


class Digitiser:
    """A function from a chunk of deposits to a chunk of events. The seed also draws each crystal's gain.

    With an `activity`, the decays are laid out in time, and a chunk must hold whole blocks of them.
    """

    def __init__(
        self,
        detector: Detector,
        seed: int,
        triggered: bool = True,
        activity: Activity | None = None,
        window_ns: float | None = None,
    ) -> None:
        self.detector, self.timeline = detector, activity and Timeline(detector, activity, seed, window_ns)
        triggered = triggered and not activity
        readout, geometry = detector.readout, detector.geometry
        gain = np.exp(np.random.default_rng([seed, 1]).normal(0, readout.gain_spread, len(geometry)))
        gain[list(readout.dead_crystals)] = 0
        self.key = stage_key(seed, "digitize")
        self.smearing = Smearing(
            sigma_kev=single(detector.peak_sigma_kev),
            sigma_z_mm=single(readout.z_sigma_mm),
            sigma_ns=single(readout.time_sigma_ns),
            threshold_kev=single(readout.threshold_kev),
            film_threshold_kev=single(detector.trigger.threshold_kev if triggered else -1),
            least_crystals=2 if triggered and detector.trigger.kind == "coincidence" else 0,
            gain=gain.astype(np.float32),
            centre_z_mm=geometry.centre_mm[:, 2].astype(np.float32),
            reach_z_mm=np.where(geometry.one_sensor, 0, geometry.extent_mm[:, 2] / 2).astype(np.float32),
        )

    def __call__(self, deposits: pa.RecordBatch) -> pa.RecordBatch:
        hits, timed = Hits.of(deposits), "time_ns" in deposits.schema.names
        time = numbers(deposits["time_ns"].flatten()) if timed else np.empty(0, np.float32)
        out, out_time = Hits(np.zeros_like(hits.offsets), *map(np.empty_like, hits[1:])), np.empty_like(hits.z_mm)
        rows, film = np.empty(hits.rows, np.int64), np.empty(hits.rows, np.float32)
        event, true_film = (_read_only(numbers(deposits[name])) for name in ("event", "trigger_kev"))
        true_hits = tuple(map(_read_only, (*hits, time)))
        kept = smear(self.smearing, self.key, event, true_film, true_hits, rows, film, (*out, out_time))

        out = out._replace(offsets=out.offsets[: kept + 1])
        measured = out.columns(out_time if timed else None) | {"trigger_kev": film[:kept]}
        # Other lists would no longer line up with the hits.
        carried = [field.name for field in deposits.schema if field.name in measured or not field.type.num_fields]
        events = pa.record_batch(
            {name: measured[name] if name in measured else deposits[name].take(rows[:kept]) for name in carried}
        )
        return self.timeline(events) if self.timeline else events


def _read_only(values: np.ndarray) -> np.ndarray:
    """Numba would compile once more for each mix of writable and read-only arrays."""
    view = values.view()
    view.flags.writeable = False
    return view


def digitised(deposits: Provenance, seed: int, activity: Activity | None, *inputs: str) -> Provenance:
    """The events' provenance. Their runs are the deposits', and are counted anew."""
    steady = bool(activity and activity.half_life_s is None)
    settings = {"activity_bq": activity.bq, "steady": steady} if activity else {}
    events = deposits.then("events", Step(command="digitize", seed=seed, settings=settings, inputs=inputs))
    return events.under(steady=steady, runs=tuple(run.uncounted() for run in deposits.conditions.runs))
