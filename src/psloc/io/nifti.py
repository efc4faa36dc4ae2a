"""NIfTI volumes, whose world coordinates are the detector's x, y and z."""

import gzip
import json
import logging
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np

from psloc.errors import InputError
from psloc.io.output import PathLike

MAX_VOXELS = 1 << 26
_MM = {"unknown": 1.0, "mm": 1.0, "meter": 1e3, "micron": 1e-3}
_DAMAGE = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError, zlib.error)


class Volume(NamedTuple):
    """`affine` takes a voxel's indices to its centre in mm."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000


def read_volume(path: PathLike, what: str) -> Volume:
    """A 3D map of `what`, which can't be negative."""
    # nibabel would print what it finds wrong, beside our own message.
    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL + 1)
    try:
        image: Any = nibabel.load(path)
        shape, header = image.shape, image.header
        if len(shape) < 3 or math.prod(shape[3:]) != 1 or not 0 < math.prod(shape) <= MAX_VOXELS or min(shape) < 1:
            raise InputError(f"{path} has the shape {shape}: give one 3D volume of at most {MAX_VOXELS:,} voxels")
        affine = np.diag([*[_MM[header.get_xyzt_units()[0]]] * 3, 1]) @ image.affine
        values = image.get_fdata(dtype=np.float32).reshape(shape[:3])
    except InputError:
        raise
    except (*_DAMAGE, OSError, EOFError, ValueError, TypeError, KeyError, OverflowError) as error:
        raise InputError(f"{path} is missing, truncated or not a NIfTI file ({str(error)[:200]})") from None
    stated = header["sform_code"] or header["qform_code"]
    if not stated or not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-12:
        raise InputError(
            f"{path} has no usable affine, so its place in the detector is unknown: save it with an sform or a qform "
            "that takes its voxels to the detector's x, y and z"
        )
    if not np.isfinite(values).all():
        raise InputError(f"{path} has voxels that are NaN or infinite")
    if values.min() < 0:
        raise InputError(f"{path} has a negative {what}, {values.min():g}")
    return Volume(values, affine)


def volume_bytes(volume: Volume, name: PathLike, units: str, about: Mapping[str, Any]) -> bytes:
    """The content of the file `name`. `about` goes into a comment extension, as JSON."""
    image = nibabel.Nifti1Image(volume.values.astype(np.float32), volume.affine)
    image.set_sform(volume.affine, "scanner")
    image.set_qform(volume.affine, "scanner")
    image.header.set_xyzt_units("mm", "sec")
    image.header["descrip"] = f"psloc, {units}"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", json.dumps(about).encode()))
    return gzip.compress(image.to_bytes(), 1, mtime=0) if Path(name).suffix.lower() == ".gz" else image.to_bytes()
