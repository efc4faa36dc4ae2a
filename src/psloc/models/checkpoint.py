"""The file from which a training resumes."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, StrictInt, ValidationError

from psloc.core.errors import InputError
from psloc.data.running.resume import Unfinished, resumes, seed_to_use
from psloc.models.arrays import MODEL_FORMAT_VERSION, Arrays, layout_of, read_arrays, write_arrays
from psloc.models.network import Network
from psloc.models.task import Progress

Optimisers = list[torch.optim.Optimizer]


def state_of(network: Network, optimisers: Optimisers, best: Arrays) -> Arrays:
    arrays = network.arrays() | {f"best.{name}": values for name, values in best.items()}
    for number, optimiser in enumerate(optimisers):
        for index, moments in optimiser.state_dict()["state"].items():
            arrays |= {f"optimiser.{number}.{index}.{name}": value.cpu().numpy() for name, value in moments.items()}
    return arrays


def load_weights(network: Network, arrays: Arrays) -> None:
    network.load_state_dict({name: torch.from_numpy(arrays[f"network.{name}"]) for name in network.state_dict()})


def _restore(network: Network, optimisers: Optimisers, arrays: Arrays) -> Arrays:
    load_weights(network, arrays)
    states: list[dict[int, dict[str, Any]]] = [{} for _ in optimisers]
    for key, values in arrays.items():
        if key.startswith("optimiser."):
            _, number, index, name = key.split(".")
            states[int(number)].setdefault(int(index), {})[name] = torch.from_numpy(values)
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return {key.removeprefix("best."): values for key, values in arrays.items() if key.startswith("best.")}


def _layout_due(network: Network, optimisers: Optimisers) -> dict[str, Any]:
    """An optimiser makes its arrays at its first step, so this takes one."""
    for weights in network.parameters():
        weights.grad = torch.zeros_like(weights)
    for optimiser in optimisers:
        optimiser.step()
    return layout_of(state_of(network, optimisers, network.arrays()))


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged, or from another kind of processor: delete it to start the training again")


class _Settings(BaseModel, extra="allow"):
    seed: StrictInt


class _Metadata(BaseModel):
    settings: _Settings
    record: Progress


def _read(path: Path) -> tuple[Unfinished, Arrays, Progress]:
    try:
        arrays, fields = read_arrays(path)
        stored = _Metadata.model_validate(fields)
    except (InputError, ValidationError):
        raise _damaged(path) from None
    return Unfinished("training", path, fields["settings"], stored.settings.seed), arrays, stored.record


def training_seed(path: Path | None, seed: int | None) -> int:
    """The seed of a training whose checkpoint is to be at `path`."""
    return seed_to_use(_read(path)[0] if path and path.exists() else None, seed)


@dataclass(frozen=True)
class Checkpoint:
    """Everything that training needs to go on, in one safetensors file."""

    path: Path
    settings: dict[str, Any]
    force: bool

    def save(self, arrays: Arrays, record: Progress) -> None:
        fields = {"format_version": MODEL_FORMAT_VERSION, "settings": self.settings, "record": asdict(record)}
        write_arrays(self.path, arrays, json.dumps(fields), force=True)

    def resume(self, network: Network, optimisers: Optimisers) -> tuple[Arrays, Progress] | None:
        """If the training resumes, restore the network and optimisers, and return the best weights and the record."""
        if not self.path.exists():
            return None
        earlier, arrays, record = _read(self.path)
        if not resumes(earlier, self.settings, self.force):
            return None
        if layout_of(arrays) != _layout_due(network, optimisers):
            raise _damaged(self.path)
        return _restore(network, optimisers, arrays), record
