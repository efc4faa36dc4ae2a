"""An experiment's matter as Geant4 volumes. Only a worker imports this."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import geant4_pybind as g4
import numpy as np

from psloc.engines.geant4.nesting import Outline, nest
from psloc.engines.geant4.volumes import Volumes
from psloc.engines.geant4.voxels import voxel_volumes
from psloc.engines.matter import Matter
from psloc.engines.media import GAS
from psloc.geometry.lattice import Lattice, turns
from psloc.geometry.shapes import BOX, CYLINDER

# Beyond this many in one mother, crystals are gathered in rows, layers or blocks, which are then repeated.
MOST_DAUGHTERS = 1024
_ORIGIN = np.zeros(3)


def _without_cavity(lattice: Lattice) -> Iterator[Lattice]:
    """A hollow module is four walls and two caps."""
    if not (lattice.hollow_mm and lattice.hollow_mm[0]):
        yield lattice
        return
    (pitch, _, length), across = lattice.pitch_mm, lattice.count[0]
    bore, cap = round(2 * lattice.hollow_mm[0] / pitch), length / 2 - lattice.hollow_mm[2]
    wall, out = (across - bore) // 2, (across + bore) * pitch / 4
    for side in (-1, 1):
        yield replace(lattice, count=(wall, across, 1), centre_mm=(side * out, 0, 0))
        yield replace(lattice, count=(bore, wall, 1), centre_mm=(0, side * out, 0))
        if cap:
            sizes = (*lattice.crystal_mm[:2], cap), (pitch, pitch, cap), (0, 0, side * (length - cap) / 2)
            yield replace(lattice, count=(bore, bore, 1), crystal_mm=sizes[0], pitch_mm=sizes[1], centre_mm=sizes[2])


class Construction(g4.G4VUserDetectorConstruction):
    """The film is scored in C++. So are the crystals, unless they are given a `sensor`."""

    def __init__(self, matter: Matter, sensor: Any = None) -> None:
        super().__init__()
        self.matter, self.sensor, self.volumes = matter, sensor, Volumes(matter.media)
        self.crystals: list[Any] = []
        self.film: list[Any] = []

    def Construct(self) -> Any:
        volumes = self.volumes
        world = self._volume(np.full(3, self.matter.world_half_mm), int(GAS))
        for whole, _, crystal_medium, filler_medium in self.matter.lattices:
            for lattice in _without_cavity(whole):
                module = self._module(lattice, crystal_medium, filler_medium)
                for angle in lattice.angles_rad:
                    turn = volumes.keep(g4.G4RotationMatrix())
                    turn.rotateZ(-angle)
                    if lattice.is_round:
                        turn.rotateY(math.pi / 2)
                    volumes.place(module, world, lattice.centre_mm @ turns(angle), None if turn.isIdentity() else turn)
        self._place_solids(world)
        return volumes.place(world, None, _ORIGIN)

    def ConstructSDandField(self) -> None:
        for name, sensor, volumes in (("film", None, self.film), ("crystals", self.sensor, self.crystals)):
            scored = sensor or self.volumes.keep(g4.G4MultiFunctionalDetector(name))
            g4.G4SDManager.GetSDMpointer().AddNewDetector(scored)
            if not sensor:
                scored.RegisterPrimitive(self.volumes.keep(g4.G4PSEnergyDeposit("kev")))
            for volume in volumes:
                self.SetSensitiveDetector(volume, scored)

    def _volume(self, half_mm: np.ndarray, medium: int, is_round: bool = False) -> Any:
        """A round one lies along z, as Geant4's cylinders do, until its module is turned."""
        outline = Outline(CYLINDER, _ORIGIN, half_mm[::-1]) if is_round else Outline(BOX, _ORIGIN, half_mm)
        return self.volumes.filled(self.volumes.shape(outline), medium)

    def _module(self, lattice: Lattice, crystal_medium: int, filler_medium: int) -> Any:
        half_mm, centres = np.divide(lattice.crystal_mm, 2), np.zeros((1, 3))
        repeated = self._volume(half_mm, crystal_medium, lattice.is_round)
        self.crystals.append(repeated)
        repeats = zip((*lattice.count, *lattice.blocks), (*lattice.pitch_mm, *lattice.block_pitch_mm), strict=True)
        for level, (count, pitch_mm) in enumerate(repeats):
            if min(count, len(centres)) > 1 and count * len(centres) > MOST_DAUGHTERS:
                half_mm = half_mm + centres.max(axis=0)
                group = self._volume(half_mm, filler_medium)
                self.volumes.place(repeated, group, centres)
                repeated, centres = group, np.zeros((1, 3))
            steps = np.outer(np.arange(count) - (count - 1) / 2, pitch_mm * np.eye(3)[level % 3])
            centres = (steps[:, None] + centres).reshape(-1, 3)
        module = self._volume(lattice.half_size_mm, filler_medium, lattice.is_round)
        self.volumes.place(repeated, module, centres)
        return module

    def _place_solids(self, world: Any) -> None:
        volumes, solids = self.volumes, self.matter.solids
        outlines, places = [Outline.of(solid) for solid in solids.members], nest(solids.members)
        built: dict[int, Any] = {}
        for index, (within, cuts) in places.items():
            mother, origin = (built[within[0]], outlines[within[0]].centre_mm) if within else (world, _ORIGIN)
            if solids.members[index].labels is None:
                shape = volumes.cut(outlines[index], [outlines[later] for later in cuts])
                built[index] = volumes.filled(shape, solids.media_of(solids.members[index])[0])
                volumes.place(built[index], mother, outlines[index].centre_mm - origin)
            else:
                for volume, centres in voxel_volumes(volumes, solids, places, index):
                    volumes.place(volume, mother, centres - origin)
        self.film = [] if self.matter.film is None else [built[self.matter.film]]
