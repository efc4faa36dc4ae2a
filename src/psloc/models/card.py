"""A model file: safetensors weights, and a card that says what they are and what they were trained for."""

import hashlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from psloc.core.description import Count, Description
from psloc.core.errors import InputError
from psloc.core.options import MAX_SEED, Cut, Inputs, ModelKind
from psloc.data.output import PathLike
from psloc.models.arrays import MODEL_FORMAT_VERSION, Arrays, read_arrays, write_arrays
from psloc.models.damage import damage_in
from psloc.setup.detector import Detector
from psloc.setup.point_source import PointSource
from psloc.version import __version__


class Seen(Description):
    """The events of a file that a model was trained or validated on: those in a range that the split assigns to it."""

    origin: str
    first_event: int
    last_event: int


class _Training(BaseModel):
    """The entries of a card's `training` that psloc reads. It may have others."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    examples: int
    seconds: float = Field(ge=0, le=1e12)
    curve: list[dict[str, float | None]] = []
    faults: list[dict[str, str | float | None]] = []


class Card(Description):
    format_version: Count = Field(default=MODEL_FORMAT_VERSION, ge=1)
    program: str = __version__
    kind: ModelKind
    cut: Cut
    inputs: Inputs
    detector: Detector
    source: PointSource
    seed: Count = Field(ge=0, le=MAX_SEED)
    seen: Seen | None = None
    # The recipe and its settings, the events and seconds spent, the loss curve, and the scores under each fault.
    training: dict[str, Any] = Field(default_factory=dict)

    @field_validator("training")
    @classmethod
    def _readable(cls, training: dict[str, Any]) -> dict[str, Any]:
        if training:
            _Training.model_validate(training)
        return training


class Model:
    """A trained model, which needs no PyTorch until it is run."""

    def __init__(self, card: Card, arrays: Arrays, name: str = "the model") -> None:
        self.card, self.arrays, self.name = card, arrays, name

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        arrays, fields = read_arrays(path)
        card = Card.parse(fields, f"{path} has a damaged card, or is not a model")
        if found := damage_in(arrays, card.kind, card.detector.geometry.pixels):
            raise InputError(f"{path} is damaged: {found}. Copy it again, or train it again")
        return cls(card, arrays, Path(path).name)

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
