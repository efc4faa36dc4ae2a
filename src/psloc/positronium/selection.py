"""The classifier as the analyses use it: checked against a file, and run on that file or on its simulated twin."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from psloc.description import differences
from psloc.errors import InputError
from psloc.events import ANALYSED, Hits, numbers, with_columns
from psloc.io.dataset import Dataset
from psloc.kernels.random import stage_key
from psloc.learn.apply import apply
from psloc.learn.card import Model
from psloc.learn.guard import RESOLUTION_FACTOR, model_for, training_command
from psloc.learn.network import torch_threads
from psloc.positronium.classifier import Classifier
from psloc.readout.building import FILM, ROW, Window, by_time
from psloc.readout.digitiser import Digitiser
from psloc.runner.chunks import Result, run, split
from psloc.simulation.experiment import Experiment
from psloc.simulation.fast.engine import FastEngine


class Selection:
    """The film's energy and by default the times are evidence only in a real run, or in the physical mode."""

    def __init__(self, data: Dataset, model: str | Path | Model | None, timing: bool | None) -> None:
        provenance = data.provenance
        self.data, self.model = data, model_for(data, model or "classifier", ("classifier",))
        self.is_physical = provenance.decay == "physical" or any(
            step.settings.get("calibrated") for step in provenance.history
        )
        self.timed = ("time_ns" in data.columns and self.is_physical) if timing is None else timing
        self.detector, self.source = provenance.detector, self.model.card.source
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
                raise InputError(
                    f"{self.model.name} was trained for other times: in {data.name}, {'; '.join(changed)}. "
                    f"Use --no-timing, or train one with: {training_command(provenance, 'classifier', None)}"
                )
        self.network = Classifier.restored(self.model)
        two, three = self.network.met[1].tolist()
        # The three-photon share of the physical mixture that the model was trained on.
        self.physical_share = three / (two + three)

    def answers(self, events: pa.RecordBatch) -> dict[str, np.ndarray]:
        return self.network.answers(
            events, self.detector.readout.threshold_kev, timed=self.timed, physical=self.is_physical
        )

    def ratio(self, events: pa.RecordBatch) -> np.ndarray:
        """ln(L₃/L₂)."""
        return self.answers(events)["log_likelihood_ratio"]

    def probability(self, ratio: np.ndarray, share: float | None = None) -> np.ndarray:
        return expit(ratio + logit(self.physical_share if share is None else share))

    def on_data(
        self, function: Callable[[pa.RecordBatch], Result], check: bool, threads: int | None
    ) -> Iterator[Result]:
        return apply(function, self.model, self.data, check, threads, "Classifying", (*ANALYSED, "time_ns"))

    def on_simulation(
        self,
        function: Callable[[pa.RecordBatch], Result],
        decays: int,
        seed: int,
        threads: int | None,
        experiment: Experiment | None = None,
        activity_bq: float = 0.0,
    ) -> list[Result]:
        """`function` of fresh physical events, by default in the file's own detector, with randoms at `activity_bq`."""
        experiment = experiment or Experiment(self.detector, self.source)
        # Not the user's own seed, with which the file may have been made.
        seed = int(stage_key(seed, "twin"))
        engine, digitiser = (
            FastEngine(experiment, seed),
            Digitiser(experiment.detector.with_readout(gain_spread=0.0), seed),
        )

        def simulated(numbered: range) -> Result:
            deposits = engine(numbered)
            if not activity_bq:
                return function(digitiser(deposits))
            return function(with_randoms(deposits, experiment, activity_bq, seed + numbered.start))

        with torch_threads(1):
            return list(run(simulated, split(range(decays), engine.chunk_events // 2), decays, threads, "Simulating"))


def with_randoms(deposits: pa.RecordBatch, experiment: Experiment, activity_bq: float, seed: int) -> pa.RecordBatch:
    """The events that building would give if these decays came at `activity_bq`, less those flagged as pile-up."""
    detector = experiment.detector
    events = Digitiser(detector.with_readout(gain_spread=0.0), seed, triggered=False)(deposits)
    hits, film = Hits.of(events), numbers(events["trigger_kev"])
    time = np.cumsum(np.random.default_rng(seed).exponential(1e12 / activity_bq, hits.rows).astype(np.int64) + 1)
    fired = np.flatnonzero(film > detector.trigger.threshold_kev)
    rows = np.zeros(len(fired) + len(hits.crystal), ROW)
    rows["key"] = np.append(time[fired], time[hits.row] + (1e3 * numbers(events["time_ns"].flatten())).astype(np.int64))
    rows["crystal"], rows["first"] = (
        np.append(np.full(len(fired), FILM), hits.crystal),
        np.append(film[fired], hits.energy_kev),
    )
    rows["second"][len(fired) :] = hits.energy_kev * hits.z_mm
    batches = []
    for built, _ in by_time([rows[np.argsort(rows["key"], kind="stable")]], Window.of(detector, None, triggered=True)):
        built = built.with_z()
        columns = built.hits.columns(built.time_ns)
        batches.append(
            with_columns(events.take(np.searchsorted(time, built.key)), columns).filter(built.film_rows == 1)
        )
    return pa.concat_batches(batches)
