"""A model file: safetensors weights, and a card that says what they are and what they were trained for."""

import hashlib
import math
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from psloc.core.columns import XY
from psloc.core.description import Count, Description, added
from psloc.core.errors import InputError
from psloc.core.options import MAX_SEED, Cut, Inputs
from psloc.data.output import PathLike
from psloc.data.provenance import Provenance
from psloc.data.runs import decay_numbers
from psloc.models.arrays import MODEL_FORMAT_VERSION, Arrays, damaged_values, read_arrays, write_arrays
from psloc.models.fingerprint import Places, damaged_guard
from psloc.models.task import Task, task_of
from psloc.report.result import Shown, TextRows
from psloc.setup.detector import Detector
from psloc.setup.source import PointSource
from psloc.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The paper's split of a file: 30% tests, and 30% of the rest validates. `SEEN_SHARE` trains or validates.
TRAIN, VALIDATE, TEST = range(3)
SEEN_SHARE = 0.7


def part_of(event: np.ndarray, seed: int) -> np.ndarray:
    """Each event number's part of the split. Steps of the golden ratio around a circle fill the parts evenly."""
    offset = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    turn = (event.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset) / 2.0**64
    return np.searchsorted((SEEN_SHARE * SEEN_SHARE, SEEN_SHARE), turn)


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
    # Whether times count from an event's own hits, as they must where no film marks the decay.
    times_from_hits: bool = added(False)
    # Whether it would read the hits' times, but was trained on a file that has none.
    untimed: bool = added(False)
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
        return columns_read(self.task, self.detector, self.inputs)


def columns_read(task: Task, detector: Detector, inputs: Inputs) -> set[str]:
    columns = {"trigger_kev"} if inputs == "hits" and detector.film_half_mm else set()
    if inputs in ("hits", "crystals+z"):
        if detector.measures_xy or any(math.isfinite(one.sigmas_mm[2]) for one in detector.readouts):
            columns.add("z_mm")
        if detector.measures_xy and task.reads_xy:
            columns.update(XY)
    return columns


def was_seen(card: Card, provenance: Provenance, event: np.ndarray) -> np.ndarray | None:
    """Which events the model learnt from, or None if it was trained on another data set."""
    if (seen := card.seen) is None:
        return None

    def learnt(number: np.ndarray) -> np.ndarray:
        return (number >= seen.first_event) & (number <= seen.last_event) & (part_of(number, card.seed) != TEST)

    if seen.origin in provenance.origins:
        return learnt(event)
    # The table that it was trained on may since have been joined to others, and renumbered.
    runs = [run for run in provenance.conditions.runs if seen.origin in (run.origin, *run.aliases)]
    decay = decay_numbers(event)
    by_run = [(decay >= run.first_event) & (decay <= run.last_event) & learnt(event - run.shift) for run in runs]
    return np.any(by_run, axis=0) if runs else None


class Model(Shown):
    """A trained model, which needs no PyTorch until it is run."""

    def __init__(self, card: Card, arrays: Arrays, name: str = "the model") -> None:
        self.card, self.arrays, self.name = card, arrays, name

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        arrays, fields = read_arrays(path)
        card = Card.parse(fields, f"{path} has a damaged card, or is not a model")
        checks = [damaged_values(arrays, (*card.task.positive_arrays, "guard.events")), card.task.damage(arrays)]
        if card.task.has_point_source:
            checks.append(damaged_guard(arrays, len(Places.of(card.detector.geometry).centre_mm)))
        if found := next(chain(*checks), None):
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
