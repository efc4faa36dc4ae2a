"""The classifier as the analyses use it: checked against a file, and run on that file or on its simulated twin."""

from collections.abc import Callable, Generator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from psloc.analyses.positronium.classifier import Classifier
from psloc.core.columns import ANALYSED, keep_hits, numbers
from psloc.core.description import differences
from psloc.core.errors import InputError
from psloc.core.options import private_seed
from psloc.data.dataset import Dataset, piece_rows
from psloc.data.running.chunks import Made, run, split
from psloc.data.running.cluster import Scheduler
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import each_of
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.models.apply import apply
from psloc.models.card import Model
from psloc.models.guard import RESOLUTION_FACTOR, model_for, training_command
from psloc.models.network import torch_threads
from psloc.readout.digitiser import Digitiser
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
            data.require_times()
            ours, theirs = self.detector, self.model.card.detector
            changed = [
                f"positronium.{text}"
                for text in differences(ours.positronium, theirs.positronium)
                if "spin_" not in text
            ]
            sigmas = (ours.readout.time_sigma_ns, theirs.readout.time_sigma_ns)
            changed += ["readout.time_sigma_ns is {:g}, not {:g}".format(*sigmas)] * (
                sigmas[0] > RESOLUTION_FACTOR * sigmas[1]
            )
            if changed:
                advice = training_command(provenance, "classifier", None, data.name if data.paths else None)
                raise InputError(
                    f"{self.model.name} was trained for other times: in {data.name}, {'; '.join(changed)}. "
                    f"Use --no-timing, or train one with: {advice}"
                )
        two, three = self.network.met[1].tolist()
        # The three-photon share of the physical mixture that the model was trained on.
        self.physical_share = three / (two + three)

    @cached_property
    def network(self) -> Classifier:
        return Classifier.restored(self.model)

    def __getstate__(self) -> dict[str, object]:
        """A worker builds the network again, on its own device."""
        return {name: value for name, value in vars(self).items() if name != "network"}

    def answers(self, events: pa.RecordBatch) -> dict[str, np.ndarray]:
        return self.network.answers(
            events, self.detector.readout.threshold_kev, timed=self.timed, physical=self.is_physical
        )

    def ratio(self, events: pa.RecordBatch) -> np.ndarray:
        """ln(L₃/L₂)."""
        return self.answers(events)["log_likelihood_ratio"]

    def probability(self, ratio: np.ndarray, share: float | None = None) -> np.ndarray:
        return expit(ratio + logit(self.physical_share if share is None else share))

    def over(
        self, function: Callable[[pa.RecordBatch], Made], check: bool, data: Dataset, threads: int | None
    ) -> Generator[Made, None, None]:
        """The job of applying `function`, under the model's guard."""
        return apply(function, self.model, data, check, threads, "Classifying", (*ANALYSED, "time_ns"))

    def on_simulation(
        self,
        function: Callable[[pa.RecordBatch], Made],
        decays: int,
        seed: int,
        threads: int | None,
        scheduler: Scheduler | None = None,
        experiment: Experiment | None = None,
        activity_bq: float = 0.0,
    ) -> list[Made]:
        """`function` of fresh physical events, in the file's window and by default in its detector.

        They have randoms at `activity_bq`.
        """
        experiment = experiment or Experiment(self.detector, self.source)
        # Randoms are those of event building alone, as in the raw runs that psloc rehearses.
        detector = experiment.detector.with_readout(gain_spread=0.0, integration_ns=0.0, dead_time_ns=0.0)
        seed = private_seed(seed, "twin")
        activity = Activity(activity_bq) if activity_bq else None
        digitiser = Digitiser(detector, seed, activity=activity, window_ns=self.window_ns)

        def simulated(numbered: range, engine: FastEngine) -> Made:
            events = digitiser(engine(numbered))
            if activity:
                events = events.filter(~numbers(events["pile_up"]))
            elif self.window_ns and "time_ns" in events.schema.names:
                events = keep_hits(events, numbers(events["time_ns"].flatten()) <= self.window_ns)
            return function(events)

        threads = threads if scheduler is None else 1

        def of_piece(piece: range) -> list[Made]:
            made = partial(simulated, engine=FastEngine(experiment, seed))
            with torch_threads(1):
                chunks = split(piece, FastEngine.chunk_events // 2)
                return list(run(made, chunks, len(piece), threads, "Simulating"))

        if scheduler is None:
            return of_piece(range(decays))
        pieces = list(split(range(decays), piece_rows(decays)))
        return [
            result
            for part in each_of(of_piece, pieces, len(pieces), Execution(scheduler=scheduler), "Simulating")
            for result in part
        ]
