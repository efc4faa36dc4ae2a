"""The shapes that a region can have. Each is a unit shape, between −1 and 1 along each axis, stretched and moved."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from psloc.core.description import AnyCase, Description, Number, added, some_keys_of
from psloc.physics.annihilation import Annihilation
from psloc.physics.materials import BODY_MATERIALS, Material, matter_name, parse_formula

# The unit shapes. `points.in_unit_shape` says which points each holds.
POINT, BALL, CYLINDER, BOX, VOXELS = range(5)
# Their volumes, with lengths in mm.
UNIT_ML = {POINT: 0.0, BALL: 4e-3 / 3 * math.pi, CYLINDER: 2e-3 * math.pi, BOX: 8e-3}


def geant4_solid(unit: int, x: float, y: float, z: float) -> tuple[str, tuple[float, ...]]:
    """The class and the arguments of a unit shape that is stretched to these half sizes."""
    if unit == BALL:
        return ("G4Orb", (x,)) if x == y == z else ("G4Ellipsoid", (x, y, z))
    return ("G4Tubs", (0, x, z, 0, 2 * math.pi)) if unit == CYLINDER else ("G4Box", (x, y, z))


_MATTER_KEYS = ("centre_mm", "material", "density_g_cm3", "positronium", "activity_bq")
_FILLED_KEYS = (*_MATTER_KEYS, "activity_bq_per_ml")


class Shape(NamedTuple):
    """`size_keys` give the sides of its box along x, y and z: three keys, or one that has three numbers."""

    unit: int
    size_keys: tuple[str, ...]
    other_needed_keys: tuple[str, ...] = ()
    optional_keys: tuple[str, ...] = _FILLED_KEYS


ShapeName = Literal["point", "sphere", "cylinder", "ellipsoid", "box", "voxels"]
SHAPES: dict[ShapeName, Shape] = {
    "point": Shape(POINT, (), ("activity_bq",), ("centre_mm",)),
    "sphere": Shape(BALL, ("diameter_mm", "diameter_mm", "diameter_mm")),
    "cylinder": Shape(CYLINDER, ("diameter_mm", "diameter_mm", "length_mm"), (), (*_FILLED_KEYS, "inner_diameter_mm")),
    "ellipsoid": Shape(BALL, ("diameters_mm",)),
    "box": Shape(BOX, ("size_mm",)),
    "voxels": Shape(VOXELS, (), ("file",), (*_MATTER_KEYS, "attenuation_file", "digest")),
}
_T = TypeVar("_T")
Size = Annotated[Number, Field(ge=0.001, le=5000)]
FARTHEST_MM = 10_000
Place = Annotated[Number, Field(ge=-FARTHEST_MM, le=FARTHEST_MM)]


def _three_numbers(given: Any) -> Any:
    if isinstance(given, str | int | float) or (isinstance(given, list | tuple) and len(given) != 3):
        raise ValueError(f"should be three numbers, [x, y, z], not {given!r:.60}")
    return given


Three = Annotated[tuple[_T, _T, _T], BeforeValidator(_three_numbers)]
if TYPE_CHECKING:
    OwnAnnihilation = Description
else:
    OwnAnnihilation = some_keys_of(Annihilation, __name__)


class Region(Description):
    """One shape. A cylinder lies along z. `digest` tells whether a voxel map's files are still the same."""

    shape: Annotated[ShapeName, AnyCase]
    centre_mm: Three[Place] = (0, 0, 0)
    diameter_mm: Size | None = None
    length_mm: Size | None = None
    diameters_mm: Three[Size] | None = None
    size_mm: Three[Size] | None = None
    file: str | None = None
    attenuation_file: str | None = None
    digest: str | None = None
    material: str = Field("water", max_length=200)
    density_g_cm3: Number | None = Field(None, ge=1e-9, le=25)
    activity_bq_per_ml: Number | None = Field(None, le=1e15)
    activity_bq: Number | None = Field(None, le=1e15)
    inner_diameter_mm: Number = added(0, ge=0)
    positronium: OwnAnnihilation | None = added(None)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _, sizes, others, optional = SHAPES[self.shape]
        needed = (*dict.fromkeys(sizes), *others)
        given = self.model_dump(exclude_defaults=True, exclude={"shape"})
        if min(self.activity_bq or 0, self.activity_bq_per_ml or 0) < 0:
            raise ValueError("an activity can't be negative")
        if missing := [key for key in needed if key not in given]:
            raise ValueError(f"the shape {self.shape} needs {' and '.join(missing)}")
        if strange := [key for key in given if key not in needed + optional]:
            raise ValueError(f"the shape {self.shape} has no {strange[0]}: its keys are {', '.join(needed + optional)}")
        if {"activity_bq", "activity_bq_per_ml"} <= set(given):
            raise ValueError("give activity_bq or activity_bq_per_ml, not both")
        if self.inner_diameter_mm >= (self.diameter_mm or math.inf):
            raise ValueError(f"inner_diameter_mm must be below diameter_mm, which is {self.diameter_mm:g}")
        if matter_name(self.material) is None:
            if self.density_g_cm3 is None:
                raise ValueError(
                    f"unknown material {self.material!r}: choose from {', '.join(BODY_MATERIALS)}, "
                    "or give a formula together with density_g_cm3"
                )
            parse_formula(self.material)
        return self

    @property
    def substance(self) -> Material:
        named = BODY_MATERIALS.get(matter_name(self.material) or "", Material(self.material, 0.0))
        return Material(named.formula, self.density_g_cm3 or named.density_g_cm3)

    @property
    def extent_mm(self) -> np.ndarray:
        """The sides of the box around it, which are 0 for a point and unknown for voxels."""
        return np.hstack([getattr(self, key) for key in SHAPES[self.shape].size_keys] or [0.0] * 3)


class PassiveSolid(Region):
    """A part of a detector that only stands in the way: a holder, foil, chamber, shield or bed."""

    shape: Annotated[Literal["sphere", "cylinder", "ellipsoid", "box"], AnyCase]
    material: str = Field(max_length=200)

    @model_validator(mode="after")
    def _passive(self) -> Self:
        if self.activity_bq is not None or self.activity_bq_per_ml is not None:
            raise ValueError("a solid has no activity: that is for a phantom's regions")
        return self

    def hardware(self) -> Self:
        matter = {
            "material": matter_name(self.material) or self.material,
            "density_g_cm3": self.substance.density_g_cm3,
        }
        return self.model_copy(update=matter | {"positronium": None})
