"""The training loop: a schedule, early stopping, a time budget, and checkpoints to resume from."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import StrictInt, TypeAdapter

from psloc.core.errors import FitError, InputError
from psloc.data.running.progress import progress
from psloc.data.running.resume import Unfinished, resumes
from psloc.models.arrays import MODEL_FORMAT_VERSION, Arrays, layout_of, read_arrays, write_arrays
from psloc.models.network import Examples, Network, has_fast_bfloat16, reduced_precision
from psloc.models.task import Plan, Progress

CHECKPOINT_EVERY_S = 15.0
# A training this short only tries the command out, and its few validation events may put it this far behind by chance.
TRIAL_EXAMPLES, TRIAL_ALLOWANCE = 2000, 1.1
# The share of a training in which the rate rises. It then falls, but never quite to zero.
WARM_UP, LAST_SHARE = 0.02, 0.999
# How often the validation loss is taken where no patience depends on it.
CURVE_POINTS = 20
# Muon takes the matrices with at least this many rows and columns. Where it can't be used, Adam's rate is this share.
LEAST_MUON_SIDE, ADAM_RATE_SHARE = 32, 0.4

Optimisers = list[torch.optim.Optimizer]


def _optimisers(network: Network, plan: Plan) -> Optimisers:
    if plan.optimiser == "nadam":
        return [torch.optim.NAdam(network.parameters(), plan.learning_rate, foreach=True)]
    # Muon orthogonalises in bfloat16, so without that in hardware Adam takes every weight.
    rate, weights = plan.learning_rate, list(network.parameters())
    if not has_fast_bfloat16(network.device):
        return [torch.optim.AdamW(weights, rate * ADAM_RATE_SHARE, weight_decay=0, fused=True)]
    matrices = [one for one in weights if one.ndim == 2 and min(one.shape) >= LEAST_MUON_SIDE]
    others = [one for one in weights if not any(one is matrix for matrix in matrices)]
    made: Optimisers = [torch.optim.AdamW(others, rate, weight_decay=0, fused=True)]
    if matrices:
        made.append(torch.optim.Muon(matrices, rate, weight_decay=plan.weight_decay, adjust_lr_fn="match_rms_adamw"))
    return made


def _optimiser_state(optimisers: Optimisers) -> dict[str, torch.Tensor]:
    """The tensors themselves, and not copies."""
    return {
        f"optimiser.{number}.{index}.{name}": values
        for number, optimiser in enumerate(optimisers)
        for index, state in optimiser.state_dict()["state"].items()
        for name, values in state.items()
    }


def _state_of(network: Network, optimisers: Optimisers, best: Arrays) -> Arrays:
    arrays = network.arrays() | {f"best.{name}": values for name, values in best.items()}
    return arrays | {name: values.cpu().numpy() for name, values in _optimiser_state(optimisers).items()}


class Checkpoint:
    """All that a training needs to go on, in one file. `earlier` is the unfinished one that it held, if any."""

    def __init__(self, path: Path, force: bool) -> None:
        self.path, self.force = path, force
        self.earlier: Unfinished | None = None
        if path.exists():
            try:
                self.arrays, fields = read_arrays(path)
                self.record = TypeAdapter(Progress).validate_python(fields["record"])
                seed = TypeAdapter(StrictInt).validate_python(fields["settings"]["seed"])
            except (KeyError, TypeError, ValueError):
                raise self._damaged() from None
            self.earlier = Unfinished("training", path, fields["settings"], seed)

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.path} is damaged, or from another kind of processor: delete it to start the training again"
        )

    def begin(self, network: Network, optimisers: Optimisers, plan: Plan) -> tuple[Arrays, Progress] | None:
        """If the training resumes, restore the network and optimisers, and return the best weights and the record."""
        self.settings = network.card.model_dump(mode="json") | asdict(plan)
        if not resumes(self.earlier, self.settings, self.force):
            return None
        # An optimiser makes its tensors at its first step.
        for weights in network.parameters():
            weights.grad = torch.zeros_like(weights)
        for optimiser in optimisers:
            optimiser.step()
        if layout_of(self.arrays) != layout_of(_state_of(network, optimisers, network.arrays())):
            raise self._damaged()
        network.load(self.arrays)
        for name, values in _optimiser_state(optimisers).items():
            values.copy_(torch.from_numpy(self.arrays[name]))
        return {name: self.arrays[f"best.{name}"] for name in network.arrays()}, self.record

    def save(self, arrays: Arrays, record: Progress) -> None:
        fields = {"format_version": MODEL_FORMAT_VERSION, "settings": self.settings, "record": asdict(record)}
        write_arrays(self.path, arrays, json.dumps(fields), force=True)


def _mean_losses(network: Network, examples: Examples, learn: bool) -> dict[str, float]:
    """In blocks, whose gradients add up to the whole batch's."""
    count, sums = len(examples[0]), dict[str, Any]()
    for block in zip(*(values.split(2 * network.block) for values in examples), strict=True):
        with reduced_precision(network.device), torch.set_grad_enabled(learn):
            losses = network.loss(*block)
        if learn:
            (losses["loss"] * (len(block[0]) / count)).backward()
        sums = {name: sums.get(name, 0) + value.detach() * (len(block[0]) / count) for name, value in losses.items()}
    return sums


def fit(
    network: Network, supply: Callable[[int], Examples], validation: Examples, plan: Plan, checkpoint: Checkpoint | None
) -> Progress:
    """Train on `supply(round)`, and leave the network with the weights that did best on `validation`."""
    optimisers = _optimisers(network, plan)
    rates = [optimiser.param_groups[0]["lr"] for optimiser in optimisers]
    record, best = Progress(), network.arrays()
    if checkpoint and (resumed := checkpoint.begin(network, optimisers, plan)):
        best, record = resumed
    saved = time.monotonic()

    with progress(f"Training the {network.card.kind}", 1.0) as show:
        while not plan.is_over(record):
            started, before = time.monotonic(), plan.share_done(record)
            examples = supply(record.rounds)
            order = np.random.default_rng([network.card.seed, record.rounds]).permutation(len(examples[0]))
            batches = torch.from_numpy(order).to(network.device).tensor_split(max(round(len(order) / plan.batch), 1))
            losses = []
            for step, chosen in enumerate(batches):
                done = min(plan.share_done(record, (step + 0.5) / len(batches), time.monotonic() - started), LAST_SHARE)
                factor = min(done / WARM_UP, (1 - done) / (1 - WARM_UP)) if plan.anneal else 1
                for optimiser, rate in zip(optimisers, rates, strict=True):
                    optimiser.param_groups[0]["lr"] = rate * factor
                network.zero_grad()
                losses.append(_mean_losses(network, tuple(values[chosen] for values in examples), learn=True)["loss"])
                if plan.optimiser == "muon":
                    torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
                for optimiser in optimisers:
                    optimiser.step()
                record.examples += len(chosen)
                show(done)
                if plan.share_done(record, 0, time.monotonic() - started) >= 1:
                    break
            record.rounds += 1
            record.seconds += time.monotonic() - started
            if not math.isfinite(sum(losses)):
                raise FitError(
                    f"the training diverged in round {record.rounds}, where its loss stopped being a number: look for "
                    "absurd energies or positions among the events, or try another --seed",
                    asdict(record),
                )

            is_due = int(CURVE_POINTS * plan.share_done(record)) > int(CURVE_POINTS * before)
            if plan.patience or is_due or plan.is_over(record):
                scores = {f"validation_{k}": float(v) for k, v in _mean_losses(network, validation, False).items()}
                point = {"round": record.rounds, "examples": record.examples, "seconds": record.seconds}
                record.curve.append(point | {"training_loss": float(sum(losses)) / len(losses)} | scores)
                if scores["validation_loss"] < record.best_loss:
                    record.best_loss, record.best_round = scores["validation_loss"], record.rounds
                    best = network.arrays()
            if checkpoint and (time.monotonic() - saved > CHECKPOINT_EVERY_S or plan.is_over(record)):
                checkpoint.save(_state_of(network, optimisers, best), record)
                saved = time.monotonic()
    network.load(best)
    return record


def require_skill(network: Network, validation: Examples, record: Progress) -> None:
    """A network that does no better than an answer that ignores the hits is no model."""
    name, to_beat = network.loss_to_beat(*validation)
    kept = (point[f"validation_{name}"] for point in record.curve if point["round"] == record.best_round)
    reached = next(kept, math.nan)
    allowed = to_beat * TRIAL_ALLOWANCE if record.examples < TRIAL_EXAMPLES else to_beat
    if not reached < allowed:
        raise FitError(
            f"the training failed: after {record.examples:,} examples its validation {name} is {reached:.4g}, and "
            f"{network.card.task.baseline} gives {to_beat:.4g}. Train for longer or on more events, and check that "
            "any true positions belong to their events",
            asdict(record),
        )
