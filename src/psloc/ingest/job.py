"""What the converter for each kind of file is given, and what it gives back."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from psloc.core.options import Level
from psloc.data.dataset import Data
from psloc.data.provenance import Provenance
from psloc.ingest.formats.base import Opened
from psloc.ingest.formats.detect import is_separate_runs
from psloc.ingest.raw.calibration import Calibration
from psloc.ingest.tally import Tally
from psloc.setup.detector import Detector
from psloc.setup.load_source import Source, SourceLike


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What the user stated, as `read` explains it. `specs` are its `columns`, by role."""

    files: list[Data]
    detector: Detector | None
    source: SourceLike | None
    position: Sequence[float] | None
    level: Level | None
    like: Data | None
    calibration: Calibration | None
    specs: dict[str, str]
    tables: list[str]
    layout: str | None
    truth: list[Data] | None
    window_ns: float | None
    delayed: bool
    same_run: bool

    @property
    def separate_runs(self) -> bool:
        return is_separate_runs(self.layout)


@dataclass
class ImportJob:
    """The opened files, and what they are of: by the options, or else by what is `stored` in them."""

    options: ImportOptions
    files: list[Opened]
    stored: Provenance | None
    detector: Detector
    source: Source | None
    calibration: Calibration | None
    level: Level | None
    # The folder for sorting what does not fit in memory.
    scratch: Path | None
    tally: Tally
    # Closed when the import ends.
    stack: ExitStack = field(default_factory=ExitStack)


@dataclass
class Converted:
    """The files' rows as chunks of one of psloc's tables."""

    level: Level
    chunks: Iterator[pa.RecordBatch]
    # Whether the files had event numbers, so that no events were built by time.
    is_numbered: bool = False
    unmeasured: tuple[str, ...] = ()
    # Whether the clocks of several runs were laid end to end.
    clocks_moved: bool = False
    # Whether a digitiser's run is the one that its calibration was made from.
    is_calibration_run: bool = False
