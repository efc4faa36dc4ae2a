"""A detector from a preset's name, a TOML file or a mapping."""

import json
import os
import reprlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from psloc.core.description import read_toml
from psloc.core.errors import InputError
from psloc.physics.materials import require_no_acronym
from psloc.setup.detector import Detector

DetectorLike = Detector | Mapping[str, Any] | str | PathLike[str]

PRESETS = dict(sorted((path.stem, path) for path in (Path(__file__).parent / "detectors").glob("*.toml")))


def _tables_in(text: str) -> dict[str, Any]:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the detector begins like JSON, but is not valid: {error}") from None


def _as_typed(tables: Mapping[str, Any], where: str) -> Detector:
    """With the checks that a detector in a stored file is spared."""
    detector = Detector.parse(tables, where)
    for part in (*detector.parts, *detector.solids):
        require_no_acronym(part.material)
    return detector


def load_detector(detector: DetectorLike | None = "kapae") -> Detector:
    """The detector that a preset's name, a TOML file, or the same tables as a mapping or as JSON text describe."""
    if isinstance(detector, Detector):
        return detector
    if detector is None:
        detector = "kapae"
    if isinstance(detector, str) and detector.startswith("{") and detector.endswith("}"):
        detector = _tables_in(detector)
    if isinstance(detector, Mapping):
        return _as_typed({"name": "custom", **detector}, "the detector")
    if not isinstance(detector, str | PathLike):
        raise InputError(f"a detector is a preset's name, a TOML file or a mapping, and not {reprlib.repr(detector)}")
    path = PRESETS.get(str(detector).lower(), Path(detector))
    if not os.path.isfile(path):  # noqa: PTH113, since Path raises an error for a name that is too long
        raise InputError(f"the detector {str(detector)!r} is neither a file nor a preset ({', '.join(PRESETS)})")
    return _as_typed(read_toml(path, "detector"), str(path))
