"""The classifier as the analyses use it: checked against a file, and run on that file or on a simulation of it."""

from collections.abc import Callable, Generator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from psloc.analyses.positronium.classifier import Classifier
from psloc.core.columns import keep_hits, numbers
from psloc.core.description import differences
from psloc.core.errors import InputError
from psloc.core.options import private_seed
from psloc.data.dataset import Dataset, piece_rows
from psloc.data.running.chunks import Made, split
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import each_of
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.models.apply import apply
from psloc.models.card import Model
from psloc.models.matching import RESOLUTION_FACTOR, model_for, training_command
from psloc.models.network import torch_threads
from psloc.models.places import times_in_event
from psloc.models.supply import with_each_readout
from psloc.readout.acquisition import Acquisition
from psloc.readout.timeline import Activity


class Selection:
    """The film's energy and by default the times are evidence only in a real run, or in the physical mode."""

    def __init__(self, data: Dataset, model: str | Path | Model | None, timing: bool | None) -> None:
        provenance = data.provenance
        self.model = model_for(data, model or "classifier", ("classifier",))
        self.is_physical = provenance.decay == "physical" or provenance.conditions.calibrated
        self.timed = ("time_ns" in data.columns and self.is_physical) if timing is None else timing
        self.detector, self.source = provenance.detector, self.model.card.source
        self.window_ns = provenance.conditions.window_ns
        if self.timed:
            self._require_trained_times(data)
        timed = "with timing" if self.timed else "without timing"
        self.description = f"{data.label}: {self.source} in {self.detector.name}, {timed}."
        two, three = self.network.met[1].tolist()
        # The three-photon share of the physical mixture that the model was trained on.
        self.physical_share = three / (two + three)

    def _require_trained_times(self, data: Dataset) -> None:
        data.require_times()
        ours, theirs = self.detector, self.model.card.detector
        changed = [f"positronium.{x}" for x in differences(ours.positronium, theirs.positronium) if "spin_" not in x]
        for number, (solid, trained) in enumerate(zip(ours.solids, theirs.solids, strict=True)):
            fate = ours.positronium.of(solid.material, solid.positronium)
            found = differences(fate, theirs.positronium.of(trained.material, trained.positronium))
            changed += [f"solids.{number}.positronium.{x}" for x in found]
        for readout, known in zip(ours.readouts, theirs.readouts, strict=True):
            if readout.time_sigma_ns > RESOLUTION_FACTOR * known.time_sigma_ns:
                changed.append(f"readout.time_sigma_ns is {readout.time_sigma_ns:g}, not {known.time_sigma_ns:g}")
                break
        if not (ours.film_half_mm or self.model.card.times_from_hits):
            changed.append("no film marks the decay, from which this older model counts them")
        if changed:
            advice = training_command(data, "classifier", None)
            raise InputError(
                f"{self.model.name} was trained for other times: in {data.name}, {'; '.join(changed)}. "
                f"Use --no-timing, or train one with: {advice}"
            )

    @cached_property
    def network(self) -> Classifier:
        return Classifier.restored(self.model)

    def __getstate__(self) -> dict[str, object]:
        """A worker builds the network again, on its own device."""
        return {name: value for name, value in vars(self).items() if name != "network"}

    def answers(self, events: pa.RecordBatch) -> dict[str, np.ndarray]:
        threshold_kev = self.detector.readout.threshold_kev
        return self.network.answers(events, threshold_kev, timed=self.timed, physical=self.is_physical)

    def ratio(self, events: pa.RecordBatch) -> np.ndarray:
        """ln(L₃/L₂), the log-likelihood ratio of three photons to two."""
        return self.answers(events)["log_likelihood_ratio"]

    def probability(self, ratio: np.ndarray, share: float | None = None) -> np.ndarray:
        return expit(ratio + logit(self.physical_share if share is None else share))

    def over(
        self, function: Callable[[pa.RecordBatch], Made], check: bool, data: Dataset, threads: int | None
    ) -> Generator[Made, None, None]:
        """The job of applying `function`, under the model's guard."""
        return apply(function, self.model, data, check, threads, "Classifying", timed=True)

    def on_simulation(
        self,
        function: Callable[[pa.RecordBatch], Made],
        decays: int,
        seed: int,
        execution: Execution,
        experiment: Experiment | None = None,
        activity_bq: float = 0.0,
    ) -> list[Made]:
        """`function` of each chunk of fresh events, in the file's window, with random coincidences at `activity_bq`."""
        experiment = experiment or Experiment(self.detector, self.source)
        # Randoms are those of event building alone, as in the raw runs that psloc exports.
        ideal = {"gain_spread": 0.0, "integration_ns": 0.0, "dead_time_ns": 0.0}
        detector = with_each_readout(experiment.detector, lambda _: ideal)
        engine, threads = Engine(experiment, private_seed(seed, "twin")), execution.task_threads
        activity = Activity(activity_bq) if activity_bq else None
        acquisition = Acquisition(engine, detector, activity=activity, window_ns=self.window_ns)

        def of_chunk(events: pa.RecordBatch) -> Made:
            if activity and "pile_up" in events.schema.names:
                events = events.filter(~numbers(events["pile_up"]))
            elif self.window_ns and "time_ns" in events.schema.names:
                events = keep_hits(events, times_in_event(events, detector) <= self.window_ns)
            return function(events)

        def of_piece(piece: range) -> list[Made]:
            with torch_threads(1):
                return list(acquisition.each(of_chunk, piece, threads, "Simulating"))

        if execution.scheduler is None:
            return of_piece(range(decays))
        pieces = list(split(range(decays), piece_rows(decays)))
        return [made for piece in each_of(of_piece, pieces, len(pieces), execution, "Simulating") for made in piece]
