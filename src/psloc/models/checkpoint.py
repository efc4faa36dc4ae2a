"""The file from which a training resumes: the weights, the best weights, the optimisers' state and the progress."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from pydantic import StrictInt, TypeAdapter

from psloc.core.errors import InputError
from psloc.data.running.resume import Unfinished, resumes
from psloc.models.arrays import MODEL_FORMAT_VERSION, Arrays, layout_of, read_arrays, write_arrays
from psloc.models.network import Network
from psloc.models.task import Plan, Progress

Optimisers = list[torch.optim.Optimizer]


def _optimiser_state(optimisers: Optimisers) -> dict[str, torch.Tensor]:
    """The tensors themselves, and not copies."""
    return {
        f"optimiser.{number}.{index}.{name}": values
        for number, optimiser in enumerate(optimisers)
        for index, state in optimiser.state_dict()["state"].items()
        for name, values in state.items()
    }


def state_of(network: Network, optimisers: Optimisers, best: Arrays) -> Arrays:
    arrays = network.arrays() | {f"best.{name}": values for name, values in best.items()}
    return arrays | {name: values.cpu().numpy() for name, values in _optimiser_state(optimisers).items()}


class Checkpoint:
    """`earlier` is the unfinished training that was found at `path`, if there was one."""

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
        if layout_of(self.arrays) != layout_of(state_of(network, optimisers, network.arrays())):
            raise self._damaged()
        network.load(self.arrays)
        for name, values in _optimiser_state(optimisers).items():
            values.copy_(torch.from_numpy(self.arrays[name]))
        return {name: self.arrays[f"best.{name}"] for name in network.arrays()}, self.record

    def save(self, arrays: Arrays, record: Progress) -> None:
        fields = {"format_version": MODEL_FORMAT_VERSION, "settings": self.settings, "record": asdict(record)}
        write_arrays(self.path, arrays, json.dumps(fields), force=True)
