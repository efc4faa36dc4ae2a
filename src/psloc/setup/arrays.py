"""The two ways to describe crystals: `[[arrays]]` for any detector, and `[crystals]` for a square array of bars."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from psloc.core.description import AnyCase, Count, Description, NonNegative, Number, some_keys_of
from psloc.geometry.lattice import Lattice, Triple
from psloc.geometry.shapes import Place, Three
from psloc.physics.materials import BODY_MATERIALS, POLYESTER, SCINTILLATORS, Material, matter_name, parse_formula
from psloc.setup.readout import Readout

MAX_RING = 1024

Length = Annotated[Number, Field(ge=0.05, le=5000)]
Several = Annotated[Count, Field(ge=1, le=10_000)]
if TYPE_CHECKING:
    OwnReadout = Description
else:
    OwnReadout = some_keys_of(Readout, __name__)


class Scintillating(Description):
    """What crystals are made of."""

    material: str = Field(max_length=200)
    density_g_cm3: Number | None = Field(None, ge=0.1, le=25)
    light_yield_per_mev: Number | None = Field(None, gt=0)

    @field_validator("material")
    @classmethod
    def _usual_spelling(cls, text: str) -> str:
        return next((name for name in SCINTILLATORS if name.lower() == text.strip().lower()), text.strip())

    @model_validator(mode="after")
    def _known_material(self) -> Self:
        if self.material not in SCINTILLATORS:
            if self.density_g_cm3 is None:
                raise ValueError(
                    f"unknown material {self.material!r}: choose from {', '.join(SCINTILLATORS)}, "
                    "or give a formula together with density_g_cm3"
                )
            parse_formula(self.material)
        return self

    @property
    def substance(self) -> Material:
        named = SCINTILLATORS.get(self.material)
        if named is None:
            return Material(self.material, self.density_g_cm3 or 0.0)
        return Material(named.material.formula, self.density_g_cm3 or named.material.density_g_cm3)

    def _hardware_keys(self) -> dict[str, Any]:
        return self.model_dump() | {"light_yield_per_mev": 1.0, "density_g_cm3": self.substance.density_g_cm3}


class Crystals(Scintillating):
    """A square array of wrapped bars, and the caps that close its bore."""

    material: str = Field("BGO", max_length=200)
    count: Count = Field(14, ge=1, le=128)
    width_mm: Number = Field(7.5, ge=0.1, le=500)
    length_mm: Number = Field(150, ge=0.1, le=2000)
    wrap_mm: Number = Field(0.075, ge=0, le=20)
    bore: Count = Field(2, ge=0)
    cap_length_mm: NonNegative = 50

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.bore >= self.count or (self.count - self.bore) % 2:
            raise ValueError(f"count − bore must be even and above 0, but count is {self.count} and bore {self.bore}")
        if self.bore and 2 * self.cap_length_mm >= self.length_mm:
            raise ValueError(
                f"two caps of {self.cap_length_mm:g} mm (cap_length_mm) leave no cavity "
                f"between bars of {self.length_mm:g} mm (length_mm)"
            )
        return self

    def label(self, number: int) -> str:
        return "the crystals"

    def lattice(self, label: str) -> Lattice:
        width, pitch, length = float(self.width_mm), self.width_mm + 2.0 * self.wrap_mm, float(self.length_mm)
        half_bore, side = self.bore * pitch / 2, self.count * pitch
        return Lattice(
            label=label,
            material=self.substance,
            filler=POLYESTER if self.wrap_mm else self.substance,
            crystal_mm=(width, width, length),
            count=(self.count, self.count, 1),
            pitch_mm=(pitch, pitch, length),
            blocks=(1, 1, 1),
            block_pitch_mm=(side, side, length),
            hollow_mm=(half_bore, half_bore, length / 2 - self.cap_length_mm if self.bore else 0.0),
        )

    def hardware(self) -> "Crystals":
        return Crystals(**self._hardware_keys())

    def in_words(self) -> str:
        sizes = f"{self.width_mm:g} × {self.length_mm:g} mm"
        return f"{self.count} × {self.count} {self.material} of {sizes}, bore {self.bore}"


class Array(Scintillating):
    """A flat module of identical crystals, and its copies round z. Sizes are along the module's own axes."""

    crystal_mm: Three[Length]
    count: Three[Several] = (1, 1, 1)
    pitch_mm: Three[Length] | None = None
    blocks: Three[Several] = (1, 1, 1)
    block_pitch_mm: Three[Length] | None = None
    filler: str | None = Field(None, max_length=200)
    centre_mm: Three[Place] = (0, 0, 0)
    ring: Count = Field(1, ge=1, le=MAX_RING)
    angle_deg: Number = Field(0, ge=-360, le=360)
    shape: Annotated[Literal["box", "cylinder"], AnyCase] = "box"
    readout: OwnReadout | None = None

    @field_validator("filler")
    @classmethod
    def _known_filler(cls, text: str | None) -> str | None:
        if text is not None and matter_name(text) is None:
            raise ValueError(f"unknown material {text!r}: choose from {', '.join(BODY_MATERIALS)}")
        return text and matter_name(text)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        pitch, block_pitch = self._pitches_mm
        for axis, name in enumerate("xyz"):
            if pitch[axis] < self.crystal_mm[axis]:
                raise ValueError(
                    f"along {name}, pitch_mm is {pitch[axis]:g}, which is below the crystal's size of "
                    f"{self.crystal_mm[axis]:g} (crystal_mm)"
                )
            if block_pitch[axis] < (block := self.count[axis] * pitch[axis]) * (1 - 1e-9):
                raise ValueError(
                    f"along {name}, block_pitch_mm is {block_pitch[axis]:g}, which is below the block's size of "
                    f"{block:g} (count × pitch_mm)"
                )
        if self.shape == "cylinder":
            if max(*self.count, *self.blocks) > 1:
                raise ValueError("a cylinder is one crystal, so it has no count or blocks: ring makes copies of it")
            if self.crystal_mm[1] != self.crystal_mm[2] or pitch[1] != pitch[2]:
                raise ValueError("a cylinder's crystal_mm and pitch_mm are [length, diameter, diameter]")
        return self

    @property
    def _pitches_mm(self) -> tuple[Triple, Triple]:
        x, y, z = pitch = self.pitch_mm or self.crystal_mm
        return pitch, self.block_pitch_mm or (self.count[0] * x, self.count[1] * y, self.count[2] * z)

    @property
    def crystals(self) -> int:
        return math.prod((*self.count, *self.blocks, self.ring))

    def label(self, number: int) -> str:
        return f"array {number} ({self.material})"

    def lattice(self, label: str) -> Lattice:
        return Lattice(
            label=label,
            material=self.substance,
            filler=None if self.filler in (None, "air") else BODY_MATERIALS[self.filler],
            crystal_mm=self.crystal_mm,
            count=self.count,
            pitch_mm=self._pitches_mm[0],
            blocks=self.blocks,
            block_pitch_mm=self._pitches_mm[1],
            centre_mm=self.centre_mm,
            ring=self.ring,
            angle_deg=self.angle_deg,
            is_round=self.shape == "cylinder",
        )

    def hardware(self) -> "Array":
        pitch, block_pitch = ([round(float(mm), 9) for mm in three] for three in self._pitches_mm)
        return self.model_copy(
            update={key: self._hardware_keys()[key] for key in ("light_yield_per_mev", "density_g_cm3")}
            | {"pitch_mm": tuple(pitch), "block_pitch_mm": tuple(block_pitch), "readout": None}
            | {"filler": None if self.filler == "air" else self.filler}
        )

    @property
    def crystal_in_words(self) -> str:
        length, diameter, _ = self.crystal_mm
        sizes = " × ".join(f"{mm:g}" for mm in self.crystal_mm)
        return f"{self.material} of {f'⌀{diameter:g} × {length:g}' if self.shape == 'cylinder' else sizes} mm"

    def in_words(self) -> str:
        return arrays_in_words([self])


def arrays_in_words(arrays: Sequence[Array]) -> str:
    """Arrays of the same crystal are counted together."""
    words = []
    for crystal in dict.fromkeys(array.crystal_in_words for array in arrays):
        alike = [array for array in arrays if array.crystal_in_words == crystal]
        crystals, modules = sum(array.crystals for array in alike), sum(array.ring for array in alike)
        words.append(f"{crystals:,} {crystal}" + (f" in {modules:,} modules" if 1 < modules < crystals else ""))
    return "; ".join(words if len(words) <= 4 else [*words[:3], f"{len(words) - 3} more kinds"])
