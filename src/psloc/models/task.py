"""What is particular to a kind of model: its task, with its training plan. No PyTorch loads, so `info` is quick."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from pydantic import NonNegativeFloat, NonNegativeInt

from psloc.core.columns import TRUE_POSITION
from psloc.core.errors import InputError
from psloc.core.options import MODEL_TASKS, Cut, Decay, Inputs, Recipe
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.models.arrays import Arrays
from psloc.setup.detector import Detector

if TYPE_CHECKING:
    from psloc.models.card import Card

DEFAULT_EPOCHS, DEFAULT_SECONDS = 6, 300.0
# A file's events come round again, so its training stops after this many epochs without a better validation loss.
FILE_PATIENCE = 4
# A time budget stretches to this many examples, which take a second or two. With fewer a network learns nothing.
LEAST_TIMED_EXAMPLES = 100_000
# Where hardly any decays trigger, it stops short of them after this many rounds.
MOST_STRETCHED_ROUNDS = 20
# A short training needs many steps, and so small batches. One of this length gains from larger ones.
SHORT_BATCH, LONG_SECONDS = 1024, 100
# Events that are slow to simulate are few, so their batches are this many times smaller.
SCARCE_DIVISOR = 4


@dataclass
class Progress:
    """How far a training has come."""

    rounds: NonNegativeInt = 0
    examples: NonNegativeInt = 0
    seconds: NonNegativeFloat = 0.0
    best_round: NonNegativeInt = 0
    best_loss: float = 1e30
    curve: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """A round is an epoch of a file, or one set of fresh events. Training ends with the rounds, time or patience."""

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

    def share_done(self, record: Progress, of_round: float = 0.0, seconds: float = 0.0) -> float:
        by_rounds = (record.rounds + of_round) / (self.rounds or math.inf)
        by_time = (record.seconds + seconds) / (self.seconds or math.inf)
        stretched = max(record.examples / LEAST_TIMED_EXAMPLES, (record.rounds + of_round) / MOST_STRETCHED_ROUNDS)
        return max(by_rounds, min(by_time, stretched))

    def is_over(self, record: Progress) -> bool:
        return self.share_done(record) >= 1 or record.rounds - record.best_round >= (self.patience or math.inf)


class Budget(NamedTuple):
    """What the user asked for. `file_events` is the size of a file's whole data set, and None for the engine."""

    recipe: Recipe
    rounds: int | None
    seconds: float | None
    file_events: int | None = None
    # Whether few of the decays trigger.
    is_scarce: bool = False

    @property
    def limits(self) -> tuple[int | None, float | None, int | None]:
        """A plan's rounds, seconds and patience."""
        if self.file_events:
            return self.rounds or (None if self.seconds else DEFAULT_EPOCHS), self.seconds, FILE_PATIENCE
        return self.rounds, self.seconds or (None if self.rounds else DEFAULT_SECONDS), None

    def with_muon(self, learning_rate: float, long_batch: int, weight_decay: float = Plan.weight_decay) -> Plan:
        """Beyond the default length, the rate falls as the fourth root of the length, which keeps training stable."""
        rounds, seconds, patience = self.limits
        # A round from the engine takes about a second.
        expected_s = 0 if self.file_events else min(seconds or math.inf, rounds or math.inf)
        rate = learning_rate / max(expected_s / DEFAULT_SECONDS, 1) ** 0.25
        batch = (long_batch if expected_s >= LONG_SECONDS else SHORT_BATCH) // (SCARCE_DIVISOR if self.is_scarce else 1)
        return Plan("muon", rate, batch, rounds, seconds, patience, weight_decay=weight_decay)


class Lot(NamedTuple):
    """Training events that are simulated and read out alike. At an `activity_bq`, decays may overlap."""

    decay: Decay
    timed: bool = False
    activity_bq: float | None = None


class Task(ABC):
    """A subclass lies beside its analysis, and `core.options.MODEL_TASKS` points to it."""

    # Its subclass of `Network`, as "module:Class".
    network: str
    # The answer that ignores the hits, whose loss the network's `loss_to_beat` gives.
    baseline = "always answering the centre"
    default_detector = "kapae"
    default_inputs: Inputs = "hits"
    has_paper_recipe = False
    # False if it needs truth that only the engine has.
    trains_on_files = True
    # The truth that an event must have to be learnt from.
    true_columns: tuple[str, ...] = TRUE_POSITION
    # The share of the lots that are read out worse than described.
    degraded_share = 0.5
    # Whether it holds for one point source alone. If so it has a guard, whose limits are found on `trial_decays`.
    has_point_source = True
    trial_decays: tuple[Decay, ...] = ("2gamma",)
    # Whether the network applies any cut and inputs that its card states, as one on `HitFeatures` does.
    takes_any_inputs = False
    # Whether the readout's threshold is an input. If so, a model from a file holds only near that file's threshold.
    sees_threshold = True
    # Whether it uses the hits' x and y, where a readout measures them.
    reads_xy = True
    # The stored arrays that are above zero unless they are damaged.
    positive_arrays: tuple[str, ...] = ()
    # A sentence on what to do where no model fits, besides training one.
    advice = ""

    @abstractmethod
    def lots(self, card: "Card") -> list[Lot]:
        """Those of one round of training from the engine."""

    @abstractmethod
    def plan(self, budget: Budget) -> Plan:
        """How to train within this budget."""

    def engine(self, card: "Card", decay: Decay, seed: int) -> Engine:
        """What simulates the lots of this decay mode."""
        return Engine(Experiment(card.detector, card.source, decay), seed)

    def reads_flight(self, card: "Card") -> bool:
        """Whether it always uses the hits' times, where a file has them."""
        return False

    def require(self, detector: Detector) -> None:  # noqa: B027
        """Raise an error if this kind of model is not for the detector."""

    def refusal(self, inputs: Inputs, cut: Cut) -> str | None:
        """Why it can't be trained with these, if it can't."""
        if self.takes_any_inputs or (inputs, cut) == (self.default_inputs, "none"):
            return None
        return f"this model always sees the {self.default_inputs}, so it takes no --inputs or --cut"

    def damage(self, arrays: Arrays) -> Iterator[str]:
        """What is wrong with its stored arrays, beyond what is checked for every kind."""
        yield from ()

    def onnx_metadata(self, arrays: Arrays) -> dict[str, str]:
        """What a reader of its graph needs besides the card."""
        return {}


def task_of(kind: str) -> Task:
    if kind not in MODEL_TASKS:
        raise InputError(f"unknown model {kind!r}: choose from {', '.join(MODEL_TASKS)}")
    return pkgutil.resolve_name(MODEL_TASKS[kind])()
