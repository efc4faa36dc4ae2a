"""A scan's lines, class by class in scratch files, so that their number is not limited by memory."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from psloc.analyses.pet.resolution import CLASSES
from psloc.data.output import writing
from psloc.setup.detector import Detector


def unit_mm(detector: Detector) -> float:
    """Ends are kept as 16-bit multiples of this."""
    return max(detector.geometry.half_size_mm) / 16_000


def packed(ends_mm: np.ndarray, number: np.ndarray, detector: Detector) -> list[np.ndarray]:
    """The lines of each class."""
    whole = np.rint(ends_mm / unit_mm(detector)).clip(-32_000, 32_000).astype(np.int16)
    return [whole[number == one] for one in range(CLASSES)]


class LineStore:
    """The files have no names, so they never outlive us. A line takes 12 bytes."""

    def __init__(self, scratch: Path | None) -> None:
        self.place = scratch or Path(tempfile.gettempdir())
        with writing(self.place):
            self.files: list[IO[bytes]] = [tempfile.TemporaryFile(dir=scratch, buffering=0) for _ in range(CLASSES)]  # noqa: SIM115

    def add(self, by_class: Sequence[np.ndarray]) -> None:
        with writing(self.place):
            for file, lines in zip(self.files, by_class, strict=True):
                lines.tofile(file)

    def finish(self) -> list[np.ndarray]:
        mapped = [np.memmap(file, np.int16, "r+") if file.tell() else np.empty(0, np.int16) for file in self.files]
        self.close()
        return [np.asarray(lines).reshape(-1, 6) for lines in mapped]

    def close(self) -> None:
        for file in self.files:
            file.close()
