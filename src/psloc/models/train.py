"""`train`: a model from a file of events, or straight from the engine."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from psloc.core.columns import numbers
from psloc.core.errors import FitError, InputError
from psloc.core.options import (
    DEFAULT_MODEL,
    MAX_EVENTS,
    MODEL_TASKS,
    Cut,
    Inputs,
    ModelKind,
    Recipe,
    choose,
    whole_number,
)
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_output
from psloc.data.running.chunks import thread_count
from psloc.engines.experiment import Experiment
from psloc.models.arrays import Arrays
from psloc.models.card import SEEN_SHARE, Card, Model, Seen
from psloc.models.checkpoint import Checkpoint, training_seed
from psloc.models.faults import FaultScores, measure_tolerance
from psloc.models.fit import fit, require_skill
from psloc.models.network import Network, best_device, network_class, torch_threads
from psloc.models.supply import EngineSupply, FileSupply
from psloc.models.task import Budget, Plan, Progress, task_of
from psloc.setup.load_detector import DetectorLike
from psloc.setup.load_source import SourceLike, require_point

LEAST_EXAMPLES = 20
# Each fault is tried on one decay for so many examples trained on, within these bounds: a short training stays short.
EXAMPLES_PER_TRIAL_DECAY, TRIAL_DECAYS = 50, (5_000, 50_000)

Supply = EngineSupply | FileSupply


@checked
def train(
    events: Data | None = None,
    output: PathLike | None = None,
    *,
    model: ModelKind = DEFAULT_MODEL,
    detector: DetectorLike | None = None,
    source: SourceLike | None = None,
    position: Sequence[float] | None = None,
    cut: Cut | None = None,
    inputs: Inputs | None = None,
    recipe: Recipe = "quick",
    epochs: int | None = None,
    decays: float | None = None,
    minutes: float | None = None,
    try_faults: bool = True,
    check: bool = True,
    seed: int | None = None,
    threads: int | None = None,
    force: bool = False,
) -> Model:
    """Train a model on `events`, or on fresh events of `source` in `detector`, and save it to `output` if given.

    A file is split as in the paper, and trains for `epochs`. The engine supplies `decays` decays, or as many as fit in
    `minutes` (five by default). With `output`, an interrupted training resumes when it is called again. At the end the
    model is tried on faulty data, to learn what it must refuse; without `try_faults` it gets the strictest limits.
    A training that diverges raises `FitError`. With `check`, so does one that ends no better than an answer that
    ignores the hits.
    """
    recipe = choose("recipe", recipe, Recipe)
    chosen = _choices(model.lower(), inputs, cut, recipe, from_file=events is not None)
    if minutes is not None and not 0 < minutes < 1e6:
        raise InputError(f"minutes must be above 0, not {minutes}")
    check_output(output, force, [events, detector])
    resume = None if output is None else Path(f"{output}.checkpoint")
    chosen["seed"] = training_seed(resume, seed)

    supply: Supply
    if events is None:
        if source is None or epochs is not None:
            raise InputError("give a file of events (and perhaps --epochs), or a --source to simulate")
        supply = _engine_supply(detector, source, position, chosen)
        rounds = None if decays is None else supply.rounds_for(whole_number("decays", decays, 1, MAX_EVENTS))
    else:
        if any(value is not None for value in (detector, source, position, decays)):
            raise InputError("a file brings its own detector, source and decays: give the file or those, not both")
        supply = _file_supply(Dataset(events, "events"), chosen)
        rounds = None if epochs is None else whole_number("epochs", epochs, 1, 100_000)

    budget = Budget(recipe, rounds, None if minutes is None else 60 * minutes)
    with torch_threads(thread_count(threads)), torch.random.fork_rng([]):
        network, plan, record = _fitted(supply, budget, resume, force, check)
        trial_decays = int(np.clip(record.examples / EXAMPLES_PER_TRIAL_DECAY, *TRIAL_DECAYS)) if try_faults else 0
        guard, faults = _guard_and_scores(network.eval(), supply, trial_decays)

    log = {"recipe": recipe, "plan": asdict(plan), "device": network.device.type, **asdict(record), "faults": faults}
    trained = Model(supply.card.model_copy(update={"training": log}), network.arrays() | guard)
    if output is not None and resume:
        trained.name = trained.save(output, force).name
        resume.unlink(missing_ok=True)
    return trained


def _choices(kind: str, inputs: Inputs | None, cut: Cut | None, recipe: Recipe, from_file: bool) -> dict[str, Any]:
    """The card's kind, inputs and cut."""
    task = task_of(kind)
    inputs = choose("inputs", inputs or task.default_inputs, Inputs)
    cut = choose("cut", cut or ("upper" if inputs == "image" else "none"), Cut)
    if refusal := task.refusal(inputs, cut):
        raise InputError(refusal)
    if recipe == "paper" and not (task.has_paper_recipe and from_file):
        kinds = " or ".join(other for other in MODEL_TASKS if task_of(other).has_paper_recipe)
        raise InputError(f"the paper's recipe is for --model {kinds}, on a file of events")
    return {"kind": kind, "cut": cut, "inputs": inputs}


def _engine_supply(
    detector: DetectorLike | None, source: SourceLike, position: Sequence[float] | None, chosen: dict[str, Any]
) -> EngineSupply:
    task = task_of(chosen["kind"])
    if position is not None and not task.has_point_source:
        raise InputError(f"the {chosen['kind']} model learns from the whole bore, so it takes no position")
    experiment = Experiment.of(detector or task.default_detector, source, position)
    return EngineSupply(
        Card(detector=experiment.detector, source=require_point(experiment.source, "training"), **chosen)
    )


def _file_supply(data: Dataset, chosen: dict[str, Any]) -> FileSupply:
    provenance = data.provenance
    if not task_of(chosen["kind"]).trains_on_files:
        raise InputError(f"the {chosen['kind']} model trains on the engine's own truth: give --source, and no file")
    if provenance.source is None:
        raise InputError(f"{data.name} does not state its source: import it with --source")
    if provenance.unmeasured and chosen["inputs"] != "image":
        raise InputError(f"{data.name} has no {' or '.join(provenance.unmeasured)}: train with --inputs image")
    numbered = numbers(data.read(["event"])["event"])
    _require_examples(len(numbered), "the trigger", data.name)
    seen = Seen(origin=provenance.origin, first_event=numbered.min(), last_event=numbered.max())
    source = require_point(provenance.source, "training")
    return FileSupply(Card(detector=provenance.detector, source=source, seen=seen, **chosen), data)


def _require_examples(count: int, what: str, name: str) -> None:
    if count < LEAST_EXAMPLES:
        raise InputError(
            f"{what} leaves nothing to train on in {name}: {count} events, where {LEAST_EXAMPLES} are the least"
        )


def _fitted(
    supply: Supply, budget: Budget, resume: Path | None, force: bool, check: bool
) -> tuple[Network, Plan, Progress]:
    card, truth = supply.card, supply.truth()
    known = np.isfinite([numbers(truth[name]) for name in card.task.true_columns]).all(axis=0)
    _require_examples(known.sum(), "asking for a trigger and a true position", supply.name)
    torch.manual_seed(card.seed)
    network = network_class(card).untrained(card, truth).to(best_device())
    training, validation = supply.examples(network)
    _require_examples(len(validation[0]), f"the cut {card.cut}", supply.name)
    if isinstance(supply, FileSupply):
        budget = budget._replace(file_events=round((len(training(0)[0]) + len(validation[0])) / SEEN_SHARE))
    plan = card.task.plan(budget)
    checkpoint = Checkpoint(resume, card.model_dump(mode="json") | asdict(plan), force) if resume else None
    try:
        record = fit(network, training, validation, plan, checkpoint, f"Training the {card.kind}")
        if check:
            require_skill(network, validation, record)
    except FitError:
        # To resume would only fail again.
        if resume:
            resume.unlink(missing_ok=True)
        raise
    logging.getLogger("psloc").info("Trained on %s events in %.0f s", f"{record.examples:,}", record.seconds)
    return network, plan, record


def _guard_and_scores(network: Network, supply: Supply, trial_decays: int) -> tuple[Arrays, list[FaultScores]]:
    card, events = supply.card, supply.some_events()
    if card.task.has_point_source:
        return measure_tolerance(network, trial_decays, events if card.seen else None)
    return {}, [{"fault": "none", "size": 0, **network.quality(events, card.detector.readout.threshold_kev)}]
