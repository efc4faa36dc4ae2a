"""The CPT-odd coefficient C of dΓ ∝ 1 + C·P·n̂, from an observable that changes sign in a mirror.

Each event gives O, an estimate of n̂·ẑ times a weight that a mirror leaves alone. The mean of O is C times the
response ⟨O·P·n̂⟩, which a simulation with no violation gives, with the polarisation, misranking and background in it.
There are two estimates of n̂·ẑ. The network's allows for every way of grouping and ranking the hits, and gives the
result. That of three reconstructed and ranked photons is less precise, and checks it.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.baselines import box_cell, box_sums
from psloc.analyses.positronium.photons import three_photons
from psloc.analyses.positronium.selection import Selection
from psloc.core.columns import Hits, keep_hits, numbers, with_columns
from psloc.core.errors import FitError, InputError
from psloc.data.running.cluster import Scheduler
from psloc.engines.experiment import MAX_CPT, Experiment
from psloc.setup.detector import Detector

# Events below this probability are not selected, and those below the second make the two-photon null sample.
SELECTED, NULL = 0.2, 0.02
TARGET_ERROR = 1e-3
# The faults whose false asymmetry is measured, each with the source moved.
SHIFT_MM, GAIN_ERROR, DEAD_CRYSTALS, FAULT_DRAWS = 1.0, 0.03, 5, 4
# A response must differ from zero, and a C from the physical range, by this many standard errors to count as different.
SIGNIFICANT = 4
NORMAL_EDGES = np.linspace(-1, 1, 21)


class Observed(NamedTuple):
    """By event with hits: the network's and the photons' estimates as two rows, and the photons' plain n̂·ẑ."""

    events: pa.RecordBatch
    probability: np.ndarray
    estimates: np.ndarray
    normal_z: np.ndarray

    @property
    def weighted(self) -> np.ndarray:
        """Weighting by the probability gives a smaller error than any cut on it."""
        return np.where(self.probability > SELECTED, self.probability, 0) * self.estimates

    @property
    def spin(self) -> np.ndarray:
        """The true P·n̂, which only a simulation has."""
        return np.nan_to_num(numbers(self.events["true_spin_normal"]))


class Totals(NamedTuple):
    """What a sample adds up to: `_sums` of each O and of the null sample, the selected photons' histogram of n̂·ẑ,
    and the numbers of events and of those flagged as pile-up.
    """

    observables: np.ndarray
    null: np.ndarray
    counts: np.ndarray
    windows: np.ndarray

    @classmethod
    def of(cls, parts: Iterable["Totals"]) -> "Totals":
        return functools.reduce(lambda a, b: cls(*map(np.add, a, b)), parts)


def mirrored(events: pa.RecordBatch, detector: Detector, matrix: np.ndarray) -> pa.RecordBatch:
    hits = Hits.of(events)
    image = hits._replace(crystal=detector.geometry.images(matrix)[hits.crystal], z_mm=hits.z_mm * matrix[2, 2])
    return with_columns(events, image.columns())


def mean_and_error(sums: np.ndarray) -> tuple[float, float]:
    """From a count, a sum and a sum of squares: the mean and its error."""
    count = max(sums[0], 1)
    return sums[1] / count, float(np.sqrt(max(sums[2] - sums[1] ** 2 / count, 0)) / count)


def coefficient(sums: np.ndarray, response: float) -> tuple[float, float]:
    mean, error = mean_and_error(sums)
    return mean / response, error / abs(response)


def failure_of(value: float, error: float, scale_error: float) -> str | None:
    """Why a measured C can't be quoted, if it can't. `scale_error` is relative. It does not give a blinded C away."""
    if not (np.isfinite(value) and 0 < error < np.inf):
        return "the measurement of C failed, as the selected events give it no value and error"
    if abs(value) <= MAX_CPT + SIGNIFICANT * np.hypot(error, MAX_CPT * scale_error):
        return None
    return (
        f"the measurement of C failed: it lies more than {SIGNIFICANT} standard errors outside ±{MAX_CPT}, beyond "
        "which a decay rate would be negative. The simulated response does not hold for these events: undo any "
        "selection, and check the detector's description and its channel map"
    )


def _sums(values: np.ndarray) -> np.ndarray:
    return np.array([len(values), values.sum(dtype=float), np.square(values, dtype=float).sum()])


class Analysis:
    def __init__(self, selection: Selection, decays: int, seed: int, threads: int | None) -> None:
        self.selection, self.decays, self.threads, self.seed = selection, decays, threads, seed
        self.detector = detector = selection.detector
        frames = detector.with_readout(dead_crystals=()).symmetries(selection.source.position_mm)
        mirrors = [matrix for matrix in frames if np.linalg.det(matrix) < 0 < matrix[2, 2]]
        if not mirrors:
            raise InputError(f"no mirror plane of the detector passes through {selection.source}, so C would be faked")
        # A dead crystal breaks the mirror, unless its image is left out as well.
        self.mirror, dead = mirrors[0], list(detector.readout.dead_crystals)
        self.masked = sorted({*dead, *detector.geometry.images(self.mirror)[dead].tolist()})

    @staticmethod
    def require_spin(detector: Detector, position_mm: tuple[float, float, float]) -> None:
        if not detector.has_net_spin(position_mm):
            raise InputError(
                f"the layout of {detector.name!r} is the same along +z and −z, so its positronium has no net spin and "
                "there is no asymmetry to measure: put aerogel on one side, as in the preset kapae-cpt"
            )
        if not detector.positronium.spin_retained or not detector.film_half_mm:
            raise InputError("an asymmetry needs a film trigger, and positronium.spin_retained above 0 for a net spin")

    def _masked(self, events: pa.RecordBatch) -> pa.RecordBatch:
        return keep_hits(events, ~np.isin(Hits.of(events).crystal, self.masked)) if self.masked else events

    def observe(self, events: pa.RecordBatch) -> Observed:
        selection, events = self.selection, self._masked(events)
        events = events.filter(np.diff(Hits.of(events).offsets) > 0)
        found, photons = (
            selection.answers(events),
            three_photons(events, self.detector, selection.source, selection.timed),
        )
        estimates = np.nan_to_num([found["normal_z"], photons.observable])
        return Observed(events, selection.probability(found["log_likelihood_ratio"]), estimates, photons.normal_z)

    def totals(self, events: pa.RecordBatch) -> Totals:
        seen = self.observe(events)
        counts = np.histogram(
            seen.normal_z[(seen.probability > SELECTED) & (seen.normal_z != 0)].clip(-1, 1), NORMAL_EDGES
        )[0]
        null = _sums(seen.estimates[0, seen.probability < NULL])
        return Totals(
            np.array([_sums(row) for row in seen.weighted]),
            null,
            np.append(counts, (seen.probability > SELECTED).sum()),
            np.array([len(events), events["pile_up"].true_count if "pile_up" in events.schema.names else 0]),
        )

    def _next_seed(self) -> int:
        self.seed += 1
        return self.seed - 1

    def _simulated(self, function: Any, share: float, **options: Any) -> list[Any]:
        decays = round(share * self.decays)
        return self.selection.on_simulation(function, decays, self._next_seed(), self.threads, **options)

    def responses(self, activity_bq: float, scheduler: Scheduler | None = None) -> tuple[np.ndarray, float]:
        """For each estimate ⟨O·P·n̂⟩ and its error, and the three-photon share of the selected events."""

        def sums(events: pa.RecordBatch) -> list[np.ndarray]:
            seen = self.observe(events)
            is_three = numbers(seen.events["true_photons"])[seen.probability > SELECTED] == 3
            return [_sums(values) for values in (*seen.weighted * seen.spin, is_three)]

        *found, (purity, _) = map(
            mean_and_error, np.sum(self._simulated(sums, 1, activity_bq=activity_bq, scheduler=scheduler), axis=0)
        )
        if not abs(found[0][0]) > SIGNIFICANT * found[0][1]:
            raise FitError(
                f"{self.decays:,} simulated decays show no net spin in the selected events: simulate more, or use a "
                "layout with more aerogel on one side, like kapae-cpt"
            )
        return np.array(found), purity

    def injected(self, cpt: float, reverse: bool, response: float) -> tuple[float, float]:
        """What is measured on a simulation with a violation. With `reverse`, the whole layout is mirrored along z."""
        detector, source, flip = (
            self.detector,
            self.selection.source,
            np.diag([1, 1, -1 if reverse else 1]).astype(np.float32),
        )
        if reverse:
            aerogel = detector.aerogel.model_copy(update={"thickness_mm": detector.aerogel.thickness_mm[::-1]})
            dead = detector.geometry.images(flip)[list(detector.readout.dead_crystals)].tolist()
            detector = detector.model_copy(update={"aerogel": aerogel}).with_readout(dead_crystals=tuple(dead))
            source = source.model_copy(update={"position_mm": tuple(flip @ source.position_mm)})
        # Mirroring the hits back lets the same classifier see them, and leaves n̂·ẑ as it was.
        parts = self._simulated(
            lambda events: self.totals(mirrored(events, detector, flip)),
            0.4,
            experiment=Experiment(detector, source, "physical", cpt),
        )
        return coefficient(Totals.of(parts).observables[0], response)

    def false_asymmetries(self, response: float) -> list[dict[str, Any]]:
        """For each fault, the false C of a few random draws of it, with the source moved within the mirror plane.

        Each event is paired with its mirror image. Their O cancel but for the fault, so little noise is left.
        """
        random, crystals = np.random.default_rng(self._next_seed()), self.detector.geometry.numbers
        size = len(self.detector.geometry)
        gains = [np.exp(random.normal(0, GAIN_ERROR, size)) for _ in range(FAULT_DRAWS)]
        gains += [
            1.0 - np.isin(np.arange(size), random.choice(crystals, min(DEAD_CRYSTALS, len(crystals) // 4), False))
            for _ in range(FAULT_DRAWS)
        ]
        within = (np.eye(3) + self.mirror) @ [1, 0.5, 0]
        source = self.selection.source
        moved = source.model_copy(
            update={"position_mm": tuple(source.position_mm + SHIFT_MM * within / np.linalg.norm(within))}
        )

        def faulty(events: pa.RecordBatch, gain: np.ndarray) -> np.ndarray:
            hits = Hits.of(events)
            energy = (hits.energy_kev * gain[hits.crystal]).astype(np.float32)
            found = self.selection.answers(
                keep_hits(with_columns(events, hits._replace(energy_kev=energy).columns()), energy > 0)
            )
            probability = self.selection.probability(found["log_likelihood_ratio"])
            return np.where(probability > SELECTED, probability * found["normal_z"], 0)

        def sums(events: pa.RecordBatch) -> list[np.ndarray]:
            events = self._masked(events)
            image = mirrored(events, self.detector, self.mirror)
            return [_sums((faulty(events, gain) + faulty(image, gain)) / 2) for gain in gains]

        totals = np.sum(self._simulated(sums, 0.08, experiment=Experiment(self.detector, moved)), axis=0)
        found = np.array([coefficient(total, response) for total in totals]).reshape(2, FAULT_DRAWS, 2)
        names = (f"{GAIN_ERROR:.0%} gain errors", f"{DEAD_CRYSTALS} dead crystals that the detector file does not list")
        return [
            {"fault": f"source moved {SHIFT_MM:g} mm, and {name}", "values": draws[:, 0], "errors": draws[:, 1]}
            for name, draws in zip(names, found, strict=True)
        ]

    def running_days(self, activity_bq: float) -> dict[str, float]:
        """Days to reach `TARGET_ERROR`, with randoms: by the learned selection, and by the best box with each estimate.

        The boxes are chosen on every other event. All are measured on the rest.
        """

        def columns(events: pa.RecordBatch) -> np.ndarray:
            seen = self.observe(events)
            return np.array(
                [
                    seen.weighted[0],
                    *seen.estimates,
                    seen.spin,
                    box_cell(seen.events, self.detector, self.selection.timed),
                ]
            )

        learned, *plain, spin, cell = np.concatenate(self._simulated(columns, 1, activity_bq=activity_bq), axis=1)
        # The information on C in half the decays.
        information = {"learned": (learned * spin)[1::2].sum() ** 2 / (learned**2)[1::2].sum()}
        for name, values in zip(("box_cuts", "box_cuts_and_photons"), plain, strict=True):
            signal, noise = (
                [box_sums(cell[half::2].astype(int), terms[half::2]) for half in (0, 1)]
                for terms in (values * spin, values**2)
            )
            best = (signal[0] ** 2 / (noise[0] + 1)).argmax()
            information[name] = signal[1][best] ** 2 / noise[1][best]
        return {
            name: self.decays / 2 / value / TARGET_ERROR**2 / activity_bq / 86_400
            for name, value in information.items()
        }
