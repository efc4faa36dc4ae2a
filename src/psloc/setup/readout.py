"""The keys of `[readout]`: what the sensors make of a deposit."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from psloc.core.description import AnyCase, Count, Description, NonNegative, Number, added
from psloc.geometry.shapes import Three

ASSUMED_PDE = 0.4
ASSUMED_Z_SIGMA_MM = 10.0


def _none_for_infinity(value: Any) -> Any:
    """JSON has no infinity, so an axis that is not measured is stored as null."""
    return None if str(value).lower() in ("inf", "infinity") else value


Sigma = Annotated[NonNegative | None, BeforeValidator(_none_for_infinity)]
NOT_MEASURED = (None, None, None)


class Readout(Description):
    """Without `position_sigma_mm`, only z is measured, to `z_sigma_mm`. `sigmas_mm` has them either way."""

    energy_fwhm: Number | None = Field(None, ge=0, le=1)
    pde: Number = Field(ASSUMED_PDE, gt=0, le=1)
    threshold_kev: NonNegative = 0
    time_sigma_ns: NonNegative = 2
    dead_crystals: tuple[Count, ...] = ()
    gain_spread: Number = Field(0, ge=0, le=0.3)
    z_sigma_mm: NonNegative = ASSUMED_Z_SIGMA_MM
    integration_ns: NonNegative = 1000
    dead_time_ns: Number = Field(0, ge=0, le=100_000)
    position_sigma_mm: Three[Sigma] | None = added(None)
    sum: Annotated[Literal["crystal", "block", "module"], AnyCase] = added("crystal")
    window_kev: tuple[NonNegative, NonNegative] | None = added(None)
    coincidence_ns: Number | None = added(None, gt=0, le=1e6)
    # Whether lutetium's own decays join those that are laid out in time.
    intrinsic: bool = added(True)

    @field_validator("dead_crystals")
    @classmethod
    def _as_a_set(cls, crystals: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(crystals)))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.window_kev and self.window_kev[0] >= self.window_kev[1]:
            raise ValueError(f"window_kev is [low, high], and {list(self.window_kev)} lets nothing through")
        if self.position_sigma_mm:
            along_z = self.position_sigma_mm[2]
            if self.z_sigma_mm not in (ASSUMED_Z_SIGMA_MM, along_z):
                raise ValueError("z_sigma_mm and the last of position_sigma_mm differ: give only one of them")
            # The description is frozen, but is still being made.
            self.__dict__["z_sigma_mm"] = ASSUMED_Z_SIGMA_MM if along_z is None else along_z
        return self

    @property
    def sigmas_mm(self) -> tuple[float, float, float]:
        """Along a module's own axes, with infinity where a hit is put at its crystal's centre."""
        stated = self.position_sigma_mm or (None, None, self.z_sigma_mm)
        x, y, z = (math.inf if sigma is None else sigma for sigma in stated)
        return x, y, z

    def changed(self, keys: Mapping[str, Any]) -> Self:
        """Either of `z_sigma_mm` and `position_sigma_mm` also changes the other. The values are not checked.

        `z_sigma_mm` leaves a z that is not measured as it is.
        """
        keys = dict(keys)
        if stated := keys.get("position_sigma_mm"):
            keys["z_sigma_mm"] = ASSUMED_Z_SIGMA_MM if stated[2] is None else stated[2]
        elif self.position_sigma_mm and self.position_sigma_mm[2] is None:
            keys.pop("z_sigma_mm", None)
        elif "z_sigma_mm" in keys and self.position_sigma_mm:
            keys["position_sigma_mm"] = (*self.position_sigma_mm[:2], keys["z_sigma_mm"])
        return self.model_copy(update=keys)
