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
        placed, solids = load_source(source, position, described.source_limits_mm), None
        if placed.kind == "phantom":
            from psloc.engines.solids import Solids

            solids = Solids.of(placed, described)
            solids.require_activity()
        elif placed.kind == "intrinsic":
            from psloc.engines.intrinsic import intrinsic_solids

            solids = intrinsic_solids(described)
        return cls(described, placed, mode, float(cpt), solids)

    @property
    def activity_bq(self) -> float | None:
        """A phantom's own, or the crystals'. A point source has none."""
        return self.solids.activity_bq if self.solids else None

    @property
    def has_positronium(self) -> bool:
        return self.decay != "2gamma"

    @property
    def has_times(self) -> bool:
        """Only the paper's mode in the paper's kind of detector has none."""
        return self.has_positronium or not self.detector.crystals

    @property
    def has_xy(self) -> bool:
        """Whether its deposits have each hit's x and y. Arrays always do, so that any readout can be tried on them."""
        return not self.detector.crystals or self.detector.measures_xy
