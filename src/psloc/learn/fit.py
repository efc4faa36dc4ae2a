"""The training loop: a schedule, early stopping, a time budget, and checkpoints to resume from."""

import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from psloc.errors import InputError
from psloc.learn.card import MODEL_FORMAT_VERSION, Arrays, read_arrays, write_arrays
from psloc.learn.network import Examples, Network, has_fast_bfloat16, reduced_precision
from psloc.runner.progress import progress

CHECKPOINT_EVERY_S = 15.0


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


@dataclass
class Record:
    """How far training has come."""

    rounds: int = 0
    examples: int = 0
    seconds: float = 0.0
    best_round: int = 0
    best_loss: float = 1e30
    curve: list[dict[str, float]] = field(default_factory=list)

    def share_done(self, plan: Plan, of_round: float = 0.0, seconds: float = 0.0) -> float:
        by_rounds = (self.rounds + of_round) / (plan.rounds or math.inf)
        return max(by_rounds, (self.seconds + seconds) / (plan.seconds or math.inf))

    def is_over(self, plan: Plan) -> bool:
        return self.share_done(plan) >= 1 or self.rounds - self.best_round >= (plan.patience or math.inf)


class Checkpoint:
    """Everything that training needs to go on, in one safetensors file. `settings` must match to resume."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self.settings = path, json.loads(json.dumps(settings))

    def save(self, arrays: Arrays, record: Record) -> None:
        fields = {"format_version": MODEL_FORMAT_VERSION, "settings": self.settings, "record": asdict(record)}
        write_arrays(self.path, arrays, json.dumps(fields), force=True)

    def load(self) -> tuple[Arrays, Record] | None:
        if not self.path.exists():
            return None
        arrays, fields = read_arrays(self.path)
        if changed := [key for key, value in self.settings.items() if fields.get("settings", {}).get(key) != value]:
            raise InputError(
                f"{self.path} is from training with another {', '.join(changed)}: "
                "repeat that command to resume it, or delete the file to start again"
            )
        logging.getLogger("psloc").info("Resuming from %s", self.path)
        return arrays, Record(**fields["record"])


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


def _state(network: Network, optimisers: list[torch.optim.Optimizer], best: Arrays) -> Arrays:
    arrays = network.arrays() | {f"best.{name}": values for name, values in best.items()}
    for number, optimiser in enumerate(optimisers):
        for index, moments in optimiser.state_dict()["state"].items():
            arrays |= {f"optimiser.{number}.{index}.{name}": value.cpu().numpy() for name, value in moments.items()}
    return arrays


def _load_weights(network: Network, arrays: Arrays) -> None:
    network.load_state_dict({name: torch.from_numpy(arrays[f"network.{name}"]) for name in network.state_dict()})


def _restore(network: Network, optimisers: list[torch.optim.Optimizer], arrays: Arrays) -> Arrays:
    _load_weights(network, arrays)
    states: list[dict[int, dict[str, Any]]] = [{} for _ in optimisers]
    for key, values in arrays.items():
        if key.startswith("optimiser."):
            _, number, index, name = key.split(".")
            states[int(number)].setdefault(int(index), {})[name] = torch.from_numpy(values)
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return {key.removeprefix("best."): values for key, values in arrays.items() if key.startswith("best.")}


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
    if checkpoint and (stored := checkpoint.load()):
        best, record = _restore(network, optimisers, stored[0]), stored[1]
    saved = time.monotonic()

    with progress(label, 1.0) as show:
        while not record.is_over(plan):
            started, before = time.monotonic(), record.share_done(plan)
            examples = supply(record.rounds)
            order = np.random.default_rng([network.card.seed, record.rounds]).permutation(len(examples[0]))
            batches = torch.from_numpy(order).to(network.device).tensor_split(max(round(len(order) / plan.batch), 1))
            losses = []
            for step, chosen in enumerate(batches):
                done = min(record.share_done(plan, (step + 0.5) / len(batches), time.monotonic() - started), 0.999)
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
                if plan.seconds and record.seconds + time.monotonic() - started > plan.seconds:
                    break
            record.rounds += 1
            record.seconds += time.monotonic() - started

            if plan.patience or int(20 * record.share_done(plan)) > int(20 * before) or record.is_over(plan):
                scores = {f"validation_{k}": float(v) for k, v in _mean_losses(network, validation, False).items()}
                point = {"round": record.rounds, "examples": record.examples, "seconds": record.seconds}
                record.curve.append(point | {"training_loss": float(sum(losses)) / len(losses)} | scores)
                if scores["validation_loss"] < record.best_loss:
                    record.best_loss, record.best_round = scores["validation_loss"], record.rounds
                    best = network.arrays()
            if checkpoint and (time.monotonic() - saved > CHECKPOINT_EVERY_S or record.is_over(plan)):
                checkpoint.save(_state(network, optimisers, best), record)
                saved = time.monotonic()
    _load_weights(network, best)
    return record
