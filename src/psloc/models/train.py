"""`train`: a model from a file of events, or straight from the engine."""

import logging
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from psloc.core.columns import TRUE_POSITION, numbers
from psloc.core.errors import FitError, InputError
from psloc.core.options import DEFAULT_MODEL, MODEL_TASKS, Cut, Inputs, ModelKind, Recipe, choose, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_output
from psloc.data.running.chunks import thread_count
from psloc.data.running.resume import seed_to_use
from psloc.engines.experiment import Experiment
from psloc.models.card import SEEN_SHARE, Card, Model, Seen
from psloc.models.faults import measure_tolerance
from psloc.models.fit import Checkpoint, fit, require_skill
from psloc.models.matching import lacking, plainest_inputs, require_positrons
from psloc.models.network import Network, best_device, network_class, torch_threads
from psloc.models.supply import Supply, engine_supply, examples_of, file_supply, scarcity
from psloc.models.task import Budget, Plan, Progress, task_of
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike
from psloc.setup.source import Source, SourceLike, require_point

LEAST_EXAMPLES, MAX_FILE_EVENTS = 20, 20_000_000
# Each fault is tried on one decay for so many examples trained on, within these bounds: a short training stays short.
EXAMPLES_PER_TRIAL_DECAY, TRIAL_DECAYS = 50, (5_000, 50_000)


@checked
def train(
    events: Data | None = None,
    output: PathLike | None = None,
    *,
    model: ModelKind = DEFAULT_MODEL,
    detector: DetectorLike | None = None,
    source: SourceLike | None = None,
    position: Collection[float] | None = None,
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
    task = task_of(model.lower())
    inputs = choose("inputs", inputs or task.default_inputs, Inputs)
    cut = choose("cut", cut or ("upper" if inputs == "image" else "none"), Cut)
    if refusal := task.refusal(inputs, cut):
        raise InputError(refusal)
    if recipe == "paper" and (events is None or not task.has_paper_recipe):
        kinds = " or ".join(other for other in MODEL_TASKS if task_of(other).has_paper_recipe)
        raise InputError(f"the paper's recipe is for --model {kinds}, on a file of events")
    if minutes is not None and not 0 < minutes < 1e6:
        raise InputError(f"minutes must be above 0, not {minutes}")
    check_output(output, force, [events, detector])
    checkpoint = None if output is None else Checkpoint(Path(f"{output}.checkpoint"), force)
    seed = seed_to_use(checkpoint.earlier if checkpoint else None, seed)
    chosen: dict[str, Any] = {"kind": model.lower(), "cut": cut, "inputs": inputs, "seed": seed}

    if events is None:
        if source is None or epochs is not None:
            raise InputError("give a file of events (and perhaps --epochs), or a --source to simulate")
        if position is not None and not task.has_point_source:
            raise InputError(f"the {chosen['kind']} model learns from the whole bore, so it takes no position")
        experiment = Experiment.of(detector or task.default_detector, source, position)
        card = _card(experiment.detector, experiment.source, chosen)
        supply = engine_supply(card, decays)
        rounds = supply.rounds
    else:
        if any(value is not None for value in (detector, source, position, decays)):
            raise InputError("a file brings its own detector, source and decays: give the file or those, not both")
        data = Dataset(events, "events")
        card = _card_for_file(data, chosen)
        rounds = None if epochs is None else whole_number("epochs", epochs, 1, 100_000)
        supply = file_supply(card, data)

    is_scarce = events is None and scarcity(card) > 1
    budget = Budget(recipe, rounds, None if minutes is None else 60 * minutes, is_scarce=is_scarce)
    with torch_threads(thread_count(threads)), torch.random.fork_rng([]):
        network, plan, record = _fitted(card, supply, budget, checkpoint, check)
        trial_decays = int(np.clip(record.examples / EXAMPLES_PER_TRIAL_DECAY, *TRIAL_DECAYS)) if try_faults else 0
        guard, faults = measure_tolerance(network.eval(), trial_decays, supply.some_events)

    log = {"recipe": recipe, "plan": asdict(plan), "device": network.device.type, **asdict(record), "faults": faults}
    trained = Model(card.model_copy(update={"training": log}), network.arrays() | guard)
    if output is not None and checkpoint:
        trained.name = trained.save(output, force).name
        checkpoint.path.unlink(missing_ok=True)
    return trained


def _card(detector: Detector, source: Source, chosen: dict[str, Any]) -> Card:
    task_of(chosen["kind"]).require(detector)
    if chosen["inputs"] == "image" or chosen["cut"] != "none":
        detector.square_array("the paper's top view, which --inputs image and --cut work on,")
    require_positrons(source, "training")
    point = require_point(source, "training")
    return Card(detector=detector, source=point, times_from_hits=not detector.film_half_mm, **chosen)


def _card_for_file(data: Dataset, chosen: dict[str, Any]) -> Card:
    provenance = data.provenance
    if not task_of(chosen["kind"]).trains_on_files:
        raise InputError(f"the {chosen['kind']} model trains on the engine's own truth: give --source, and no file")
    if provenance.source is None:
        raise InputError(f"{data.name} does not state its source: import it with --source")
    card = _card(provenance.detector, provenance.source, chosen)
    if absent := lacking(card.optional_columns, data):
        plainest = plainest_inputs(card.detector)
        raise InputError(f"{data.name} has no {' or '.join(absent)}: train with --inputs {plainest}")
    data.require_columns(TRUE_POSITION)
    if data.rows > MAX_FILE_EVENTS:
        raise InputError(f"{data.name} has {data.rows:,} events, and training holds {MAX_FILE_EVENTS:,} at most")
    numbered = numbers(data.read(["event"])["event"])
    _require_examples(len(numbered), "the trigger", data.name)
    seen = Seen(origin=provenance.origin, first_event=numbered.min(), last_event=numbered.max())
    untimed = card.task.reads_flight(card) and "time_ns" not in data.columns
    return card.model_copy(update={"seen": seen, "untimed": untimed})


def _require_examples(count: int, what: str, name: str) -> None:
    if count < LEAST_EXAMPLES:
        raise InputError(
            f"{what} leaves nothing to train on in {name}: {count} events, where {LEAST_EXAMPLES} are the least"
        )


def _fitted(
    card: Card, supply: Supply, budget: Budget, checkpoint: Checkpoint | None, check: bool
) -> tuple[Network, Plan, Progress]:
    known = np.isfinite([numbers(supply.truth[name]) for name in card.task.true_columns]).all(axis=0)
    _require_examples(known.sum(), "asking for a trigger and a true position", supply.name)
    torch.manual_seed(card.seed)
    network = network_class(card).untrained(card, supply.truth).to(best_device())
    validation = examples_of(network, supply.lots(0))
    _require_examples(len(validation[0]), f"the cut {card.cut}", supply.name)
    # Every round of a file has the same examples, so they are prepared once.
    epoch = examples_of(network, supply.lots(1)) if card.seen else None
    if epoch:
        budget = budget._replace(file_events=round((len(epoch[0]) + len(validation[0])) / SEEN_SHARE))
    plan = card.task.plan(budget)
    try:
        record = fit(network, lambda n: epoch or examples_of(network, supply.lots(n + 1)), validation, plan, checkpoint)
        if check:
            require_skill(network, validation, record)
    except FitError:
        # To resume would only fail again.
        if checkpoint:
            checkpoint.path.unlink(missing_ok=True)
        raise
    logging.getLogger("psloc").info("Trained on %s events in %.0f s", f"{record.examples:,}", record.seconds)
    return network, plan, record
