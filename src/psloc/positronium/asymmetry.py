"""The CPT-odd coefficient C of dΓ ∝ 1 + C·P·n̂, from an observable that changes sign in a mirror.

Each event gives O, its reconstructed n̂·ẑ times a weight that a mirror leaves alone. The mean of O is C times the
response ⟨O·P·n̂⟩, which a simulation with no violation gives, with the polarisation, misranking and background in it.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from psloc.detector.description import Detector
from psloc.detector.symmetry import symmetries
from psloc.errors import InputError
from psloc.events import Hits, keep_hits, numbers, with_columns
from psloc.positronium.baselines import box_cell, box_sums
from psloc.positronium.photons import three_photons
from psloc.positronium.selection import Selection
from psloc.simulation.experiment import Experiment

# Events below this probability are not selected, and those below the second make the two-photon null sample.
SELECTED, NULL = 0.2, 0.02
TARGET_ERROR = 1e-3
# The faults whose false asymmetry is measured, each with the source moved.
SHIFT_MM, GAIN_ERROR, DEAD_CRYSTALS, FAULT_DRAWS = 1.0, 0.03, 5, 4
NORMAL_EDGES = np.linspace(-1, 1, 21)


def mirrored(events: pa.RecordBatch, detector: Detector, matrix: np.ndarray) -> pa.RecordBatch:
    hits = Hits.of(events)
    image = hits._replace(crystal=crystal_images(detector, matrix)[hits.crystal], z_mm=hits.z_mm * matrix[2, 2])
    return with_columns(events, image.columns())


def crystal_images(detector: Detector, matrix: np.ndarray) -> np.ndarray:
    layout, count = detector.layout, detector.crystals.count
    x, y, z = matrix @ layout.centre_mm.T
    ix, iy = (np.rint(values / detector.crystals.pitch_mm + (count - 1) / 2) for values in (x, y))
    return (((z < 0) * count + iy) * count + ix).astype(np.int16)


def _mean(sums: np.ndarray) -> tuple[float, float]:
    """From a count, a sum and a sum of squares: the mean and its error."""
    count = max(sums[0], 1)
    return sums[1] / count, float(np.sqrt(max(sums[2] - sums[1] ** 2 / count, 0)) / count)


def _sums(values: np.ndarray) -> np.ndarray:
    return np.array([len(values), values.sum(dtype=float), np.square(values, dtype=float).sum()])


class Analysis:
    def __init__(self, selection: Selection, decays: int, seed: int, threads: int | None) -> None:
        self.selection, self.decays, self.threads = selection, decays, threads
        self.seeds = iter(np.random.default_rng([seed, 7]).integers(2**53, 2**62, 100).tolist())
        self.detector = detector = selection.detector
        frames = symmetries(detector.with_readout(dead_crystals=()), selection.source.position_mm)
        mirrors = [matrix for matrix in frames if np.linalg.det(matrix) < 0 < matrix[2, 2]]
        if not mirrors:
            raise InputError(f"no mirror plane of the detector passes through {selection.source}, so C would be faked")
        # A dead crystal breaks the mirror, unless its image is left out as well.
        self.mirror, dead = mirrors[0], list(detector.readout.dead_crystals)
        self.masked = sorted({*dead, *crystal_images(detector, self.mirror)[dead].tolist()})

    @staticmethod
    def require_spin(detector: Detector, position_mm: tuple[float, float, float]) -> None:
        if (symmetries(detector.with_readout(dead_crystals=()), position_mm)[:, 2, 2] < 0).any():
            raise InputError(
                f"the layout of {detector.name!r} is the same along +z and −z, so its positronium has no net spin and "
                "there is no asymmetry to measure: put aerogel on one side, as in the preset kapae-cpt"
            )
        if not detector.positronium.spin_retained or not detector.film_half_mm:
            raise InputError("an asymmetry needs a film trigger, and positronium.spin_retained above 0 for a net spin")

    def observe(self, events: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each event's observable before selection, its n̂·ẑ, and its three-photon probability (NaN without three)."""
        selection = self.selection
        if self.masked:
            events = keep_hits(events, ~np.isin(Hits.of(events).crystal, self.masked))
        photons = three_photons(events, self.detector, selection.source, selection.timed)
        found, probability = photons.kev[0] > 0, np.full(len(events), np.nan)
        probability[found] = selection.probability(selection.ratio(events.filter(found)))
        return photons.observable, photons.normal_z, probability

    def weighted(self, events: pa.RecordBatch) -> np.ndarray:
        observable, _, probability = self.observe(events)
        return _selected(observable, probability)

    def of_data(self, events: pa.RecordBatch) -> np.ndarray:
        """The `_sums` of O and of the null sample's n̂·ẑ, and the selected events' histogram of n̂·ẑ."""
        observable, normal, probability = self.observe(events)
        own = _selected(observable, probability)[np.diff(Hits.of(events).offsets) > 0]
        counts = np.histogram(normal[probability > SELECTED].clip(-1, 1), NORMAL_EDGES)[0]
        return np.concatenate([_sums(own), _sums(normal[probability < NULL]), counts])

    def _simulated(self, function: Any, share: float, **options: Any) -> list[Any]:
        decays = round(share * self.decays)
        return self.selection.on_simulation(function, decays, next(self.seeds), self.threads, **options)

    def response(self, activity_bq: float) -> dict[str, float]:
        """⟨O·P·n̂⟩ over the events with hits, and the three-photon share of those selected."""

        def sums(events: pa.RecordBatch) -> np.ndarray:
            own, spin = self.weighted(events), np.nan_to_num(numbers(events["true_spin_normal"]))
            is_three = numbers(events["true_photons"]) == 3
            return np.append(_sums((own * spin)[np.diff(Hits.of(events).offsets) > 0]), _sums(is_three[own != 0])[:2])

        total = np.sum(self._simulated(sums, 1, activity_bq=activity_bq), axis=0)
        response, error = _mean(total)
        if abs(response) < 4 * error or not error:
            raise InputError(
                f"{self.decays:,} simulated decays show no net spin in the selected events: simulate more, or use a "
                "layout with more aerogel on one side, like kapae-cpt"
            )
        return {"response": response, "response_error": error, "purity": total[4] / total[3]}

    def coefficient(self, sums: np.ndarray, response: float) -> tuple[float, float]:
        mean, error = _mean(sums)
        return mean / response, error / abs(response)

    def null(self, sums: np.ndarray) -> tuple[float, float]:
        return _mean(sums[3:])

    def injected(self, cpt: float, reverse: bool, response: float) -> tuple[float, float]:
        """What is measured on a simulation with a violation. With `reverse`, the whole layout is mirrored along z."""
        detector, source, flip = self.detector, self.selection.source, np.diag(np.float32([1, 1, -1 if reverse else 1]))
        if reverse:
            aerogel = detector.aerogel.model_copy(update={"thickness_mm": detector.aerogel.thickness_mm[::-1]})
            dead = crystal_images(detector, flip)[list(detector.readout.dead_crystals)].tolist()
            detector = detector.model_copy(update={"aerogel": aerogel}).with_readout(dead_crystals=tuple(dead))
            source = source.model_copy(update={"position_mm": tuple(flip @ source.position_mm)})
        # Mirroring the hits back lets the same classifier see them, and leaves n̂·ẑ as it was.
        parts = self._simulated(
            lambda events: self.of_data(mirrored(events, detector, flip)),
            0.4,
            experiment=Experiment(detector, source, "physical", cpt),
        )
        return self.coefficient(np.sum(parts, axis=0), response)

    def false_asymmetries(self, response: float) -> list[dict[str, Any]]:
        """For each fault, the false C of a few random draws of it, with the source moved within the mirror plane.

        Each event is paired with its mirror image. Their O cancel but for the fault, so little noise is left.
        """
        random, crystals = np.random.default_rng(next(self.seeds)), np.flatnonzero(self.detector.layout.exists)
        size = len(self.detector.layout.exists)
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
            return self.weighted(
                keep_hits(with_columns(events, hits._replace(energy_kev=energy).columns()), energy > 0)
            )

        def sums(events: pa.RecordBatch) -> list[np.ndarray]:
            image = mirrored(events, self.detector, self.mirror)
            return [_sums((faulty(events, gain) + faulty(image, gain)) / 2) for gain in gains]

        totals = np.sum(self._simulated(sums, 0.08, experiment=Experiment(self.detector, moved)), axis=0)
        found = np.array([self.coefficient(total, response) for total in totals]).reshape(2, FAULT_DRAWS, 2)
        names = (f"{GAIN_ERROR:.0%} gain errors", f"{DEAD_CRYSTALS} dead crystals that the detector file does not list")
        return [
            {"fault": f"source moved {SHIFT_MM:g} mm, and {name}", "values": draws[:, 0], "errors": draws[:, 1]}
            for name, draws in zip(names, found, strict=True)
        ]

    def running_days(self, activity_bq: float) -> dict[str, float]:
        """Days to reach `TARGET_ERROR`, with randoms, for the learned selection and for the best box.

        The box is chosen on every other event. Both are measured on the rest.
        """

        def columns(events: pa.RecordBatch) -> np.ndarray:
            observable, _, probability = self.observe(events)
            spin, cell = (
                np.nan_to_num(numbers(events["true_spin_normal"])),
                box_cell(events, self.detector, self.selection.timed),
            )
            return np.array([observable, _selected(observable, probability), spin, cell])[:, observable != 0]

        plain, learned, spin, cell = np.concatenate(self._simulated(columns, 1, activity_bq=activity_bq), axis=1)
        signal, noise = (
            [box_sums(cell[half::2].astype(int), values[half::2]) for half in (0, 1)]
            for values in (plain * spin, plain**2)
        )
        best = (signal[0] ** 2 / (noise[0] + 1)).argmax()
        # The information on C in half the decays.
        information = {
            "learned": (learned * spin)[1::2].sum() ** 2 / (learned**2)[1::2].sum(),
            "box_cuts": signal[1][best] ** 2 / noise[1][best],
        }
        return {
            name: self.decays / 2 / value / TARGET_ERROR**2 / activity_bq / 86_400
            for name, value in information.items()
        }


def _selected(observable: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """Weighting by the probability gives a smaller error than any cut on it."""
    return np.where(probability > SELECTED, observable * probability, 0)
