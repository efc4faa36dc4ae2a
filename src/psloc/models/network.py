"""What every network offers to the training loop and to the commands, and how events reach it."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from psloc.core.columns import Hits, hit_xy, numbers
from psloc.core.errors import InputError
from psloc.models.arrays import Arrays, layout_of
from psloc.models.card import Card, Model

Examples = tuple[Tensor, ...]


class Padded(NamedTuple):
    """Events as rectangles, with zero energy in the places that no hit fills. It holds no truth.

    `threshold_kev` is the readout's, and `timed` is 1 where `time_ns` was measured. In a table without
    them, `x_mm` and `y_mm` mean nothing.
    """

    crystal: Tensor
    energy_kev: Tensor
    z_mm: Tensor
    time_ns: Tensor
    trigger_kev: Tensor
    threshold_kev: Tensor
    timed: Tensor
    x_mm: Tensor
    y_mm: Tensor

    @classmethod
    def of(cls, events: pa.RecordBatch, threshold_kev: float, device: torch.device, timed: bool = False) -> "Padded":
        hits = Hits.of(events)
        counts = np.diff(hits.offsets)
        filled = np.arange(max(counts.max(initial=0), 1)) < counts[:, None]
        places = np.flatnonzero(filled)

        def rectangle(values: np.ndarray | float, kind: type = np.float32) -> Tensor:
            out: np.ndarray = np.zeros(filled.size, kind)
            out[places] = values
            return torch.from_numpy(out.reshape(filled.shape))

        time = numbers(events["time_ns"].flatten()) if timed else 0.0
        lists = (rectangle(hits.crystal, np.int64), rectangle(hits.energy_kev), rectangle(hits.z_mm), rectangle(time))
        constants = (torch.full((hits.rows,), float(value)) for value in (threshold_kev, timed))
        xy = (lists[2],) * 2 if (rows := hit_xy(events)) is None else map(rectangle, rows.T)
        return cls(*(x.to(device) for x in (*lists, torch.tensor(numbers(events["trigger_kev"])), *constants, *xy)))


class Network(nn.Module):
    """A subclass is built from a card and, for training, a sample of true annihilation points or the stored arrays."""

    # Events that one pass takes: few enough to stay in the processor's cache, and a multiple of any vector's length.
    block = 2048
    # The fields of `Padded` that an exported graph takes.
    onnx_inputs: tuple[str, ...] = ("crystal", "energy_kev", "z_mm", "trigger_kev")

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card

    @classmethod
    def untrained(cls, card: Card, sample: pa.RecordBatch) -> Self:
        """With random weights. `sample` is training data, for a network whose shape depends on it."""
        return cls(card)

    @classmethod
    def shaped_for(cls, card: Card, arrays: Arrays) -> Self:
        return cls(card)

    @classmethod
    def restored(cls, model: Model) -> Self:
        stored = model.part("network.")
        network = cls.shaped_for(model.card, stored)
        if layout_of(stored) != layout_of(network._weights()):
            raise InputError(f"{model.name} is damaged: its weights do not fit its settings")
        network.load(model.arrays)
        return network.to(best_device()).eval()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _weights(self) -> Arrays:
        """On the CPU these share the network's memory."""
        return {name: values.cpu().numpy() for name, values in self.state_dict().items()}

    def arrays(self) -> Arrays:
        return {f"network.{name}": values.copy() for name, values in self._weights().items()}

    def load(self, arrays: Arrays) -> None:
        self.load_state_dict({name: torch.from_numpy(arrays[f"network.{name}"]) for name in self.state_dict()})

    def examples(self, events: pa.RecordBatch, threshold_kev: float) -> Examples:
        """The inputs and targets of those events that have both."""
        raise NotImplementedError

    def loss(self, *examples: Tensor) -> dict[str, Tensor]:
        """Means over the examples: `loss`, which is minimised, and any others to track."""
        raise NotImplementedError

    def loss_to_beat(self, *examples: Tensor) -> tuple[str, float]:
        """One of the entries of `loss`, and what it comes to with an answer that ignores the hits."""
        raise NotImplementedError

    def predict(self, events: pa.RecordBatch, threshold_kev: float) -> dict[str, np.ndarray]:
        """Output columns for one block of events, with NaN where there is no answer."""
        found = self(Padded.of(events, threshold_kev, self.device))
        return {name: values.cpu().numpy() for name, values in found.items()}

    def settle(self, physical: Callable[[], pa.RecordBatch]) -> None:
        """Any last adjustment after training. `physical()` simulates fresh events in the physical decay mode."""

    def quality(self, events: pa.RecordBatch, threshold_kev: float) -> dict[str, float]:
        """Scores against truth: first one that is better when lower, and perhaps `coverage_gap`."""
        raise NotImplementedError

    def answers(self, events: pa.RecordBatch, threshold_kev: float, **options: bool) -> dict[str, np.ndarray]:
        """`predict`, in blocks of one size, so that an event's answer does not depend on the events around it.

        The libraries round differently for other shapes of matrix, and in the elements left over by vector loops.
        """
        blocks = []
        for start in range(0, max(len(events), 1), self.block):
            some = events.slice(start, self.block)
            if 0 < len(some) < self.block:
                # Copies of the last event fill the last block.
                some = some.take(np.arange(self.block).clip(max=len(some) - 1))
            with torch.inference_mode():
                blocks.append(self.predict(some, threshold_kev, **options))
        return {name: np.concatenate([block[name] for block in blocks])[: len(events)] for name in blocks[0]}


def network_class(card: Card) -> type[Network]:
    return pkgutil.resolve_name(card.task.network)


def network_of(model: Model) -> Network:
    return network_class(model.card).restored(model)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    # The processor may have instructions that ATEN_CPU_CAPABILITY or ONEDNN_MAX_CPU_ISA forbids.
    allowed = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return bool(allowed and (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")))


def reduced_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """Matrix products in bfloat16 where the hardware has it, which is two to three times as fast. Not in ONNX."""
    wanted = wanted and not torch.compiler.is_exporting()
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and has_fast_bfloat16(device))


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
