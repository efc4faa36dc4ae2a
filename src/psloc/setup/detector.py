"""The detector file's tables, and what follows from them. The defaults are the `kapae` preset."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from psloc.core.description import AnyCase, Description, NonNegative, Number, added
from psloc.core.errors import InputError
from psloc.geometry.crystals import CrystalTable
from psloc.geometry.lattice import Triple
from psloc.geometry.overlaps import Body, Boxes, modules_apart
from psloc.geometry.shapes import BOX, FARTHEST_MM, SHAPES, PassiveSolid, Region
from psloc.geometry.symmetry import keeps_bodies, module_symmetries
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.physics.materials import AIR, NITROGEN, Material
from psloc.setup.array_readouts import has_two_sums, readouts_of
from psloc.setup.arrays import Array, Crystals, arrays_in_words
from psloc.setup.positronium import Positronium
from psloc.setup.readout import Readout

MAX_CRYSTALS, MAX_MODULES, MAX_ARRAYS, MAX_SOLIDS = 1 << 20, 4096, 256, 256
# The gas reaches at least this far from the origin, and this far beyond everything else.
LEAST_WORLD_MM, WORLD_MARGIN_MM = 200.0, 50.0

_Part = TypeVar("_Part", bound=Description)


class Trigger(Description):
    """A scintillating film at the origin, a coincidence between two sums of crystals, or any single sum."""

    kind: Annotated[Literal["film", "coincidence", "single"], AnyCase] = "film"
    thickness_mm: Number = Field(0.1, ge=0.001)
    side_mm: Number = Field(14, ge=0.01)
    threshold_kev: NonNegative = 20


class Aerogel(Description):
    """Silica slabs on the −z and +z sides of the film."""

    thickness_mm: tuple[NonNegative, NonNegative] = (0, 0)
    density_g_cm3: Number = Field(0.1, ge=0.001, le=2.7)


def _in_lower_case(table: Any) -> Any:
    return {str(key).lower(): value for key, value in table.items()} if isinstance(table, Mapping) else table


def _each_parsed(kind: type[_Part], word: str, tables: Any) -> tuple[_Part, ...]:
    """An error counts the tables from 1, as every other message does."""
    if not isinstance(tables, list | tuple):
        raise ValueError(f"{word}s is a list of tables: write [[{word}s]], with two pairs of brackets")
    return tuple(kind.parse(table, f"{word} {number}") for number, table in enumerate(tables, 1))


@lru_cache(maxsize=8)
def _table_of(parts: tuple[Crystals | Array, ...], measured: tuple[tuple[bool, bool, bool], ...]) -> CrystalTable:
    lattices = [part.lattice(part.label(number)) for number, part in enumerate(parts, 1)]
    return CrystalTable([replace(one, measured=axes) for one, axes in zip(lattices, measured, strict=True)])


@lru_cache(maxsize=8)
def _modules_of(table: CrystalTable) -> Boxes:
    return modules_apart(table.lattices)


def body_of(region: Region, label: str) -> Body:
    centre, inner_radius = np.array(region.centre_mm, float), region.inner_diameter_mm / 2
    return Body(label, SHAPES[region.shape].unit, centre, region.extent_mm / 2, 0.0, inner_radius)


class Detector(Description):
    """A whole detector, with either `crystals` or `arrays`. Its name is only a label."""

    name: str = Field("kapae", max_length=200)
    crystals: Crystals | None = Crystals()
    trigger: Trigger = Trigger()
    aerogel: Aerogel = Aerogel()
    readout: Readout = Readout()
    positronium: Positronium = Positronium()
    arrays: tuple[Array, ...] = added((), max_length=MAX_ARRAYS)
    solids: tuple[PassiveSolid, ...] = added((), max_length=MAX_SOLIDS)

    @model_validator(mode="before")
    @classmethod
    def _nothing_from_kapae(cls, given: Any) -> Any:
        """With `[[arrays]]` there is no square array, no film and no measured z, unless the file asks for them."""
        tables = _in_lower_case(given)
        if not isinstance(tables, dict) or len(tables) < len(given):
            return given
        if "solids" in tables:
            tables["solids"] = _each_parsed(PassiveSolid, "solid", tables["solids"])
        if "arrays" not in tables:
            return tables
        arrays = tables["arrays"] = _each_parsed(Array, "array", tables["arrays"])
        trigger, readout = (_in_lower_case(tables.get(key, {})) for key in ("trigger", "readout"))
        if arrays and isinstance(readout, dict) and readout.get("position_sigma_mm") is None:
            Readout.parse(readout, "readout")
            readout = tables["readout"] = readout | {"position_sigma_mm": (None, None, readout.get("z_sigma_mm"))}
        if arrays and trigger == {}:
            can_coincide = has_two_sums(arrays, Readout.parse(readout, "readout"))
            tables["trigger"] = {"kind": "coincidence" if can_coincide else "single"}
        elif arrays and isinstance(trigger, dict) and set(trigger) == {"threshold_kev"}:
            raise ValueError(
                'trigger.threshold_kev is for a film: add kind = "film", or give the crystals readout.threshold_kev'
            )
        return {"crystals": None} | tables

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if bool(self.crystals) == bool(self.arrays):
            has = "both" if self.arrays else "neither"
            raise ValueError(f"a detector has either [crystals] or [[arrays]], and this one has {has}")
        crystals, modules = sum(array.crystals for array in self.arrays), sum(array.ring for array in self.arrays)
        if crystals > MAX_CRYSTALS or modules > MAX_MODULES:
            raise ValueError(
                f"the arrays have {crystals:,} crystals in {modules:,} modules, "
                f"and the most are {MAX_CRYSTALS:,} and {MAX_MODULES:,}"
            )
        if max(self.geometry.half_size_mm) > FARTHEST_MM:
            raise ValueError(f"the arrays reach over {FARTHEST_MM:,} mm from the origin, which is the limit")
        boxes = self.modules
        self._require_room_for_stack()
        for body in (*self.stack, *self.solid_bodies):
            if met := boxes.first_met_by(body):
                raise ValueError(f"{body.label} overlaps {met.label}")
        for number, solid in enumerate(self.solids, 1):
            self.positronium.of(solid.material, solid.positronium, f"solid {number}")
        for crystal in self.readout.dead_crystals:
            if not self.geometry.has(crystal):
                raise ValueError(f"readout.dead_crystals names {crystal}, and there is no such crystal")
        return self

    def _require_room_for_stack(self) -> None:
        (half_width, _, half_length), (low, high) = self.geometry.cavity_half_size_mm, self.stack_z_mm
        if self.crystals and high > low and self.trigger.side_mm > 2 * half_width + 1e-9:
            raise ValueError(
                f"the film (trigger.side_mm = {self.trigger.side_mm:g}) is wider than "
                f"the cavity ({2 * half_width:g} mm, from crystals.bore)"
            )
        if self.crystals and max(-low, high) > half_length + 1e-9:
            raise ValueError(
                f"the film and aerogel (thickness_mm) reach {max(-low, high):g} mm along z, "
                f"but the cavity ends at {half_length:g} mm"
            )
        for solid in self.solid_bodies:
            for slab in self.stack:
                if (abs(solid.centre_mm - slab.centre_mm) + solid.half_mm <= slab.half_mm).all():
                    raise ValueError(f"{solid.label} lies wholly within {slab.label}, which would take its place")

    @property
    def parts(self) -> tuple[Crystals | Array, ...]:
        """Its arrays, or its one square array."""
        return (self.crystals,) if self.crystals else self.arrays

    @property
    def readouts(self) -> tuple[Readout, ...]:
        """For each of `parts`: `readout` with the array's own keys, and with `energy_fwhm` filled in."""
        return readouts_of(self.parts, self.readout)

    @property
    def geometry(self) -> CrystalTable:
        return _table_of(self.parts, tuple(tuple(map(math.isfinite, one.sigmas_mm)) for one in self.readouts))

    @property
    def modules(self) -> Boxes:
        return _modules_of(self.geometry)

    @property
    def solid_bodies(self) -> list[Body]:
        return [body_of(one, f"solid {n} ({one.material} {one.shape})") for n, one in enumerate(self.solids, 1)]

    @property
    def stack(self) -> list[Body]:
        """Those of the aerogel's two slabs and the film that it has, in that order."""
        half_side, film, (low, high) = self.trigger.side_mm / 2, self.film_half_mm, self.stack_z_mm
        slabs = (("the aerogel", low, -film), ("the aerogel", film, high), ("the film", -film, film))
        return [
            Body(label, BOX, np.array([0, 0, (start + end) / 2]), np.array([half_side, half_side, (end - start) / 2]))
            for label, start, end in slabs
            if end > start
        ]

    def square_array(self, job: str) -> Crystals:
        """For a job that knows only `[crystals]`."""
        if self.crystals is None:
            raise InputError(f"{job} is only for the square array of [crystals], and {self.name!r} has [[arrays]]")
        return self.crystals

    @property
    def measures_xy(self) -> bool:
        """Whether its events have `x_mm` and `y_mm`: a hit, or a sum's centroid, may then lie off a crystal's axis."""
        return any(one.sum != "crystal" or min(one.sigmas_mm[:2]) < math.inf for one in self.readouts)

    def symmetries(self, source_mm: Triple = (0, 0, 0)) -> np.ndarray:
        """Those of the crystals that also leave the source, the matter and the readout as they are."""
        geometry, dead = self.geometry, list(self.readout.dead_crystals)
        marks = [[(readout, sigma) for sigma in readout.sigmas_mm] for readout in self.readouts]
        kinds = [(one.substance, one.positronium) for one in self.solids] + [slab.label for slab in self.stack]
        held = module_symmetries(geometry.lattices, marks)
        held = held[np.isclose(held @ source_mm, source_mm, 1e-6, 1e-9).all(axis=1)]
        held = held[keeps_bodies(held, [*self.solid_bodies, *self.stack], kinds)]
        # One dead crystal rules most of them out, and at little cost.
        for crystals in (dead[:1], dead) if dead else ():
            images = geometry.crystal_at((geometry.centre_mm[crystals] @ held.mT).reshape(-1, 3))
            held = held[np.isin(images, dead).reshape(len(held), -1).all(axis=1)]
        return held.astype(np.float32)

    def has_net_spin(self, source_mm: Triple) -> bool:
        """Positrons are polarised along their flight, so a net spin along z needs +z and −z to differ."""
        return bool((self.with_readout(dead_crystals=()).symmetries(source_mm)[:, 2, 2] > 0).all())

    @property
    def film_half_mm(self) -> float:
        return self.trigger.thickness_mm / 2 if self.trigger.kind == "film" else 0.0

    @property
    def stack_z_mm(self) -> tuple[float, float]:
        """Where the film and its aerogel begin and end along z."""
        return (-self.film_half_mm - self.aerogel.thickness_mm[0], self.film_half_mm + self.aerogel.thickness_mm[1])

    @property
    def aerogel_substance(self) -> Material:
        return Material("SiO2", self.aerogel.density_g_cm3)

    @property
    def gas(self) -> Material:
        return NITROGEN if self.crystals else AIR

    @property
    def source_limits_mm(self) -> Triple:
        """A point source lies within a square array's outline, and anywhere near another detector."""
        return self.geometry.half_size_mm if self.crystals and not self.solids else (FARTHEST_MM,) * 3

    @property
    def world_half_mm(self) -> float:
        """Half the side of the cube of gas around the detector, which a source outside it widens."""
        reach = [(abs(body.centre_mm) + body.half_mm).max() for body in (*self.solid_bodies, *self.stack)]
        return max(LEAST_WORLD_MM, float(max(*self.geometry.half_size_mm, *reach)) + WORLD_MARGIN_MM)

    @property
    def energy_fwhm(self) -> float:
        """At 511 keV, in the first array."""
        return self.readouts[0].energy_fwhm or 0.0

    @property
    def peak_sigma_kev(self) -> float:
        """The standard deviation of the 511 keV peak, in the first array."""
        return self.energy_fwhm * ELECTRON_KEV / FWHM_PER_SIGMA

    def with_readout(self, **keys: Any) -> "Detector":
        """An array's own keys still hold for it."""
        return self.model_copy(update={"readout": self.readout.changed(keys)})

    def hardware(self) -> "Detector":
        """Only what decides where positrons stop and where energy goes, so that like detectors compare equal."""
        film = self.trigger.model_dump(exclude={"threshold_kev"} | (set() if self.film_half_mm else {"thickness_mm"}))
        return Detector.model_construct(
            name="",
            crystals=self.crystals and self.crystals.hardware(),
            arrays=tuple(array.hardware() for array in self.arrays),
            solids=tuple(solid.hardware() for solid in self.solids),
            trigger=Trigger(**film | {"kind": "film" if self.film_half_mm else "coincidence"}),
            aerogel=self.aerogel if any(self.aerogel.thickness_mm) else Aerogel(),
        )

    def in_words(self) -> str:
        return self.crystals.in_words() if self.crystals else arrays_in_words(self.arrays)
