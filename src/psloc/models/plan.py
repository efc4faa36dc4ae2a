"""How long a training may run, how it learns, and how far it has come."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import NonNegativeFloat, NonNegativeInt

from psloc.core.options import Recipe

DEFAULT_EPOCHS, DEFAULT_SECONDS = 6, 300.0
# A file's events come round again, so its training stops after this many epochs without a better validation loss.
FILE_PATIENCE = 4
# A time budget stretches to this many examples, which take a second or two. With fewer a network learns nothing.
LEAST_TIMED_EXAMPLES = 100_000
# A short training needs many steps, and so small batches. One of this length gains from larger ones.
SHORT_BATCH, LONG_SECONDS = 1024, 100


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
        return max(by_rounds, min(by_time, record.examples / LEAST_TIMED_EXAMPLES))

    def is_over(self, record: Progress) -> bool:
        return self.share_done(record) >= 1 or record.rounds - record.best_round >= (self.patience or math.inf)


class Budget(NamedTuple):
    """What the user asked for. `file_events` is the size of a file's whole data set, and None for the engine."""

    recipe: Recipe
    rounds: int | None
    seconds: float | None
    file_events: int | None = None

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
        batch = long_batch if expected_s >= LONG_SECONDS else SHORT_BATCH
        return Plan("muon", rate, batch, rounds, seconds, patience, weight_decay=weight_decay)
