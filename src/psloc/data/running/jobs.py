"""Runs a job over a data set: here or on a cluster, into a table, a file or a folder of parts.

A job is a function from a data set and a number of threads to results, chunk by chunk. A part is the same job on one
piece of the data set, so where it runs changes nothing.
"""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.data.folder import Folder, check_folder, is_unfinished
from psloc.data.output import Chunks, LateMetadata, PathLike, check_output, deliver
from psloc.data.provenance import Provenance
from psloc.data.running.chunks import Made
from psloc.data.running.cluster import on_cluster
from psloc.data.running.execution import Execution
from psloc.data.running.progress import progress

CHUNKS_IN_PART = 32

Job = Callable[[Dataset, int | None], Generator[Made, None, None]]


def each_of(
    function: Callable[[Any], Made], items: Iterable[Any], count: int, execution: Execution, label: str
) -> Iterator[Made]:
    """`function` of `count` items, in order: one after another here, or side by side on a cluster."""
    with progress(label, count) as show:
        scheduler = execution.scheduler
        results = map(function, items) if scheduler is None else on_cluster(function, items, scheduler)
        for done, result in enumerate(results, 1):
            show(done)
            yield result


def _listed(job: Job[Made], piece: Dataset) -> list[Made]:
    return list(job(piece, 1))


def results_of(job: Job[Made], data: Dataset, execution: Execution, label: str) -> Generator[Made, None, None]:
    """Each chunk's result, in order."""
    if execution.scheduler is None:
        yield from job(data, execution.threads)
        return
    pieces = data.pieces()
    for results in each_of(partial(_listed, job), map(data.piece, pieces), len(pieces), execution, label):
        yield from results


@dataclass(frozen=True)
class TableJob:
    """A table to be made. It is refused, with the message `if_empty`, unless `counted` finds something in a chunk."""

    job: Job[pa.RecordBatch]
    provenance: Provenance
    label: str
    if_empty: str
    counted: Callable[[pa.RecordBatch], int] = len

    def chunks(self, source: Chunks, tally: list[int]) -> Chunks:
        with closing(source):
            for chunk in source:
                tally[0] += self.counted(chunk)
                yield chunk

    def write_part(self, folder: Folder, threads: int, task: tuple[int, Dataset]) -> int:
        tally = [0]
        folder.write(task[0], self.chunks(self.job(task[1], threads), tally))
        return tally[0]


@dataclass(frozen=True)
class Target:
    """Where a table goes, and where it is made. It is checked at once, before any work, also against the `inputs`."""

    output: PathLike | None
    execution: Execution
    inputs: Any = ()

    def __post_init__(self) -> None:
        if self.output is None and self.execution.parts:
            raise InputError("parts need an output folder")
        self._check(self.inputs)

    def _check(self, inputs: Any) -> None:
        if self.output and self.in_parts:
            check_folder(self.output, self.execution.force, inputs)
        else:
            check_output(self.output, self.execution.force, inputs)

    @property
    def in_parts(self) -> bool:
        return self.output is not None and (
            self.execution.parts or self.execution.scheduler is not None or is_unfinished(self.output)
        )

    def make(self, table: TableJob, data: Dataset) -> pa.Table | Path:
        """The table itself or, with an output, its path."""
        self._check(data.paths)
        if not self.in_parts:
            return deliver(self._whole(table, data), table.provenance, self.output, self.execution.force)
        pieces = data.pieces()
        made_from = {"rows": data.rows, "columns": data.columns}
        folder = Folder.begin(self.output or "", table.provenance, len(pieces), made_from, self.execution.force)
        missing = folder.missing(len(pieces))
        tasks = ((index, data.piece(pieces[index])) for index in missing)
        write = partial(table.write_part, folder, self.execution.task_threads)
        with folder.unless_empty():
            found = sum(each_of(write, tasks, len(missing), self.execution, table.label))
        if not found and len(missing) == len(pieces):
            folder.abandon()
            raise InputError(table.if_empty)
        folder.finish(len(pieces), {})
        return Path(self.output or "")

    def take(self, chunks: Chunks, provenance: Provenance, late_metadata: LateMetadata) -> pa.Table | Path:
        """For chunks that can only be made in order. To resume, they are made again, and only missing parts written."""
        if not self.in_parts:
            return deliver(chunks, provenance, self.output, self.execution.force, late_metadata)
        numbers = itertools.count()
        folder = Folder.begin(self.output or "", provenance, 0, None, self.execution.force)
        with closing(chunks), folder.unless_empty():
            for index, part in itertools.groupby(chunks, lambda _: next(numbers) // CHUNKS_IN_PART):
                if not folder.has(index):
                    folder.write(index, part)
        folder.finish(index + 1, late_metadata())
        return Path(self.output or "")

    def _whole(self, table: TableJob, data: Dataset) -> Chunks:
        tally = [0]
        yield from table.chunks(results_of(table.job, data, self.execution, table.label), tally)
        if not tally[0]:
            raise InputError(table.if_empty)
