"""A detector from a preset's name, a TOML file or a mapping."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from psloc.description import read_toml
from psloc.detector.description import Detector
from psloc.errors import InputError

DetectorLike = Detector | Mapping[str, Any] | str | PathLike[str]

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"), key=lambda p: p.stem)}


def load_detector(detector: DetectorLike = "kapae") -> Detector:
    """The detector that a preset's name, a TOML file or a mapping of the same tables describes."""
    if isinstance(detector, Detector):
        return detector
    if isinstance(detector, Mapping):
        return Detector.parse({"name": "custom", **detector}, "the detector")
    path = PRESETS.get(str(detector).lower(), Path(detector))
    if not path.is_file():
        raise InputError(f"the detector {str(detector)!r} is neither a file nor a preset ({', '.join(PRESETS)})")
    return Detector.parse(read_toml(path, "detector"), str(path))
