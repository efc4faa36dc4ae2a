"""NIfTI volumes, whose world coordinates are the detector's x, y and z."""

import gzip
import json
import logging
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import nibabel
import numpy as np

from psloc.core.errors import InputError
from psloc.data.output import PathLike

MAX_VOXELS = 1 << 26
# Negative values are rounding if they are this small a share of the positive ones, by the largest and by the sum.
NEGLIGIBLE = 1e-3
# Air is −1000 Hounsfield units, so a value further below zero than this suggests a CT.
HOUNSFIELD_AIR = 500
# At 511 keV inflated lung has 0.025 /cm, and bone, if wrongly in 1/mm, 0.017. Steel has 0.66, and a density is near 1.
LIGHTEST_BODY_PER_CM, DENSEST_BODY_PER_CM = 0.02, 0.8
_MM = {"unknown": 1.0, "mm": 1.0, "meter": 1e3, "micron": 1e-3}
_DAMAGE = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError, zlib.error)


class Volume(NamedTuple):
    """`affine` takes a voxel's indices to its centre in mm."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000


def _is_background(missing: np.ndarray, values: np.ndarray) -> bool:
    """Whether all the missing voxels lie outside the body, and are no slice lost from its middle."""
    from scipy import ndimage

    body = values > 0
    if not body.any() or (missing & ndimage.binary_fill_holes(body)).any():
        return False
    for others in ((1, 2), (0, 2), (0, 1)):
        kept = np.flatnonzero(~missing.all(axis=others))
        filled = np.take(body.any(axis=others), kept)
        if ((np.diff(kept) > 1) & filled[:-1] & filled[1:]).any():
            return False
    return True


def _cleaned(values: np.ndarray, path: PathLike, what: str) -> np.ndarray:
    """With zero for a background of NaN, and for the negative values that rounding leaves."""
    if np.isinf(values).any():
        raise InputError(f"{path} has voxels that are infinite")
    missing, negative = np.isnan(values), values < 0
    if not missing.any() and not negative.any():
        return values
    cleaned = np.where(missing | negative, np.float32(0), values)
    below = -values[negative]
    is_deep = below.max(initial=0) > NEGLIGIBLE * cleaned.max()
    if is_deep or below.sum(dtype=float) > NEGLIGIBLE * cleaned.sum(dtype=float):
        if what != "activity" and below.max() > HOUNSFIELD_AIR:
            advice = "If it is a CT in Hounsfield units, convert it to μ at 511 keV in 1/cm"
        else:
            advice = "If such values are noise, set them to zero"
        raise InputError(f"{path} has a negative {what}, {-below.max():g}, which is too large for rounding. {advice}")
    if missing.any() and not _is_background(missing, cleaned):
        raise InputError(
            f"{path} has voxels that are NaN inside the body, so its {what} there is unknown: fill them in"
        )
    for count, kind in ((missing.sum(), "are NaN outside the body"), (negative.sum(), "are barely negative")):
        if count:
            logging.getLogger("psloc").warning("%s: %s voxel(s) %s, and count as zero.", path, f"{count:,}", kind)
    return cleaned


def _require_body(mu: np.ndarray, path: PathLike) -> None:
    """By the median of the matter's mass, which neither the air around it nor a small implant moves."""
    matter = np.sort(mu[mu > 0])
    if not len(matter):
        raise InputError(f"{path} is empty: all its voxels are 0")
    mass = np.cumsum(matter, dtype=float)
    typical = matter[np.searchsorted(mass, mass[-1] / 2)]
    if typical < LIGHTEST_BODY_PER_CM:
        cause = "no body is that light. If it is in 1/mm, multiply it by 10"
    elif typical > DENSEST_BODY_PER_CM:
        cause = "no body is that dense. Is it a mask, a density in g/cm³, or in 1/m?"
    else:
        return
    raise InputError(
        f"{path} should be μ at 511 keV in 1/cm, where water is 0.096, but is typically {typical:.3g}: {cause}"
    )


def read_volume(path: PathLike, what: Literal["activity", "attenuation", "value"]) -> Volume:
    """A 3D map of `what`, which can't be negative. An attenuation is μ at 511 keV in 1/cm."""
    # nibabel would print what it finds wrong, beside our own message.
    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL + 1)
    try:
        image: Any = nibabel.load(path)
        if not isinstance(image, nibabel.Nifti1Pair):
            raise InputError(
                f"{path} is in another format than NIfTI, such as Analyze, so its place in the detector is unknown: "
                "convert it to NIfTI, with an sform or a qform"
            )
        shape, header = image.shape, image.header
        if header.get_data_dtype().kind not in "fiu":
            raise InputError(f"{path} holds colours or complex numbers: give one real number for each voxel")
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
    values = _cleaned(values, path, what)
    if what == "attenuation":
        _require_body(values, path)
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
