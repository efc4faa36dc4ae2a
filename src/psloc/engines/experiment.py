"""Everything that an engine needs to know, checked."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from psloc.core.errors import InputError
from psloc.core.options import Decay, choose
from psloc.data.calibration_file import FILE_NAME, read_calibration
from psloc.data.dataset import Dataset, is_parquet
from psloc.setup.detector import Detector
from psloc.setup.load_detector import PRESETS, DetectorLike, load_detector
from psloc.setup.source import Source, SourceLike, load_source

if TYPE_CHECKING:
    from psloc.engines.solids import Solids

# Beyond this, 1 + C·P·n̂ would need a negative rate for a pure spin state.
MAX_CPT = 0.75


def detector_in(given: DetectorLike | None) -> Detector:
    """As `load_detector`, or the detector that one of psloc's tables or calibrations states."""
    if isinstance(given, str | os.PathLike) and str(given).lower() not in PRESETS and os.path.exists(given):  # noqa: PTH110
        path = Path(given)
        if path.suffix.lower() == ".json" or (path / FILE_NAME).is_file():
            fields, path = read_calibration(path)
            return Detector.parse(fields.get("detector"), f"{path} is damaged, or is not a calibration: detector")
        if path.is_dir() or (path.is_file() and is_parquet(path)):
            return Dataset(path).provenance.detector
    return load_detector(given)


class Experiment(NamedTuple):
    """With `solids`, they say where decays happen, and `source` only which nuclide decays.

    With `at_rest`, which only the fast engine knows, each positron annihilates where it is born.
    """

    detector: Detector
    source: Source
    decay: Decay = "physical"
    cpt: float = 0.0
    solids: "Solids | None" = None
    at_rest: bool = False

    @classmethod
    def of(
        cls,
        detector: DetectorLike | None,
        source: SourceLike,
        position: Collection[float] | None = None,
        decay: str = "physical",
        cpt: float = 0.0,
    ) -> "Experiment":
        described, mode = detector_in(detector), choose("decay mode", decay, Decay)
        if not abs(cpt) <= MAX_CPT:
            raise InputError(f"the CPT coefficient must lie within ±{MAX_CPT}, not {cpt}")
        if cpt and mode == "2gamma":
            raise InputError("a CPT violation needs three-photon decays, and the decay mode 2gamma has none")
        placed, solids = load_source(source, position, described.geometry.half_size_mm), None
        if placed.kind == "phantom":
            from psloc.engines.solids import Solids

            solids = Solids.of(placed, described)
            solids.require_activity()
        return cls(described, placed, mode, float(cpt), solids)

    @property
    def activity_bq(self) -> float | None:
        """A phantom's own. A point source has none."""
        return self.solids.activity_bq if self.solids else None

    @property
    def has_times(self) -> bool:
        """The paper's mode has no positronium, and so no times."""
        return self.decay != "2gamma"
