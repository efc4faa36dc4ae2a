"""The detector file's keys, their limits, and the sizes that follow from them. The defaults are the `kapae` preset."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from psloc.core.description import AnyCase, Count, Description, Number
from psloc.geometry.crystals import CrystalTable, Triple
from psloc.geometry.square import SquareArray
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA, ORTHO_LIFETIME_NS
from psloc.physics.materials import SCINTILLATORS, Material, parse_formula

BGO_FWHM = 0.24
ASSUMED_PDE = 0.4

NonNegative = Annotated[Number, Field(ge=0, le=10_000)]


class Crystals(Description):
    """The array of wrapped bars, and the caps that close its bore."""

    material: str = Field("BGO", max_length=200)
    density_g_cm3: Number | None = Field(None, ge=0.1, le=25)
    light_yield_per_mev: Number | None = Field(None, gt=0)
    count: Count = Field(14, ge=1, le=128)
    width_mm: Number = Field(7.5, ge=0.1, le=500)
    length_mm: Number = Field(150, ge=0.1, le=2000)
    wrap_mm: Number = Field(0.075, ge=0, le=20)
    bore: Count = Field(2, ge=0)
    cap_length_mm: NonNegative = 50

    @field_validator("material")
    @classmethod
    def _usual_spelling(cls, text: str) -> str:
        return next((name for name in SCINTILLATORS if name.lower() == text.strip().lower()), text.strip())

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.material not in SCINTILLATORS:
            if self.density_g_cm3 is None:
                raise ValueError(
                    f"unknown material {self.material!r}: choose from {', '.join(SCINTILLATORS)}, "
                    "or give a formula together with density_g_cm3"
                )
            parse_formula(self.material)
        if self.bore >= self.count or (self.count - self.bore) % 2:
            raise ValueError(f"count − bore must be even and above 0, but count is {self.count} and bore {self.bore}")
        if self.bore and 2 * self.cap_length_mm >= self.length_mm:
            raise ValueError(
                f"two caps of {self.cap_length_mm:g} mm (cap_length_mm) leave no cavity "
                f"between bars of {self.length_mm:g} mm (length_mm)"
            )
        return self

    @property
    def substance(self) -> Material:
        named = SCINTILLATORS.get(self.material)
        if named is None:
            return Material(self.material, self.density_g_cm3 or 0.0)
        return Material(named.material.formula, self.density_g_cm3 or named.material.density_g_cm3)

    def in_words(self) -> str:
        sizes = f"{self.width_mm:g} × {self.length_mm:g} mm"
        return f"{self.count} × {self.count} {self.material} of {sizes}, bore {self.bore}"


@lru_cache(maxsize=32)
def _table_of(crystals: Crystals) -> CrystalTable:
    sizes = (crystals.width_mm, crystals.wrap_mm, crystals.length_mm, crystals.cap_length_mm)
    return SquareArray.of(crystals.substance, crystals.count, crystals.bore, *map(float, sizes))


class Trigger(Description):
    """A scintillating film at the origin, or a coincidence between crystals."""

    kind: Annotated[Literal["film", "coincidence"], AnyCase] = "film"
    thickness_mm: Number = Field(0.1, ge=0.001)
    side_mm: Number = Field(14, ge=0.01)
    threshold_kev: NonNegative = 20


class Aerogel(Description):
    """Silica slabs on the −z and +z sides of the film."""

    thickness_mm: tuple[NonNegative, NonNegative] = (0, 0)
    density_g_cm3: Number = Field(0.1, ge=0.001, le=2.7)


class Readout(Description):
    """What the sensors make of a deposit."""

    energy_fwhm: Number | None = Field(None, ge=0, le=1)
    pde: Number = Field(ASSUMED_PDE, gt=0, le=1)
    threshold_kev: NonNegative = 0
    time_sigma_ns: NonNegative = 2
    dead_crystals: tuple[Count, ...] = ()
    gain_spread: Number = Field(0, ge=0, le=0.3)
    z_sigma_mm: NonNegative = 10
    integration_ns: NonNegative = 1000
    dead_time_ns: Number = Field(0, ge=0, le=100_000)

    @field_validator("dead_crystals")
    @classmethod
    def _as_a_set(cls, crystals: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(crystals)))


class Annihilation(Description):
    """What a positron that stops in one medium does. Those that form no positronium annihilate directly."""

    para_fraction: Number = Field(ge=0, le=1)
    ortho_fraction: Number = Field(ge=0, le=1)
    ortho_lifetime_ns: Number = Field(gt=0, le=ORTHO_LIFETIME_NS)
    direct_lifetime_ns: Number = Field(gt=0, le=10_000)
    para_lifetime_ns: Number = Field(0.125, gt=0, le=1)
    acollinearity_fwhm_deg: Number = Field(0.5, ge=0, le=5)

    @model_validator(mode="after")
    def _fractions(self) -> Self:
        if self.para_fraction + self.ortho_fraction > 1 + 1e-9:
            raise ValueError("para_fraction and ortho_fraction add up to more than 1")
        return self


def _assumed(para: float, ortho: float, ortho_ns: float, direct_ns: float) -> Annihilation:
    return Annihilation(
        para_fraction=para, ortho_fraction=ortho, ortho_lifetime_ns=ortho_ns, direct_lifetime_ns=direct_ns
    )


class Positronium(Description):
    """Every default here is assumed.

    `spin_retained` is the share of a positron's polarisation that outlasts stopping.
    """

    spin_retained: Number = Field(0.9, ge=0, le=1)
    gas: Annihilation = _assumed(0.06, 0.18, 137.0, 170.0)
    film: Annihilation = _assumed(0.05, 0.15, 1.7, 0.35)
    aerogel: Annihilation = _assumed(0.15, 0.45, 130.0, 0.45)
    wrap: Annihilation = _assumed(0.07, 0.21, 1.65, 0.35)
    crystal: Annihilation = _assumed(0.0, 0.0, 1.0, 0.2)
    body: Annihilation = _assumed(0.09, 0.27, 1.8, 0.4)

    @field_validator("gas", "film", "aerogel", "wrap", "crystal", "body", mode="before")
    @classmethod
    def _over_defaults(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, Mapping):
            return given
        stated = {str(key).lower() for key in given}
        defaults = cls.model_fields[info.field_name or ""].default.model_dump()
        return {key: value for key, value in defaults.items() if key not in stated} | dict(given)


class Detector(Description):
    """A whole detector. Its name is only a label."""

    name: str = Field("kapae", max_length=200)
    crystals: Crystals = Crystals()
    trigger: Trigger = Trigger()
    aerogel: Aerogel = Aerogel()
    readout: Readout = Readout()
    positronium: Positronium = Positronium()

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        half_width, _, half_length = self.geometry.cavity_half_size_mm
        low, high = self.stack_z_mm
        if high > low and self.trigger.side_mm > 2 * half_width + 1e-9:
            raise ValueError(
                f"the film (trigger.side_mm = {self.trigger.side_mm:g}) is wider than "
                f"the cavity ({2 * half_width:g} mm, from crystals.bore)"
            )
        if max(-low, high) > half_length + 1e-9:
            raise ValueError(
                f"the film and aerogel (thickness_mm) reach {max(-low, high):g} mm along z, "
                f"but the cavity ends at {half_length:g} mm"
            )
        for crystal in self.readout.dead_crystals:
            if not self.geometry.has(crystal):
                raise ValueError(f"readout.dead_crystals names {crystal}, and there is no such crystal")
        known = self.crystals.material in SCINTILLATORS or self.crystals.light_yield_per_mev
        if not known and self.readout.energy_fwhm is None:
            raise ValueError("a material given as a formula needs readout.energy_fwhm or crystals.light_yield_per_mev")
        return self

    @property
    def geometry(self) -> CrystalTable:
        return _table_of(self.crystals)

    def symmetries(self, source_mm: Triple = (0, 0, 0)) -> np.ndarray:
        """Those of the crystals that also leave the source, the aerogel and the dead crystals as they are."""
        dead, (lower, upper) = list(self.readout.dead_crystals), self.aerogel.thickness_mm
        held = [
            matrix
            for matrix in self.geometry.symmetries
            if np.array_equal(matrix @ source_mm, source_mm)
            and (matrix[2, 2] > 0 or lower == upper)
            and (not dead or set(self.geometry.images(matrix)[dead]) == set(dead))
        ]
        return np.array(held)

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
    def world_half_mm(self) -> float:
        """Half the side of the cube of nitrogen beyond which a particle is lost."""
        return max(200.0, max(self.geometry.half_size_mm) + 50.0)

    @property
    def energy_fwhm(self) -> float:
        """At 511 keV: the stated one, or the paper's k/√(L·E·PDE) down to the material's intrinsic resolution."""
        if self.readout.energy_fwhm is not None:
            return self.readout.energy_fwhm
        named = SCINTILLATORS.get(self.crystals.material)
        light = self.crystals.light_yield_per_mev or SCINTILLATORS[self.crystals.material].photons_per_mev
        law = BGO_FWHM * math.sqrt(SCINTILLATORS["BGO"].photons_per_mev * ASSUMED_PDE / (light * self.readout.pde))
        return max(law, named.intrinsic_fwhm if named else 0.0)

    @property
    def peak_sigma_kev(self) -> float:
        """The standard deviation of the 511 keV peak."""
        return self.energy_fwhm * ELECTRON_KEV / FWHM_PER_SIGMA

    def with_readout(self, **keys: Any) -> "Detector":
        return self.model_copy(update={"readout": self.readout.model_copy(update=keys)})

    def hardware(self) -> "Detector":
        """Only what decides where positrons stop and where energy goes, so that like detectors compare equal."""
        crystals = self.crystals.model_dump() | {"light_yield_per_mev": 1.0}
        crystals["density_g_cm3"] = self.crystals.substance.density_g_cm3
        trigger = self.trigger.model_dump(
            exclude={"threshold_kev"} | (set() if self.film_half_mm else {"thickness_mm"})
        )
        aerogel = self.aerogel if any(self.aerogel.thickness_mm) else Aerogel()
        return Detector(name="", crystals=Crystals(**crystals), trigger=Trigger(**trigger), aerogel=aerogel)
