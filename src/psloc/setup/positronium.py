"""The keys of `[positronium]`: what a positron does in each of a detector's media."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from psloc.core.description import Description, Number
from psloc.physics.annihilation import DIRECT_ONLY_NS, Annihilation, assumed
from psloc.physics.materials import matter_name

# Materials that follow another table than `body`.
_TABLES = {"air": "gas", "vacuum": "gas", "aerogel": "aerogel", "polyester": "wrap"}


class Positronium(Description):
    """Every default here is assumed.

    `spin_retained` is the share of a positron's polarisation that outlasts stopping.
    """

    spin_retained: Number = Field(0.9, ge=0, le=1)
    gas: Annihilation = assumed(0.06, 0.18, 137.0, 170.0)
    film: Annihilation = assumed(0.05, 0.15, 1.7, 0.35)
    aerogel: Annihilation = assumed(0.15, 0.45, 130.0, 0.45)
    wrap: Annihilation = assumed(0.07, 0.21, 1.65, 0.35)
    crystal: Annihilation = assumed(0.0, 0.0, 1.0, 0.2)
    body: Annihilation = assumed(0.09, 0.27, 1.8, 0.4)

    @field_validator("gas", "film", "aerogel", "wrap", "crystal", "body", mode="before")
    @classmethod
    def _over_defaults(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, Mapping):
            return given
        stated = {str(key).lower() for key in given}
        defaults = cls.model_fields[info.field_name or ""].default.model_dump()
        return {key: value for key, value in defaults.items() if key not in stated} | dict(given)

    def of(self, material: str, own: Description | None = None, label: str | None = None) -> Annihilation:
        """In a region, a solid or a filler: the default for its material, with any keys that it gives itself."""
        name = matter_name(material) or ""
        usual = getattr(self, _TABLES.get(name, "body"))
        if name in DIRECT_ONLY_NS:
            usual = assumed(0, 0, 1, DIRECT_ONLY_NS[name])
        keys = usual.model_dump() | (own.model_dump() if own else {})
        return Annihilation.parse(keys, f"the positronium in {label or material}")
