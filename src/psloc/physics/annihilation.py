"""What a positron does once it has stopped in a medium."""

from typing import Self

from pydantic import Field, model_validator

from psloc.core.description import Description, Number
from psloc.physics.constants import ORTHO_LIFETIME_NS


class Annihilation(Description):
    """Those that form no positronium annihilate directly."""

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


def assumed(para: float, ortho: float, ortho_ns: float, direct_ns: float) -> Annihilation:
    return Annihilation(
        para_fraction=para, ortho_fraction=ortho, ortho_lifetime_ns=ortho_ns, direct_lifetime_ns=direct_ns
    )


# Materials that form no positronium, with typical lifetimes in ns, which are assumed.
DIRECT_ONLY_NS = {
    "aluminium": 0.163,
    "copper": 0.11,
    "steel": 0.107,
    "tungsten": 0.105,
    "lead": 0.194,
    "silicon": 0.218,
    "kapton": 0.382,
}
