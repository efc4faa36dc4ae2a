"""The training loop: a schedule, early stopping, a time budget, and checkpoints to resume from."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import torch

from psloc.core.errors import FitError
from psloc.data.running.progress import progress
from psloc.models.checkpoint import Checkpoint, Record, load_weights, state_of
from psloc.models.network import Examples, Network, has_fast_bfloat16, reduced_precision

CHECKPOINT_EVERY_S = 15.0
# A time budget stretches to this many examples, which take a second or two. With fewer a network learns nothing.
LEAST_TIMED_EXAMPLES = 100_000
# A training this short only tries the command out, and its few validation events may put it this far behind by chance.
TRIAL_EXAMPLES, TRIAL_ALLOWANCE = 2000, 1.1


@dataclass(frozen=True)
class Plan:
    """A round is an epoch of a file, or one lot of fresh events. Training ends with the rounds, time or patience."""

    optimiser: Literal["nadam", "muon"]
    learning_rate: float
    batch: int
    rounds: int | None = None
    seconds: float | None = None
    # Rounds without a better validation loss. With None, the validation loss is only taken now and then.
    patience: int | None = None
    # Whether the rate warms up and then falls linearly to zero.
    anneal: bool = True
    # On Muon's matrices.
    weight_decay: float = 0.01

    def share_done(self, record: Record, of_round: float = 0.0, seconds: float = 0.0) -> float:
        by_rounds = (record.rounds + of_round) / (self.rounds or math.inf)
        by_time = (record.seconds + seconds) / (self.seconds or math.inf)
        return max(by_rounds, min(by_time, record.examples / LEAST_TIMED_EXAMPLES))

    def is_over(self, record: Record) -> bool:
        return self.share_done(record) >= 1 or record.rounds - record.best_round >= (self.patience or math.inf)


def _optimisers(network: Network, plan: Plan) -> list[torch.optim.Optimizer]:
    if plan.optimiser == "nadam":
        return [torch.optim.NAdam(network.parameters(), plan.learning_rate, foreach=True)]
    # Muon orthogonalises in bfloat16, so without that in hardware Adam takes every weight, at a rate that suits it.
    fast = has_fast_bfloat16(network.device)
    matrices = [weights for weights in network.parameters() if fast and weights.ndim == 2 and min(weights.shape) >= 32]
    others = [weights for weights in network.parameters() if not any(weights is matrix for matrix in matrices)]
    made: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(others, plan.learning_rate * (1 if fast else 0.4), weight_decay=0, fused=True)
    ]
    if matrices:
        made.append(
            torch.optim.Muon(
                matrices, plan.learning_rate, weight_decay=plan.weight_decay, adjust_lr_fn="match_rms_adamw"
            )
        )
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
    network: Network,
    supply: Callable[[int], Examples],
    validation: Examples,
    plan: Plan,
    checkpoint: Checkpoint | None,
    label: str,
) -> Record:
    """Train on `supply(round)`, and leave the network with the weights that did best on `validation`."""
    optimisers = _optimisers(network, plan)
    rates = [optimiser.param_groups[0]["lr"] for optimiser in optimisers]
    record, best = Record(), network.arrays()
    if checkpoint and (resumed := checkpoint.resume(network, optimisers)):
        best, record = resumed
    saved = time.monotonic()

    with progress(label, 1.0) as show:
        while not plan.is_over(record):
            started, before = time.monotonic(), plan.share_done(record)
            examples = supply(record.rounds)
            order = np.random.default_rng([network.card.seed, record.rounds]).permutation(len(examples[0]))
            batches = torch.from_numpy(order).to(network.device).tensor_split(max(round(len(order) / plan.batch), 1))
            losses = []
            for step, chosen in enumerate(batches):
                done = min(plan.share_done(record, (step + 0.5) / len(batches), time.monotonic() - started), 0.999)
                for optimiser, rate in zip(optimisers, rates, strict=True):
                    optimiser.param_groups[0]["lr"] = rate * (min(done / 0.02, (1 - done) / 0.98) if plan.anneal else 1)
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

            if plan.patience or int(20 * plan.share_done(record)) > int(20 * before) or plan.is_over(record):
                scores = {f"validation_{k}": float(v) for k, v in _mean_losses(network, validation, False).items()}
                point = {"round": record.rounds, "examples": record.examples, "seconds": record.seconds}
                record.curve.append(point | {"training_loss": float(sum(losses)) / len(losses)} | scores)
                if scores["validation_loss"] < record.best_loss:
                    record.best_loss, record.best_round = scores["validation_loss"], record.rounds
                    best = network.arrays()
            if checkpoint and (time.monotonic() - saved > CHECKPOINT_EVERY_S or plan.is_over(record)):
                checkpoint.save(state_of(network, optimisers, best), record)
                saved = time.monotonic()
    load_weights(network, best)
    return record


def require_skill(network: Network, validation: Examples, record: Record) -> None:
    """A network that does no better than an answer that ignores the hits is no model."""
    name, to_beat = network.loss_to_beat(*validation)
    reached = float(_mean_losses(network, validation, False)[name])
    allowed = to_beat * TRIAL_ALLOWANCE if record.examples < TRIAL_EXAMPLES else to_beat
    if not reached < allowed:
        baseline = "a constant probability" if network.card.kind == "classifier" else "always answering the centre"
        raise FitError(
            f"the training failed: after {record.examples:,} examples its validation {name} is {reached:.4g}, and "
            f"{baseline} gives {to_beat:.4g}. Train for longer or on more events, and check that any true positions "
            "belong to their events",
            asdict(record),
        )
