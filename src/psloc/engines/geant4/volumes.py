"""Geant4's solids, volumes and materials, and keeping them alive. Only a worker imports this."""

from collections.abc import Iterable, Sequence
from typing import Any

import geant4_pybind as g4
import numpy as np

from psloc.engines.geant4.nesting import Outline
from psloc.engines.media import Medium
from psloc.geometry.shapes import geant4_solid
from psloc.physics.elements import element_table
from psloc.physics.materials import Material

# What is cut out of a solid is this much larger, since Geant4's tracks can stick where two faces coincide.
_OVERCUT_MM = 1e-7


class Volumes:
    """Each material is named by the number of its medium."""

    def __init__(self, media: Sequence[Medium]) -> None:
        self.kept: list[Any] = []
        self.materials = [self._material(str(number), medium.material) for number, medium in enumerate(media)]

    def keep(self, made: Any) -> Any:
        """Geant4 holds only pointers."""
        self.kept.append(made)
        return made

    def _material(self, name: str, material: Material) -> Any:
        masses = {z: atoms * element_table("mass")[z - 1] for z, atoms in material.atoms_per_mm3.items()}
        built = g4.G4Material(name, material.density_g_cm3 * g4.g / g4.cm3, len(masses))
        for z, mass in masses.items():
            built.AddElement(g4.G4NistManager.Instance().FindOrBuildElement(z), frac=float(mass / sum(masses.values())))
        built.GetIonisation().SetMeanExcitationEnergy(material.excitation_kev * g4.keV)
        return built

    def shape(self, outline: Outline, margin_mm: float = 0.0) -> Any:
        name, sizes = geant4_solid(outline.shape, *(outline.half_mm + margin_mm))
        if outline.hole:
            sizes = (max(outline.hole * outline.half_mm[0] - margin_mm, 0), *sizes[1:])
        return self.keep(getattr(g4, name)("shape", *sizes))

    def cut(self, outline: Outline, cuts: Iterable[Outline], within: Outline | None = None) -> Any:
        """The part of `outline` that is in none of `cuts`, and that is `within` another if one is given."""
        shape = self.shape(outline)
        steps = [(g4.G4IntersectionSolid, within, -_OVERCUT_MM)] if within else []
        for kind, other, margin_mm in steps + [(g4.G4SubtractionSolid, cut, _OVERCUT_MM) for cut in cuts]:
            offset = g4.G4ThreeVector(*(other.centre_mm - outline.centre_mm))
            shape = self.keep(kind("cut", shape, self.shape(other, margin_mm), None, offset))
        return shape

    def filled(self, shape: Any, medium: int) -> Any:
        return self.keep(g4.G4LogicalVolume(shape, self.materials[medium], f"volume{len(self.kept)}"))

    def place(self, volume: Any, mother: Any, centres_mm: np.ndarray, turn: Any = None) -> Any:
        """A copy at each centre. `turn` is Geant4's, so it turns the mother's frame and not the volume."""
        for copy, centre in enumerate(np.reshape(centres_mm, (-1, 3)).tolist()):
            self.keep(g4.G4PVPlacement(turn, g4.G4ThreeVector(*centre), volume, "placed", mother, False, copy))
        return self.kept[-1]
