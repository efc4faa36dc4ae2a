"""A calibration file as JSON. It states a detector, which any command may take from it."""

from pathlib import Path
from typing import Any

from psloc.core.errors import InputError
from psloc.data.dataset import first_bytes
from psloc.data.provenance import read_versioned

FILE_NAME, FORMAT_VERSION = "calibration.json", 1
_MAX_BYTES = 50_000_000


def read_calibration(given: Path) -> tuple[dict[str, Any], Path]:
    """The fields of the file, or of the one in that folder, and its path."""
    path = given / FILE_NAME if given.is_dir() else given
    if not path.exists() and (given / "report.html").exists():
        raise InputError(f"{given} has no {FILE_NAME}: if calibrate failed, its report.html says why")
    return read_versioned(first_bytes(path, _MAX_BYTES, "calibration"), str(path), FORMAT_VERSION), path
