"""`train`: a model from a file of events, or straight from the engine."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from psloc.analyses.locate.cnn import Cnn
from psloc.analyses.locate.posterior import Posterior
from psloc.analyses.pet.interactions import Interactions
from psloc.analyses.positronium.classifier import Classifier
from psloc.core.columns import numbers, true_positions
from psloc.core.errors import FitError, InputError
from psloc.core.options import MAX_EVENTS, Cut, Inputs, ModelKind, Recipe, choose, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_output
from psloc.data.running.chunks import thread_count
from psloc.engines.experiment import Experiment
from psloc.models.arrays import Arrays
from psloc.models.card import Card, Model, Seen
from psloc.models.checkpoint import Checkpoint, training_seed
from psloc.models.faults import measure_tolerance
from psloc.models.fit import Plan, fit, require_skill
from psloc.models.network import Network, best_device, torch_threads
from psloc.models.supply import ROUND_DECAYS, EngineSupply, FileSupply
from psloc.setup.load_detector import DetectorLike
from psloc.setup.load_source import SourceLike, require_point

NETWORKS: dict[str, type[Network]] = {
    "cnn": Cnn,
    "posterior": Posterior,
    "classifier": Classifier,
    "interactions": Interactions,
}
DEFAULT_MINUTES = 5.0
LEAST_EXAMPLES = 20


def _plan(card: Card, recipe: Recipe, size: int, rounds: int | None, minutes: float | None) -> Plan:
    """`size` is the number of events in a file's data set, or 0 for the engine."""
    seconds = None if minutes is None else 60 * minutes
    if recipe == "paper":
        return Plan("nadam", 1e-3, math.ceil(0.03 * size), rounds or 300, seconds, patience=10, anneal=False)
    if size:
        rounds = rounds or (None if minutes else 6)
    elif not rounds:
        seconds = seconds or 60 * DEFAULT_MINUTES
    patience = 4 if size else None
    if card.kind == "cnn":
        return Plan("nadam", 3e-3, 256, rounds, seconds, patience)
    # A short training needs more steps. A long one gains from larger batches, and stays stable at a lower rate.
    # A round from the engine takes about a second.
    expected_s = min(seconds or math.inf, rounds or math.inf) if not size else 0
    slower = max(expected_s / 300, 1) ** 0.25
    if card.kind in ("classifier", "interactions"):
        return Plan("muon", 5e-3 / slower, 2048 if expected_s >= 100 else 1024, rounds, seconds, weight_decay=0.05)
    return Plan(
        "muon", (6e-3 if size else 1e-2) / slower, 4096 if expected_s >= 100 else 1024, rounds, seconds, patience
    )


def _require_examples(count: int, what: str, name: str) -> None:
    if count < LEAST_EXAMPLES:
        raise InputError(
            f"{what} leaves nothing to train on in {name}: {count} events, where {LEAST_EXAMPLES} are the least"
        )


@checked
def train(
    events: Data | None = None,
    output: PathLike | None = None,
    *,
    model: ModelKind = "posterior",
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
    kind, recipe = choose("model", model, ModelKind), choose("recipe", recipe, Recipe)
    inputs = choose("inputs", inputs or ("image" if kind == "cnn" else "hits"), Inputs)
    cut = choose("cut", cut or ("upper" if inputs == "image" else "none"), Cut)
    if kind == "cnn" and inputs != "image":
        raise InputError("the CNN sees only the image")
    if kind == "interactions" and (inputs, cut) != ("hits", "none"):
        raise InputError("the interactions model sees all the hits, so it takes no --inputs or --cut")
    if recipe == "paper" and (kind != "cnn" or events is None):
        raise InputError("the paper's recipe is for --model cnn, on a file of events")
    if minutes is not None and not 0 < minutes < 1e6:
        raise InputError(f"minutes must be above 0, not {minutes}")
    check_output(output, force, [events, detector])
    resume = None if output is None else Path(f"{output}.checkpoint")
    chosen = {"kind": kind, "cut": cut, "inputs": inputs, "seed": training_seed(resume, seed)}

    supply: EngineSupply | FileSupply
    if events is None:
        if source is None or epochs is not None:
            raise InputError("give a file of events (and perhaps --epochs), or a --source to simulate")
        if kind == "interactions" and position is not None:
            raise InputError("the interactions model learns from the whole bore, so it takes no position")
        experiment = Experiment.of(detector or ("kapae-pet" if kind == "interactions" else "kapae"), source, position)
        card = Card(detector=experiment.detector, source=require_point(experiment.source, "training"), **chosen)
        supply, name, own = EngineSupply(card), "the engine's events", None
        rounds = None if decays is None else math.ceil(whole_number("decays", decays, 1, MAX_EVENTS) / ROUND_DECAYS)
    else:
        if any(value is not None for value in (detector, source, position, decays)):
            raise InputError("a file brings its own detector, source and decays: give the file or those, not both")
        data = Dataset(events, "events")
        card = _card_for_file(data, chosen)
        supply, name, own = FileSupply(card, data), data.name, next(data.chunks())
        rounds = None if epochs is None else whole_number("epochs", epochs, 1, 100_000)

    with torch_threads(thread_count(threads)), torch.random.fork_rng([]):
        torch.manual_seed(card.seed)
        sample = supply.sample()
        _require_examples(
            np.isfinite(true_positions(sample)[:, : 2 + (kind != "cnn")]).all(axis=1).sum(),
            "asking for a trigger and a true position",
            name,
        )
        network = NETWORKS[kind].untrained(card, sample).to(best_device())
        training, validation = supply.examples(network)
        _require_examples(len(validation[0]), f"the cut {cut}", name)
        size = 0 if events is None else round((len(training(0)[0]) + len(validation[0])) / 0.7)
        plan = _plan(card, recipe, size, rounds, minutes)
        checkpoint = Checkpoint(resume, card.model_dump(mode="json") | asdict(plan), force) if resume else None
        try:
            record = fit(network, training, validation, plan, checkpoint, f"Training the {kind}")
            if check:
                require_skill(network, validation, record)
        except FitError:
            # To resume would only fail again.
            if resume:
                resume.unlink(missing_ok=True)
            raise
        logging.getLogger("psloc").info("Trained on %s events in %.0f s", f"{record.examples:,}", record.seconds)
        tried = int(np.clip(record.examples / 50, 5_000, 50_000)) if try_faults else 0
        if isinstance(supply, EngineSupply) and kind == "interactions":
            # `image` checks its events against a simulation of their own, so this model needs no guard.
            guard, faults = Arrays(), [{"fault": "none", "size": 0, **network.eval().quality(*supply.validation[0])}]
        else:
            guard, faults = measure_tolerance(network.eval(), tried, own)

    history = {
        "recipe": recipe,
        "plan": asdict(plan),
        "device": network.device.type,
        **asdict(record),
        "faults": faults,
    }
    trained = Model(card.model_copy(update={"training": history}), network.arrays() | guard)
    if output is not None and resume:
        trained.name = trained.save(output, force).name
        resume.unlink(missing_ok=True)
    return trained


def _card_for_file(data: Dataset, chosen: dict) -> Card:
    provenance = data.provenance
    if chosen["kind"] in ("classifier", "interactions"):
        raise InputError(f"the {chosen['kind']} model trains on the engine's own truth: give --source, and no file")
    if provenance.source is None:
        raise InputError(f"{data.name} does not state its source: import it with --source")
    if provenance.unmeasured and chosen["inputs"] != "image":
        raise InputError(f"{data.name} has no {' or '.join(provenance.unmeasured)}: train with --inputs image")
    numbered = numbers(data.read(["event"])["event"])
    _require_examples(len(numbered), "the trigger", data.name)
    seen = Seen(origin=provenance.origin, first_event=numbered.min(), last_event=numbered.max())
    return Card(detector=provenance.detector, source=require_point(provenance.source, "training"), seen=seen, **chosen)
