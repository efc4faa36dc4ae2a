"""A point source."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from psloc.core.description import Description, Number
from psloc.physics.nuclides import nuclide_name

NuclideName = Annotated[str, AfterValidator(nuclide_name)]


class PointSource(Description):
    """A nuclide at rest at one place."""

    kind: Literal["point"] = "point"
    nuclide: NuclideName
    position_mm: tuple[Number, Number, Number] = (0.0, 0.0, 0.0)

    def __str__(self) -> str:
        if not any(self.position_mm):
            return self.nuclide
        return f"{self.nuclide} at ({', '.join(f'{value:g}' for value in self.position_mm)}) mm"
