"""A model file: safetensors weights, and a card that says what they are and what they were trained for."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from psloc.core.description import Count, Description
from psloc.core.errors import InputError
from psloc.core.options import MAX_SEED, Cut, Inputs
from psloc.data.output import PathLike
from psloc.models.arrays import MODEL_FORMAT_VERSION, Arrays, read_arrays, write_arrays
from psloc.models.damage import damage_in
from psloc.models.task import Task, task_of
from psloc.report.result import Shown, TextRows
from psloc.setup.detector import Detector
from psloc.setup.point_source import PointSource
from psloc.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Seen(Description):
    """The events of a file that a model was trained or validated on: those in a range that the split assigns to it."""

    origin: str
    first_event: int
    last_event: int


class _TrainingLog(BaseModel):
    """The entries of a card's `training` that psloc reads. It may have others."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    examples: int
    seconds: float = Field(ge=0, le=1e12)
    curve: list[dict[str, float | None]] = []
    faults: list[dict[str, str | float | None]] = []


class Card(Description):
    format_version: Count = Field(default=MODEL_FORMAT_VERSION, ge=1)
    program: str = __version__
    kind: str
    cut: Cut
    inputs: Inputs
    detector: Detector
    source: PointSource
    seed: Count = Field(ge=0, le=MAX_SEED)
    seen: Seen | None = None
    # The recipe and its settings, the events and seconds spent, the loss curve, and the scores under each fault.
    training: dict[str, Any] = Field(default_factory=dict)

    @field_validator("kind")
    @classmethod
    def _has_a_task(cls, kind: str) -> str:
        task_of(kind)
        return kind

    @field_validator("training")
    @classmethod
    def _readable(cls, training: dict[str, Any]) -> dict[str, Any]:
        if training:
            _TrainingLog.model_validate(training)
        return training

    @property
    def task(self) -> Task:
        return task_of(self.kind)

    @property
    def optional_columns(self) -> set[str]:
        """Of the columns that a file may leave unmeasured, those that the model reads."""
        if self.inputs == "hits" and self.detector.film_half_mm:
            return {"z_mm", "trigger_kev"}
        return {"z_mm"} if self.inputs in ("hits", "crystals+z") else set()


class Model(Shown):
    """A trained model, which needs no PyTorch until it is run."""

    def __init__(self, card: Card, arrays: Arrays, name: str = "the model") -> None:
        self.card, self.arrays, self.name = card, arrays, name

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        arrays, fields = read_arrays(path)
        card = Card.parse(fields, f"{path} has a damaged card, or is not a model")
        if found := damage_in(arrays, card.task, card.detector.geometry.pixels):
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

    def table(self) -> TextRows:
        card = self.card
        row = {"model": card.kind, "detector": card.detector.name, "source": str(card.source)}
        row |= {"inputs": card.inputs, "cut": card.cut}
        if card.training:
            row |= {"examples": f"{card.training['examples']:,}", "seconds": f"{card.training['seconds']:.0f}"}
        return [row]

    def notes(self) -> list[str]:
        faultless = (self.card.training.get("faults") or [{}])[0]
        scores = [f"{name} {value:.3f}" for name, value in faultless.items() if isinstance(value, float)]
        return [f"On fresh simulated events: {', '.join(scores)}"] if scores else []

    def figure(self) -> "Figure | None":
        """The loss curves."""
        from psloc.models.figures import learning_figure

        return learning_figure(self.card.training["curve"]) if self.card.training.get("curve") else None

    def __repr__(self) -> str:
        card = self.card
        return f"<{card.kind} model for {card.source} in {card.detector.name}, cut {card.cut}>"
