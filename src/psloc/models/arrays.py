"""Named arrays and psloc's metadata in one safetensors file, and how damage to them shows."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from psloc.core.errors import InputError
from psloc.data.output import PathLike, whole_file
from psloc.data.provenance import METADATA_KEY, read_versioned

MODEL_FORMAT_VERSION = 1
MAX_MODEL_BYTES = 1 << 30
CHECKSUM_KEY = "psloc.sha256"
# Trained weights are never exactly zero for this many in a row. A lost disk sector zeroes at least 128.
LONGEST_ZEROS = 32
# Sound weights stay below about 10. Far larger ones overflow in the network.
LARGEST_WEIGHT = 1e6

Arrays = dict[str, np.ndarray]


def _checksum(arrays: Arrays, metadata: str) -> str:
    digest = hashlib.sha256(metadata.encode())
    for name, values in sorted(arrays.items()):
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(values.tobytes())
    return digest.hexdigest()


def layout_of(arrays: Arrays) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """Each array's shape and type."""
    return {name: (values.shape, values.dtype) for name, values in arrays.items()}


def write_arrays(path: PathLike, arrays: Arrays, metadata: str, force: bool) -> None:
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    content = safetensors.numpy.save(arrays, {METADATA_KEY: metadata, CHECKSUM_KEY: _checksum(arrays, metadata)})
    with whole_file(path, force) as partial:
        partial.write_bytes(content)


def read_arrays(path: PathLike) -> tuple[Arrays, dict[str, Any]]:
    """A file's arrays and its metadata. The checksum is optional in this format."""
    if not Path(path).is_file():
        raise InputError(f"there is no model file {path}")
    if Path(path).stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path} is over {MAX_MODEL_BYTES:,} bytes, so it is not a psloc model")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays, stored = {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
        text = stored[METADATA_KEY]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is truncated, damaged or not a psloc model") from None
    fields = read_versioned(text, str(path), MODEL_FORMAT_VERSION)
    if CHECKSUM_KEY in stored and stored[CHECKSUM_KEY] != _checksum(arrays, text):
        raise InputError(f"{path} is damaged, as it does not match its checksum: copy it again, or train it again")
    return arrays, fields


def _has_zero_run(values: np.ndarray) -> bool:
    nonzero = np.flatnonzero(np.concatenate([[True], values.ravel() != 0, [True]]))
    return bool(np.diff(nonzero).max() > LONGEST_ZEROS)


def damaged_values(arrays: Arrays, positive: tuple[str, ...]) -> Iterator[str]:
    """What shows in the values themselves, where there is no checksum."""
    for name, values in arrays.items():
        if values.dtype.kind not in "fi" or not np.isfinite(values).all():
            yield f"some of its weights are not numbers, in {name}"
        elif name in positive and not (values > 0).all():
            yield f"{name} should be above zero"
        elif name.startswith("network.") and _has_zero_run(values):
            yield f"{name} has a stretch of zeros"
        elif name.endswith((".weight", ".bias")) and (abs(values.astype(float)) > LARGEST_WEIGHT).any():
            yield f"{name} has weights that are far too large"
