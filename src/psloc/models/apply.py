"""Runs a trained network over a data set, under a guard that refuses events that it was not trained for."""

import threading
from collections.abc import Callable, Generator

import numpy as np
import pyarrow as pa

from psloc.core.columns import ANALYSED, XY, without_pile_up
from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.data.running.chunks import Made, run
from psloc.models.card import Model
from psloc.models.fingerprint import DEPARTURES, Fingerprint, causes_of, departures
from psloc.models.network import torch_threads

# Fewer events than this say too little to be checked.
LEAST_EVENTS = 30
# Standard errors that are allowed beyond a limit. `across` is the length of two axes, so its error is √2 too large.
SIGMAS, SIGMAS_ACROSS = 4.5, 3.2
# `pattern` is an RMS over many crystals, so its noise is steady and adds in quadrature. Over N events it is allowed
# PATTERN_SIGMAS + PATTERN_FEW_EVENTS / √N standard errors.
PATTERN_SIGMAS, PATTERN_FEW_EVENTS = 1.25, 10


class Guard:
    """Refuses a chunk that departs from the training by more than is harmless, beyond its statistical error."""

    def __init__(self, model: Model, data: Dataset) -> None:
        arrays = model.part("guard.")
        self.expected = list(map(Fingerprint, *(arrays[name] for name in Fingerprint._fields)))
        judged = [name for name, one in DEPARTURES.items() if one.column not in data.provenance.unmeasured]
        self.limits = {name: arrays[f"limit.{name}"] for name in judged}
        if "z_mm" not in model.card.optional_columns:
            self.limits.pop("z_scale", None)
        self.model, self.name, self.detector = model, data.name, data.provenance.detector
        self.total, self.lock = Fingerprint(*map(np.zeros_like, self.expected[0])), threading.Lock()

    def check(self, events: pa.RecordBatch) -> None:
        seen = Fingerprint.of(events, self.detector)
        with self.lock:
            self.total = self.total.plus(seen)
        if len(events):
            self.judge(seen, f"From event {events['event'][0]}")

    def judge(self, seen: Fingerprint, where: str) -> None:
        if seen.events < LEAST_EVENTS:
            return
        allowed = {}
        for name, (limit, error_of_one) in self.limits.items():
            error = error_of_one * np.sqrt(1 / seen.events + 1 / self.expected[0].events)
            if name == "pattern":
                allowed[name] = np.hypot(limit, error * (PATTERN_SIGMAS + PATTERN_FEW_EVENTS / np.sqrt(seen.events)))
            else:
                allowed[name] = limit + (SIGMAS_ACROSS if name == "across" else SIGMAS) * error
        if causes := causes_of(departures(seen, self.expected, self.detector), allowed):
            raise InputError(
                f"{self.name} is not what {self.model.name} was trained for, and the answers would be wrong. "
                f"{where}, {causes}"
            )


def apply(
    function: Callable[[pa.RecordBatch], Made],
    model: Model,
    data: Dataset,
    check: bool,
    threads: int | None,
    label: str,
    timed: bool = False,
) -> Generator[Made, None, None]:
    """Yield `function` of each chunk. Each thread runs the network on one core.

    A chunk has the hits' times if the model always reads them, or if it is to be `timed`.
    """
    guard, timed = Guard(model, data), timed or model.card.task.reads_flight(model.card)
    columns = (*ANALYSED, *XY, "time_ns") if timed else (*ANALYSED, *XY)

    def guarded(events: pa.RecordBatch) -> Made:
        events = without_pile_up(events)
        if check:
            guard.check(events)
        return function(events)

    with torch_threads(1):
        yield from run(guarded, data.chunks(columns), data.rows, threads, label)
    # A smaller departure shows in all the chunks together.
    guard.judge(guard.total, "Over all its events")
