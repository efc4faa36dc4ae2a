"""Runs a trained network over a data set, under its guard."""

from collections.abc import Callable, Generator, Sequence

import pyarrow as pa

from psloc.events import ANALYSED, without_pile_up
from psloc.io.dataset import Dataset
from psloc.learn.card import Model
from psloc.learn.guard import Guard
from psloc.learn.network import torch_threads
from psloc.runner.chunks import Result, run


def apply(
    function: Callable[[pa.RecordBatch], Result],
    model: Model,
    data: Dataset,
    check: bool,
    threads: int | None,
    label: str,
    columns: Sequence[str] = ANALYSED,
) -> Generator[Result, None, None]:
    """Yield `function` of each chunk. Each thread runs the network on one core."""
    guard = Guard(model, data)

    def guarded(events: pa.RecordBatch) -> Result:
        events = without_pile_up(events)
        if check:
            guard.check(events)
        return function(events)

    with torch_threads(1):
        yield from run(guarded, data.chunks(columns), data.rows, threads, label)
    guard.finish()
