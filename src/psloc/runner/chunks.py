"""Runs a function over chunks, in order, on threads, with only a few chunks in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from psloc.options import MAX_THREADS, whole_number
from psloc.runner.progress import progress

Chunk = TypeVar("Chunk", bound=Sized)
Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """The user's choice, or every core that this process may use."""
    if threads is not None:
        return whole_number("threads", threads, 1, MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def split(events: range, size: int) -> Iterator[range]:
    return (events[start : start + size] for start in range(0, len(events), size))


def run(
    function: Callable[[Chunk], Result], chunks: Iterable[Chunk], rows: int, threads: int | None, label: str
) -> Generator[Result, None, None]:
    """Yield `function` of each chunk. `rows` is their total length. One thread means the caller's own and no other."""
    done = 0
    with progress(label, rows) as show:
        for size, result in _in_order(lambda chunk: (len(chunk), function(chunk)), chunks, thread_count(threads)):
            done += size
            show(done)
            yield result


def _in_order(function: Callable[[Chunk], Result], chunks: Iterable[Chunk], threads: int) -> Iterator[Result]:
    if threads == 1:
        yield from map(function, chunks)
        return
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Result]] = deque()
    try:
        for chunk in chunks:
            waiting.append(pool.submit(function, chunk))
            if len(waiting) > threads + 1:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
