"""A model file: safetensors weights, and a card that says what they are and what they were trained for."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import Field

from psloc.description import Description
from psloc.detector.description import Detector
from psloc.errors import InputError
from psloc.io.output import PathLike, whole_file
from psloc.io.provenance import METADATA_KEY, read_versioned
from psloc.options import Cut, Inputs, ModelKind
from psloc.sources.point import PointSource
from psloc.version import __version__

MODEL_FORMAT_VERSION = 1
MAX_MODEL_BYTES = 1 << 30

Arrays = dict[str, np.ndarray]


class Seen(Description):
    """The events of a file that a model was trained or validated on: those in a range that the split assigns to it."""

    origin: str
    first_event: int
    last_event: int


class Card(Description):
    format_version: int = MODEL_FORMAT_VERSION
    program: str = __version__
    kind: ModelKind
    cut: Cut
    inputs: Inputs
    detector: Detector
    source: PointSource
    seed: int
    seen: Seen | None = None
    # The recipe and its settings, the events and seconds spent, the loss curve, and the scores under each fault.
    training: dict[str, Any] = Field(default_factory=dict)


def write_arrays(path: PathLike, arrays: Arrays, metadata: str, force: bool) -> None:
    content = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()}, {METADATA_KEY: metadata})
    with whole_file(path, force) as partial:
        partial.write_bytes(content)


def read_arrays(path: PathLike) -> tuple[Arrays, dict[str, Any]]:
    """A safetensors file's arrays, and the psloc metadata beside them."""
    if not Path(path).is_file():
        raise InputError(f"there is no model file {path}")
    if Path(path).stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path} is over {MAX_MODEL_BYTES:,} bytes, so it is not a psloc model")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays, text = {name: file.get_tensor(name) for name in file.keys()}, (file.metadata() or {})[METADATA_KEY]  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError):
        raise InputError(f"{path} is truncated, damaged or not a psloc model") from None
    return arrays, read_versioned(text, str(path), MODEL_FORMAT_VERSION)


class Model:
    """A trained model, which needs no PyTorch until it is run."""

    def __init__(self, card: Card, arrays: Arrays, name: str = "the model") -> None:
        self.card, self.arrays, self.name = card, arrays, name

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        arrays, fields = read_arrays(path)
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise InputError(f"{path} is damaged: some of its weights are not numbers")
        return cls(Card.parse(fields, str(path)), arrays, Path(path).name)

    def save(self, path: PathLike, force: bool = False) -> Path:
        write_arrays(path, self.arrays, self.card.model_dump_json(), force)
        return Path(path)

    @property
    def identity(self) -> dict[str, str]:
        """For an output's history: its name, and what tells it from another of that name."""
        weights = b"".join(values.tobytes() for _, values in sorted(self.arrays.items()))
        return {"model": self.name, "model_digest": hashlib.sha256(weights).hexdigest()[:16]}

    def part(self, prefix: str) -> Arrays:
        return {name.removeprefix(prefix): values for name, values in self.arrays.items() if name.startswith(prefix)}

    def __repr__(self) -> str:
        card = self.card
        return f"<{card.kind} model for {card.source} in {card.detector.name}, cut {card.cut}>"
