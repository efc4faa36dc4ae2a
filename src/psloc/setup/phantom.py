"""The phantom file's keys: regions, each with an activity and a material."""

from typing import Literal

from pydantic import Field

from psloc.core.description import Description
from psloc.geometry.shapes import Region
from psloc.setup.point_source import NuclideName

MAX_REGIONS = 256


class Phantom(Description):
    """Where regions overlap, the later one holds. Its name is only a label."""

    kind: Literal["phantom"] = "phantom"
    name: str = Field("custom", max_length=200)
    nuclide: NuclideName = "F18"
    regions: tuple[Region, ...] = Field(min_length=1, max_length=MAX_REGIONS)

    def __str__(self) -> str:
        return f"{self.nuclide} in the phantom {self.name}"
