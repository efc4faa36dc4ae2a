"""All that is particular to one kind of model. A task loads no PyTorch, so that `info` and refusals stay quick."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from psloc.core.columns import TRUE_POSITION
from psloc.core.errors import InputError
from psloc.core.options import MODEL_TASKS, Cut, Decay, Inputs
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.models.arrays import Arrays
from psloc.models.plan import Budget, Plan

if TYPE_CHECKING:
    from psloc.models.card import Card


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
    # Whether the readout's threshold is an input, so that it copes only with those that it has met.
    sees_threshold = True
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

    def refusal(self, inputs: Inputs, cut: Cut) -> str | None:
        """Why it can't be trained with these, if it can't."""
        return None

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
