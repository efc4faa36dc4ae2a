"""Point sources and phantoms, and how they are read from a name, a file or a mapping."""

import hashlib
import reprlib
from collections.abc import Collection, Mapping, Sequence, Set
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field

from psloc.core.description import Description, Number, read_toml
from psloc.core.errors import InputError
from psloc.geometry.shapes import Region
from psloc.physics.materials import require_no_acronym
from psloc.physics.nuclides import nuclide_name

MAX_REGIONS = 256

NuclideName = Annotated[str, AfterValidator(nuclide_name)]


class PointSource(Description):
    """A nuclide at rest at one place."""

    kind: Literal["point"] = "point"
    nuclide: NuclideName
    position_mm: tuple[Number, Number, Number] = (0.0, 0.0, 0.0)

    def __str__(self) -> str:
        if not any(self.position_mm):
            return self.nuclide
        return f"{self.nuclide} at ({', '.join(f'{value:g}' for value in self.position_mm)}) mm"


class Phantom(Description):
    """Where regions overlap, the later one holds. Its name is only a label."""

    kind: Literal["phantom"] = "phantom"
    name: str = Field("custom", max_length=200)
    nuclide: NuclideName = "F18"
    regions: tuple[Region, ...] = Field(min_length=1, max_length=MAX_REGIONS)

    def __str__(self) -> str:
        return f"{self.nuclide} in the phantom {self.name}"


class Intrinsic(Description):
    """The crystals' own radioactivity."""

    kind: Literal["intrinsic"] = "intrinsic"
    nuclide: Literal["Lu176"] = "Lu176"

    def __str__(self) -> str:
        return "the crystals' own Lu176"


Source = Annotated[PointSource | Phantom | Intrinsic, Field(discriminator="kind")]
SourceLike = PointSource | Phantom | Intrinsic | Mapping[str, Any] | str | PathLike[str]

PHANTOMS = {path.stem: path for path in sorted((Path(__file__).parent / "phantoms").glob("*.toml"))}
# Analyze, DICOM, MetaImage, NRRD, MINC and FreeSurfer.
_OTHER_VOLUMES = (".hdr", ".img", ".img.gz", ".dcm", ".mha", ".mhd", ".nrrd", ".mnc", ".mgz", ".mgh")


def is_nifti(name: object) -> bool:
    return isinstance(name, str | PathLike) and str(name).lower().endswith((".nii", ".nii.gz"))


def _with_files_found(region: Region, folder: Path) -> Region:
    """A voxel map's files are named from the phantom's folder."""
    paths = {key: (folder / name).resolve() for key in ("file", "attenuation_file") if (name := getattr(region, key))}
    if not paths:
        return region
    digest = hashlib.sha256()
    for path in paths.values():
        if not path.is_file():
            raise InputError(f"the phantom's voxel map {path} does not exist")
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    if region.digest not in (None, digest.hexdigest()[:16]):
        raise InputError(f"the phantom's voxel map {paths['file']} has changed since the phantom was read")
    return region.model_copy(
        update={key: str(path) for key, path in paths.items()} | {"digest": digest.hexdigest()[:16]}
    )


def load_phantom(phantom: SourceLike) -> Phantom:
    """The phantom that a preset's name, a TOML file or a mapping describes. A NIfTI file is ¹⁸F in water, in Bq/ml."""
    fields: Any = phantom
    where, folder = "the phantom", Path()
    if isinstance(phantom, str | PathLike):
        path = PHANTOMS.get(str(phantom).lower(), Path(phantom))
        if not path.is_file():
            raise InputError(f"the phantom {str(phantom)!r} is neither a file nor a preset ({', '.join(PHANTOMS)})")
        if str(path).lower().endswith(_OTHER_VOLUMES):
            raise InputError(f"{path} is not a single NIfTI file: convert it to .nii or .nii.gz, with its affine")
        voxels = {"name": path.name, "regions": [{"shape": "voxels", "file": path.name}]}
        fields, where, folder = voxels if is_nifti(path) else read_toml(path, "phantom"), str(path), path.parent
    parsed = Phantom.parse(fields, where)
    for region in () if isinstance(phantom, Phantom) else parsed.regions:
        require_no_acronym(region.material)
    return parsed.model_copy(update={"regions": tuple(_with_files_found(one, folder) for one in parsed.regions)})


def is_phantom_file(path: Path) -> bool:
    """As against a detector's."""
    if path.suffix.lower() != ".toml" or not path.is_file():
        return str(path).lower() in PHANTOMS
    return "regions" in map(str.lower, read_toml(path, "detector or phantom"))


def is_intrinsic(source: SourceLike) -> bool:
    kind = source.get("kind") if isinstance(source, Mapping) else getattr(source, "kind", source)
    return isinstance(kind, str) and kind.strip().lower() == "intrinsic"


def is_phantom(source: SourceLike) -> bool:
    if is_intrinsic(source):
        return False
    if isinstance(source, Mapping):
        return source.get("kind") != "point"
    return not isinstance(source, PointSource) and (
        not isinstance(source, str) or source.lower() in PHANTOMS or "." in source or Path(source).is_file()
    )


def _three(position: Any) -> tuple[Any, ...]:
    if isinstance(position, str | bytes | Mapping | Set) or not np.iterable(position) or len(tuple(position)) != 3:
        raise InputError(f"a position is three numbers, x, y and z in mm, and not {reprlib.repr(position)}")
    return tuple(position)


def load_source(source: SourceLike, position: Collection[float] | None, half_size_mm: Sequence[float]) -> Source:
    """A phantom, the crystals' own activity, or the point source that a nuclide's name and a position describe."""
    if not isinstance(source, PointSource | Phantom | Intrinsic | Mapping | str | PathLike):
        raise InputError(f"a source is a nuclide's name, such as F18, or a phantom, and not {reprlib.repr(source)}")
    if is_intrinsic(source):
        if position is not None:
            raise InputError("a position is for a point source, and the source intrinsic fills the crystals")
        return Intrinsic()
    if is_phantom(source):
        if position is not None:
            raise InputError("a position is for a point source: move a phantom's regions with their centre_mm")
        return load_phantom(source)
    try:
        fields = {"nuclide": nuclide_name(source)} if isinstance(source, str) else dict(source)  # type: ignore[arg-type]
    except InputError as error:
        raise InputError(f"{error}, or give intrinsic or a phantom ({', '.join(PHANTOMS)} or a TOML file)") from None
    point = PointSource.parse(fields | ({} if position is None else {"position_mm": _three(position)}), "the source")
    if any(abs(place) >= half for place, half in zip(point.position_mm, half_size_mm, strict=True)):
        limits = ", ".join(f"±{half:g}" for half in half_size_mm)
        raise InputError(f"the source {point} is outside the detector, which spans ({limits}) mm")
    return point


def require_point(source: Source, job: str) -> PointSource:
    if source.kind != "point":
        raise InputError(
            f"{job} needs a point source, such as F18, and not {source}. A phantom's events are for psloc image"
        )
    return source
