"""Everything that an engine needs to know, checked."""

from collections.abc import Sequence
from typing import NamedTuple

from psloc.detector.description import Detector
from psloc.detector.load import DetectorLike, load_detector
from psloc.errors import InputError
from psloc.options import Decay, choose
from psloc.sources.point import PointSource, place_source

# Beyond this, 1 + C·P·n̂ would need a negative rate for a pure spin state.
MAX_CPT = 0.75


class Experiment(NamedTuple):
    detector: Detector
    source: PointSource
    decay: Decay = "physical"
    cpt: float = 0.0

    @classmethod
    def of(
        cls,
        detector: DetectorLike,
        source: str | PointSource,
        position: Sequence[float] | None = None,
        decay: str = "physical",
        cpt: float = 0.0,
    ) -> "Experiment":
        described, mode = load_detector(detector), choose("decay mode", decay, Decay)
        if not abs(cpt) <= MAX_CPT:
            raise InputError(f"the CPT coefficient must lie within ±{MAX_CPT}, not {cpt}")
        if cpt and mode == "2gamma":
            raise InputError("a CPT violation needs three-photon decays, and the decay mode 2gamma has none")
        return cls(described, place_source(source, position, described.crystals.half_size_mm), mode, float(cpt))

    @property
    def has_times(self) -> bool:
        """The paper's mode has no positronium, and so no times."""
        return self.decay != "2gamma"
