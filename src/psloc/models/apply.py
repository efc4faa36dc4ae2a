"""Runs a trained network over a data set, under its guard."""

from collections.abc import Callable, Generator, Sequence

import pyarrow as pa

from psloc.core.columns import ANALYSED, without_pile_up
from psloc.data.dataset import Dataset
from psloc.data.running.chunks import Made, run
from psloc.models.card import Model
from psloc.models.guard import Guard
from psloc.models.network import torch_threads


def apply(
    function: Callable[[pa.RecordBatch], Made],
    model: Model,
    data: Dataset,
    check: bool,
    threads: int | None,
    label: str,
    columns: Sequence[str] = ANALYSED,
) -> Generator[Made, None, None]:
    """Yield `function` of each chunk. Each thread runs the network on one core."""
    guard = Guard(model, data)

    def guarded(events: pa.RecordBatch) -> Made:
        events = without_pile_up(events)
        if check:
            guard.check(events)
        return function(events)

    with torch_threads(1):
        yield from run(guarded, data.chunks(columns), data.rows, threads, label)
    guard.finish()
