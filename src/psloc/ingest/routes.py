"""What each way from a file to a table is given, and what it gives back."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from psloc.core.options import Level
from psloc.ingest.formats.base import Opened
from psloc.ingest.tally import Tally
from psloc.setup.detector import Detector
from psloc.setup.load_source import Source


@dataclass
class Job:
    """One import's files and options, and what it has to close."""

    files: list[Opened]
    detector: Detector
    source: Source | None
    level: Level | None
    specs: dict[str, str]
    tables: list[str]
    window_ns: float | None
    delayed: bool
    scratch: Path | None
    tally: Tally
    stack: ExitStack


@dataclass
class Route:
    """`shifts` has what each file's event numbers were moved by, or is None for events that were built by time."""

    level: Level
    chunks: Iterator[pa.RecordBatch]
    shifts: list[int] | None
    unmeasured: tuple[str, ...] = ()
    # Whether the clocks of several runs were laid end to end.
    clocks_moved: bool = False
    # Whether a digitiser's run is the one that its calibration was made from.
    is_calibration_run: bool = False
