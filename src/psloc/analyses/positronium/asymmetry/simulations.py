"""The simulations behind an asymmetry: its response, its controls, false asymmetries and the days of running."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.asymmetry.observable import Estimate, Observer, Sums, Totals, summed, weight_of
from psloc.analyses.positronium.asymmetry.result import Control, FalseAsymmetry, RunningDays
from psloc.analyses.positronium.baselines import box_cell, box_sums
from psloc.core.columns import Hits, hit_xy, keep_hits, numbers, with_columns
from psloc.data.running.chunks import Made
from psloc.data.running.execution import Execution
from psloc.engines.experiment import Experiment
from psloc.setup.detector import Detector

INJECTED, TARGET_ERROR, SECONDS_PER_DAY = 0.5, 1e-3, 86_400
# The assumed faults whose false asymmetry is measured, each with the source moved.
SHIFT_MM, GAIN_ERROR, DEAD_CRYSTALS, FAULT_DRAWS = 1.0, 0.03, 5, 4
# The shares of the decays that a control and the faults get. The network sees a fault's event 4 × FAULT_DRAWS times.
CONTROL_SHARE, FAULT_SHARE = 0.4, 0.08
REVERSE_Z = np.diag(np.array([1, 1, -1], np.float32))


def mirrored(events: pa.RecordBatch, detector: Detector, matrix: np.ndarray) -> pa.RecordBatch:
    hits = Hits.of(events)
    image = hits._replace(crystal=detector.geometry.images(matrix)[hits.crystal], z_mm=hits.z_mm * matrix[2, 2])
    xy = hit_xy(events)
    return with_columns(events, image.columns(xy_mm=None if xy is None else xy @ matrix[:2, :2].T))


class Simulations:
    """Each takes the next seed. Only the response runs on a cluster."""

    def __init__(self, observer: Observer, decays: int, seed: int, execution: Execution) -> None:
        self.observer, self.decays, self.seeds, self.execution = observer, decays, itertools.count(seed), execution
        self.selection = selection = observer.selection
        self.detector, self.source = selection.detector, selection.source

    def _here(self, function: Callable[[pa.RecordBatch], Made], share: float, **options: Any) -> list[Made]:
        decays, execution = round(share * self.decays), replace(self.execution, scheduler=None)
        return self.selection.on_simulation(function, decays, next(self.seeds), execution, **options)

    def responses(self, activity_bq: float) -> list[Estimate]:
        """⟨O·P·n̂⟩ of the network and of the ranked photons, and the three-photon share of the selected events."""
        # `sums` goes to the workers, so it must not refer to `self`, which holds the cluster's client.
        observe = self.observer.observe

        def sums(events: pa.RecordBatch) -> list[Sums]:
            seen = observe(events)
            weight, is_three = weight_of(seen.probability), numbers(seen.events["true_photons"]) == 3
            terms = (weight * seen.network * seen.spin, weight * seen.photons * seen.spin, is_three[weight > 0])
            return list(map(Sums.of, terms))

        chunks = self.selection.on_simulation(sums, self.decays, next(self.seeds), self.execution, None, activity_bq)
        return [total.mean() for total in summed(chunks)]

    def control(self, response: float, reverse: bool) -> Control:
        """What is measured on a simulation with a violation. With `reverse`, the whole layout is mirrored along z."""
        detector, source, name = self.detector, self.source, f"Simulated C = {INJECTED}"
        if reverse:
            aerogel = detector.aerogel.model_copy(update={"thickness_mm": detector.aerogel.thickness_mm[::-1]})
            dead = detector.geometry.images(REVERSE_Z)[list(detector.readout.dead_crystals)].tolist()
            places = (tuple((REVERSE_Z @ solid.centre_mm).tolist()) for solid in detector.solids)
            solids = tuple(
                one.model_copy(update={"centre_mm": mm}) for one, mm in zip(detector.solids, places, strict=True)
            )
            detector = detector.model_copy(update={"aerogel": aerogel, "solids": solids})
            detector = detector.with_readout(dead_crystals=tuple(dead))
            source = source.model_copy(update={"position_mm": tuple(REVERSE_Z @ source.position_mm)})
            name = "The same with the spin reversed"

        def totals(events: pa.RecordBatch) -> Totals:
            # Mirroring the hits back lets the same classifier see them, and leaves n̂·ẑ as it was.
            return self.observer.totals(mirrored(events, detector, REVERSE_Z) if reverse else events)

        chunks = self._here(totals, CONTROL_SHARE, experiment=Experiment(detector, source, cpt=INJECTED))
        value, error = Totals(*summed(chunks)).network.mean(response)
        return Control(control=name, expected=-INJECTED if reverse else INJECTED, value=value, error=error)

    def false_asymmetries(self, response: float) -> list[FalseAsymmetry]:
        """For each fault, the false C of a few random draws of it, with the source moved within the mirror plane.

        Each event is paired with its mirror image. Their O cancel but for the fault, so little noise is left.
        """
        random, geometry, mirror = np.random.default_rng(next(self.seeds)), self.detector.geometry, self.observer.mirror
        gains = [np.exp(random.normal(0, GAIN_ERROR, len(geometry))) for _ in range(FAULT_DRAWS)]
        for _ in range(FAULT_DRAWS):
            dead = random.choice(geometry.numbers, min(DEAD_CRYSTALS, len(geometry.numbers) // 4), replace=False)
            gains.append(np.where(np.isin(np.arange(len(geometry)), dead), 0.0, 1.0))
        # A direction that is normal to none of the mirrors, projected onto this one.
        within = (np.eye(3) + mirror) @ [1, 0.5, 0]
        position = self.source.position_mm + SHIFT_MM * within / np.linalg.norm(within)
        moved = Experiment(self.detector, self.source.model_copy(update={"position_mm": tuple(position)}))

        def observable(events: pa.RecordBatch, gain: np.ndarray) -> np.ndarray:
            hits = Hits.of(events)
            hits = hits._replace(energy_kev=(hits.energy_kev * gain[hits.crystal]).astype(np.float32))
            found = self.selection.answers(keep_hits(with_columns(events, hits.columns()), hits.energy_kev > 0))
            weight = weight_of(self.selection.probability(found["log_likelihood_ratio"]))
            return weight * np.nan_to_num(found["normal_z"])

        def sums(events: pa.RecordBatch) -> list[Sums]:
            events = self.observer.masked(events)
            image = mirrored(events, self.detector, mirror)
            return [Sums.of((observable(events, gain) + observable(image, gain)) / 2) for gain in gains]

        totals = summed(self._here(sums, FAULT_SHARE, experiment=moved))
        values, errors = np.transpose([total.mean(response) for total in totals])
        names = (f"{GAIN_ERROR:.0%} gain errors", f"{DEAD_CRYSTALS} dead crystals that the detector file does not list")
        return [
            FalseAsymmetry(fault=f"source moved {SHIFT_MM:g} mm, and {name}", draws=values[own], errors=errors[own])
            for name, own in zip(names, (np.s_[:FAULT_DRAWS], np.s_[FAULT_DRAWS:]), strict=True)
        ]

    def running_days(self, activity_bq: float) -> RunningDays:
        """A sample gives 1/σ_C² = (ΣO·P·n̂)²/ΣO². The even events choose the boxes, and the odd ones measure."""

        def columns(events: pa.RecordBatch) -> np.ndarray:
            seen = self.observer.observe(events)
            cell = box_cell(seen.events, self.detector, self.selection.timed)
            return np.array([weight_of(seen.probability) * seen.network, seen.network, seen.photons, seen.spin, cell])

        learned, network, photons, spin, cell = np.hstack(self._here(columns, 1, activity_bq=activity_bq))

        def days(signal: float, noise: float) -> float:
            return self.decays / 2 * noise / (signal * TARGET_ERROR) ** 2 / activity_bq / SECONDS_PER_DAY

        def days_in_best_box(estimate: np.ndarray) -> float:
            (even_signal, odd_signal), (even_noise, odd_noise) = (
                [box_sums(cell[half::2].astype(int), terms[half::2]) for half in (0, 1)]
                for terms in (estimate * spin, estimate**2)
            )
            best = (even_signal**2 / (even_noise + 1)).argmax()
            return days(odd_signal[best], odd_noise[best])

        return RunningDays(
            learned=days((learned * spin)[1::2].sum(), (learned**2)[1::2].sum()),
            box_cuts=days_in_best_box(network),
            box_cuts_and_photons=days_in_best_box(photons),
        )
