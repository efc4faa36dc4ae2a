"""How a chunk of events differs from those that a model was trained for, in ways that no decay mode explains."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, numbers
from psloc.geometry.crystals import CrystalTable
from psloc.models.arrays import Arrays
from psloc.setup.detector import Detector

# Arrays of more crystals than this are judged in groups, which bounds a model's size and gives each group enough hits.
MOST_PLACES = 512
# A place that never fires counts as dead once this many hits were due.
_DUE_HITS = 15


class Departure(NamedTuple):
    """`least_limit` is let through however the trials fall. It is about what the smallest trial of a fault gives."""

    least_limit: float
    cause: str
    # The column without which it says nothing, if a file may lack that.
    column: str | None = None
    is_logarithm: bool = False


DEPARTURES = {
    # A few dead crystals may well be inner ones, which take much of the energy.
    "dead": Departure(0.15, "crystals that should take {:.0%} of the energy never fire. Is the channel map complete?"),
    "scale": Departure(
        0.06,
        "events have {:+.0%} of energy against the simulation. Is the energy calibration right, and the isotope?",
        is_logarithm=True,
    ),
    "film": Departure(
        0.08,
        "the film's energies are off by {:+.0%}. Is its calibration right, and is the source inside it?",
        "trigger_kev",
        is_logarithm=True,
    ),
    "along": Departure(0.5, "the centre of energy lies {:+.1f} mm off along z. Has the source moved?", "z_mm"),
    # The centre of energy also moves with the gains.
    "across": Departure(
        0.25, "the centre of energy lies {:.1f} mm off in x and y. Has the source moved, or are gains uneven?"
    ),
    "z_scale": Departure(
        0.1, "the hits' spread in z is off by {:+.0%}. Is the z calibration right?", "z_mm", is_logarithm=True
    ),
    "pattern": Departure(
        0.06, "the crystals' shares of energy are off by {:.0%} RMS. Are the gains calibrated, and is the map right?"
    ),
}


class Places(NamedTuple):
    """What a fingerprint's sums are by: a square array's pixels, or else equal runs of crystals in their order."""

    of_crystal: np.ndarray
    centre_mm: np.ndarray
    # How many of a place's crystals must be dead for it to count as dead.
    fatal: float

    @staticmethod
    @lru_cache(maxsize=8)
    def of(geometry: CrystalTable) -> "Places":
        if geometry.lattices[0].hollow_mm:
            # The pixel of a dead cap still fires, through the cap that faces it.
            return Places(geometry.pixel.astype(np.intp), geometry.centre_mm[: geometry.pixels, :2], 1)
        run = -(-len(geometry) // MOST_PLACES)
        place = np.arange(len(geometry)) // run
        centres = [np.bincount(place, mm) / np.bincount(place) for mm in geometry.centre_mm[:, :2].T]
        return Places(place, np.transpose(centres), run / 2)


class Fingerprint(NamedTuple):
    """Sums over the events that have hits. The arrays are by place, with z weighted by energy."""

    events: np.ndarray
    log_film: np.ndarray
    hits: np.ndarray
    energy: np.ndarray
    z: np.ndarray
    z_squared: np.ndarray

    @classmethod
    def of(cls, events: pa.RecordBatch, detector: Detector) -> "Fingerprint":
        hits, places = Hits.of(events), Places.of(detector.geometry)
        lit, place, count = np.diff(hits.offsets) > 0, places.of_crystal[hits.crystal], len(places.centre_mm)
        moment = hits.energy_kev * hits.z_mm
        sums = (np.bincount(place, weights, count) for weights in (None, hits.energy_kev, moment, moment * hits.z_mm))
        return cls(lit.sum(), np.log(1 + numbers(events["trigger_kev"])[lit]).sum(dtype=float), *sums)

    def plus(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(*map(np.add, self, other))


def departures(seen: Fingerprint, expected: list[Fingerprint], detector: Detector) -> dict[str, float]:
    """Each is 0 if `seen` lies among `expected`, and else the distance to the nearest. Dead places are left out."""
    due = expected[0].hits * (seen.events / expected[0].events)
    place, centres, fatal = Places.of(detector.geometry)
    listed = np.bincount(place[list(detector.readout.dead_crystals)], minlength=len(centres))
    live = ((seen.hits > 0) | (due < _DUE_HITS)) & (listed < fatal)
    if not live.any():
        return dict.fromkeys(DEPARTURES, 0.0) | {"dead": 1.0}

    def measures(sums: Fingerprint) -> np.ndarray:
        energy = sums.energy[live].sum() + 1e-9
        mean_z = sums.z[live].sum() / energy
        variance_z = max(sums.z_squared[live].sum() / energy - mean_z**2, 1e-9)
        logs = (np.log(energy / sums.events), 0.5 * np.log(variance_z), sums.log_film / sums.events)
        return np.array([*(sums.energy[live] @ centres[live] / energy), mean_z, *logs])

    ours, theirs = measures(seen), np.array([measures(sums) for sums in expected])
    x, y, z, scale, z_scale, film = ours - ours.clip(theirs.min(axis=0), theirs.max(axis=0))

    # The shares of energy by place, against the mixture of the expected ones that fits them best.
    shares = np.array([sums.energy[live] / (sums.energy[live].sum() + 1e-9) for sums in (seen, *expected)])
    scaled = shares / np.sqrt(shares[1:].mean(axis=0) + 1e-3 / live.sum())
    mixtures = (w * a + (1 - w) * b for a in scaled[1:] for b in scaled[1:] for w in (0.5, 0.7, 0.9))
    pattern = min(np.linalg.norm(scaled[0] - mixture) for mixture in mixtures)
    dead = expected[0].energy[~live].sum() / expected[0].energy.sum()
    return dict(zip(DEPARTURES, (dead, scale, film, z, np.hypot(x, y), z_scale, float(pattern)), strict=True))


def causes_of(found: dict[str, float], allowed: dict[str, float]) -> str:
    """In words, the departures that are larger than allowed."""
    return " Also, ".join(
        DEPARTURES[name].cause.format(np.expm1(found[name]) if DEPARTURES[name].is_logarithm else found[name])
        for name, limit in allowed.items()
        if abs(found[name]) > limit
    )


def damaged_guard(arrays: Arrays, places: int) -> Iterator[str]:
    """A model stores a fingerprint for each of a few samples, and a limit and an error for each departure."""
    samples = max(np.size(arrays.get("guard.events", ())), 1)
    shapes = {name: (samples,) if name in ("events", "log_film") else (samples, places) for name in Fingerprint._fields}
    for name, shape in (shapes | {f"limit.{name}": (2,) for name in DEPARTURES}).items():
        values = arrays.get(f"guard.{name}")
        if values is None or values.shape != shape:
            yield f"guard.{name} is missing or misshapen"
        elif name not in ("z", "z_squared", "log_film") and ((values < 0).any() or not values.any(axis=-1).all()):
            yield f"guard.{name} is negative or empty"
    if arrays["guard.energy"][arrays["guard.hits"] == 0].any():
        yield "guard.hits and guard.energy disagree"
