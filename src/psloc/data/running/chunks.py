"""Runs a function over chunks, in order, on threads, with only a few chunks in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from psloc.core.options import MAX_THREADS, whole_number
from psloc.data.running.progress import progress

Chunk = TypeVar("Chunk", bound=Sized)
Made = TypeVar("Made")
Awaited = TypeVar("Awaited", covariant=True)


class Pending(Protocol[Awaited]):
    """A future, of a thread or of a cluster."""

    def result(self) -> Awaited: ...

    def cancel(self) -> object: ...


def thread_count(threads: int | None) -> int:
    """The user's choice, or every core that this process may use."""
    if threads is not None:
        return whole_number("threads", threads, 1, MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def split(events: range, size: int) -> Iterator[range]:
    """Cut at the multiples of `size`, so that the cuts do not depend on where a run begins."""
    starts = range(events.start - events.start % size, events.stop, size)
    return (range(max(start, events.start), min(start + size, events.stop)) for start in starts)


def run(
    function: Callable[[Chunk], Made], chunks: Iterable[Chunk], rows: int, threads: int | None, label: str
) -> Generator[Made, None, None]:
    """Yield `function` of each chunk. `rows` is their total length. One thread means the caller's own and no other."""
    done = 0
    with progress(label, rows) as show:
        for size, result in _on_threads(lambda chunk: (len(chunk), function(chunk)), chunks, thread_count(threads)):
            done += size
            show(done)
            yield result


def _on_threads(function: Callable[[Chunk], Made], chunks: Iterable[Chunk], threads: int) -> Iterator[Made]:
    if threads == 1:
        yield from map(function, chunks)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order(lambda chunk: pool.submit(function, chunk), chunks, threads + 1)


def in_order(submit: Callable[[Any], Pending[Made]], items: Iterable[Any], ahead: int) -> Iterator[Made]:
    """The results of the items, with only `ahead` more of them submitted. Those are cancelled if the reader stops."""
    waiting: deque[Pending[Made]] = deque()
    try:
        for item in items:
            waiting.append(submit(item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
