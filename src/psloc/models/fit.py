"""The training loop: a schedule, early stopping, a time budget, and checkpoints to resume from."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from psloc.core.errors import FitError
from psloc.data.running.progress import progress
from psloc.models.checkpoint import Checkpoint, Optimisers, state_of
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
                checkpoint.save(state_of(network, optimisers, best), record)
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
