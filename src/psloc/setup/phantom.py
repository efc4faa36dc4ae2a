"""The phantom file's keys: regions, each with an activity and a material."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from psloc.core.description import AnyCase, Description, Number
from psloc.physics.materials import BODY_MATERIALS, Material, parse_formula
from psloc.setup.point_source import NuclideName

MAX_REGIONS = 256

Shape = Literal["point", "sphere", "cylinder", "ellipsoid", "box", "voxels"]
Size = Annotated[Number, Field(ge=0.01, le=5000)]
# The keys that each shape needs, and those that it may also have.
_FILLED = ("centre_mm", "material", "density_g_cm3", "activity_bq_per_ml", "activity_bq")
_KEYS = {
    "point": (("activity_bq",), ("centre_mm",)),
    "sphere": (("diameter_mm",), _FILLED),
    "cylinder": (("diameter_mm", "length_mm"), _FILLED),
    "ellipsoid": (("diameters_mm",), _FILLED),
    "box": (("size_mm",), _FILLED),
    "voxels": (("file",), ("centre_mm", "material", "density_g_cm3", "attenuation_file", "activity_bq", "digest")),
}


class Region(Description):
    """One shape. A cylinder lies along z. `digest` tells whether a voxel map's files are still the same."""

    shape: Annotated[Shape, AnyCase]
    centre_mm: tuple[Number, Number, Number] = (0, 0, 0)
    diameter_mm: Size | None = None
    length_mm: Size | None = None
    diameters_mm: tuple[Size, Size, Size] | None = None
    size_mm: tuple[Size, Size, Size] | None = None
    file: str | None = None
    attenuation_file: str | None = None
    digest: str | None = None
    material: str = Field("water", max_length=200)
    density_g_cm3: Number | None = Field(None, ge=0.01, le=25)
    activity_bq_per_ml: Number | None = Field(None, le=1e15)
    activity_bq: Number | None = Field(None, le=1e15)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        needed, optional = _KEYS[self.shape]
        given = self.model_dump(exclude_defaults=True, exclude={"shape"})
        if min(self.activity_bq or 0, self.activity_bq_per_ml or 0) < 0:
            raise ValueError("an activity can't be negative")
        if missing := [key for key in needed if key not in given]:
            raise ValueError(f"the shape {self.shape} needs {' and '.join(missing)}")
        if strange := [key for key in given if key not in needed + optional]:
            raise ValueError(f"the shape {self.shape} has no {strange[0]}: its keys are {', '.join(needed + optional)}")
        if {"activity_bq", "activity_bq_per_ml"} <= set(given):
            raise ValueError("give activity_bq or activity_bq_per_ml, not both")
        if self.material.strip().lower() not in BODY_MATERIALS:
            if self.density_g_cm3 is None:
                raise ValueError(
                    f"unknown material {self.material!r}: choose from {', '.join(BODY_MATERIALS)}, "
                    "or give a formula together with density_g_cm3"
                )
            parse_formula(self.material)
        return self

    @property
    def substance(self) -> Material:
        named = BODY_MATERIALS.get(self.material.strip().lower(), Material(self.material, 0.0))
        return Material(named.formula, self.density_g_cm3 or named.density_g_cm3)

    @property
    def extent_mm(self) -> tuple[float, float, float]:
        """The sides of the box around it, which are 0 for a point and unknown for voxels."""
        across = self.diameter_mm or 0.0
        return self.diameters_mm or self.size_mm or (across, across, self.length_mm or across)


class Phantom(Description):
    """Where regions overlap, the later one holds. Its name is only a label."""

    kind: Literal["phantom"] = "phantom"
    name: str = Field("custom", max_length=200)
    nuclide: NuclideName = "F18"
    regions: tuple[Region, ...] = Field(min_length=1, max_length=MAX_REGIONS)

    def __str__(self) -> str:
        return f"{self.nuclide} in the phantom {self.name}"
