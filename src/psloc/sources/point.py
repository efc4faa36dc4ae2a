"""A point source."""

from collections.abc import Sequence
from typing import Literal

from pydantic import field_validator

from psloc.description import Description
from psloc.errors import InputError
from psloc.physics.nuclides import nuclide_name


class PointSource(Description):
    """A nuclide at rest at one place."""

    kind: Literal["point"] = "point"
    nuclide: str
    position_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @field_validator("nuclide")
    @classmethod
    def _known(cls, text: str) -> str:
        return nuclide_name(text)

    def __str__(self) -> str:
        if not any(self.position_mm):
            return self.nuclide
        return f"{self.nuclide} at ({', '.join(f'{value:g}' for value in self.position_mm)}) mm"


def place_source(
    source: str | PointSource, position: Sequence[float] | None, half_size_mm: Sequence[float]
) -> PointSource:
    """The source that a nuclide's name and a position describe, which must lie within the array's outline."""
    fields = source.model_dump() if isinstance(source, PointSource) else {"nuclide": nuclide_name(str(source))}
    point = PointSource.parse(fields | ({} if position is None else {"position_mm": tuple(position)}), "the source")
    if any(abs(place) >= half for place, half in zip(point.position_mm, half_size_mm, strict=True)):
        limits = ", ".join(f"±{half:g}" for half in half_size_mm)
        raise InputError(f"the source {point} is outside the detector, which spans ({limits}) mm")
    return point
