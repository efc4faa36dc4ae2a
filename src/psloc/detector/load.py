"""A detector from a preset's name, a TOML file or a mapping."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from psloc.detector.description import Detector
from psloc.errors import InputError

DetectorLike = Detector | Mapping[str, Any] | str | PathLike[str]

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"), key=lambda p: p.stem)}
MAX_BYTES = 1_000_000


def load_detector(detector: DetectorLike = "kapae") -> Detector:
    """The detector that a preset's name, a TOML file or a mapping of the same tables describes."""
    if isinstance(detector, Detector):
        return detector
    if isinstance(detector, Mapping):
        return Detector.parse({"name": "custom", **detector}, "the detector")
    path = PRESETS.get(str(detector).lower(), Path(detector))
    if not path.is_file():
        raise InputError(f"the detector {str(detector)!r} is neither a file nor a preset ({', '.join(PRESETS)})")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, so it is not a detector file")
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML must be: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if not tables:
        raise InputError(f"{path} has no keys: for the default detector, name the preset kapae")
    unnamed = all(key.lower() != "name" for key in tables)
    return Detector.parse(tables | ({"name": path.stem} if unnamed else {}), str(path))
