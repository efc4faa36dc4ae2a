"""A detector and a phantom as Geant4 volumes. Only a worker imports this."""

import math
from typing import TYPE_CHECKING, Any

import geant4_pybind as g4
import numpy as np

from psloc.engines.media import FIRST_BODY, MAX_BODY_MATERIALS
from psloc.physics.elements import element_table
from psloc.physics.materials import PEN, Material, parse_formula
from psloc.setup.detector import Detector

if TYPE_CHECKING:
    from psloc.engines.solids import Solids

# The names of the materials, by the number of their medium.
MATERIAL_NAMES = ("G4_N", "film", "aerogel", "G4_MYLAR", "crystal", *(f"body{n}" for n in range(MAX_BODY_MATERIALS)))
# A crystal is scored in at most three pieces along z, each in at most this many slices.
PIECES, SLICES = 3, 2048


def _pieces(low: float, high: float) -> list[tuple[float, float, int]]:
    """A stretch of z as (start, end, slices), in 1 mm slices with edges on whole millimetres, and the two stubs."""
    first, last = math.ceil(low + 1e-6), math.floor(high - 1e-6)
    if first > last:
        return [(low, high, 1)]
    return [piece for piece in ((low, first, 1), (first, last, last - first), (last, high, 1)) if piece[2]]


class Construction(g4.G4VUserDetectorConstruction):
    """Deposits are scored in C++, by slice if `sliced` and else by crystal. `slice_z` has each slice's centre."""

    def __init__(self, detector: Detector, solids: "Solids | None", sliced: bool) -> None:
        super().__init__()
        self.detector, self.solids, self.sliced = detector, solids, sliced
        self.kept: list[Any] = []
        self.sensitive: list[Any] = []
        self.film = None
        self.slice_z: dict[float, np.ndarray] = {}

    def Construct(self) -> Any:
        detector, crystals = self.detector, self.detector.crystals
        nist = g4.G4NistManager.Instance()
        self.wrap = nist.FindOrBuildMaterial("G4_MYLAR")
        self.scintillator = self._material("crystal", crystals.substance)
        world = self._box(nist.FindOrBuildMaterial("G4_N"), detector.world_half_mm, detector.world_half_mm)

        geometry = detector.geometry
        cells: dict[float, Any] = {}
        for number in geometry.numbers:
            x, y, z = geometry.centre_mm[number]
            if z not in cells:
                cells[z] = self._cell(z, geometry.size_mm[number, 2] / 2)
            self._place(cells[z], world, (x, y, z), int(number))

        half_side, half_film = detector.trigger.side_mm / 2, detector.film_half_mm
        if half_film:
            self.film = self._box(self._material("film", PEN), half_side, half_film)
            self._place(self.film, world, (0, 0, 0))
        aerogel = self._material("aerogel", detector.aerogel_substance)
        for side, thickness in zip((-1, 1), detector.aerogel.thickness_mm, strict=True):
            if thickness:
                slab = self._box(aerogel, half_side, thickness / 2)
                self._place(slab, world, (0, 0, side * (half_film + thickness / 2)))
        if self.solids:
            from psloc.engines.geant4.phantom import phantom_pieces

            named = zip(MATERIAL_NAMES[FIRST_BODY:], self.solids.materials, strict=False)
            materials = [self._material(name, material) for name, material in named]
            for solid, medium, centres in phantom_pieces(self.solids, self.kept):
                volume = self._volume(solid, materials[medium - FIRST_BODY])
                for centre in centres:
                    self._place(volume, world, centre)
        return self._place(world, None, (0, 0, 0))

    def ConstructSDandField(self) -> None:
        by_slice = g4.G4PSEnergyDeposit3D("kev", len(self.detector.geometry), PIECES, SLICES, 2, 1, 0)
        self._score("crystals", by_slice if self.sliced else g4.G4PSEnergyDeposit("kev", 1), self.sensitive)
        self._score("film", g4.G4PSEnergyDeposit("kev"), [self.film] if self.film else [])

    def _cell(self, centre_z: float, half_length: float) -> Any:
        """A wrapped crystal."""
        half_width = self.detector.crystals.width_mm / 2
        cell = self._box(self.wrap, self.detector.geometry.pitch_mm / 2, half_length)
        low, high = centre_z - half_length, centre_z + half_length
        centres = self.slice_z[centre_z] = np.zeros((PIECES, SLICES))
        for index, (start, end, slices) in enumerate(_pieces(low, high) if self.sliced else [(low, high, 1)]):
            scored = self._box(self.scintillator, half_width, (end - start) / 2)
            self._place(scored, cell, (0, 0, (start + end) / 2 - centre_z), index)
            if self.sliced:
                thickness = (end - start) / slices
                piece, scored = scored, self._box(self.scintillator, half_width, thickness / 2)
                self.kept.append(g4.G4PVReplica("slice", scored, piece, g4.kZAxis, slices, thickness))
                centres[index, :slices] = start + thickness * (np.arange(slices) + 0.5)
            self.sensitive.append(scored)
        return cell

    def _material(self, name: str, material: Material) -> Any:
        atoms = parse_formula(material.formula)
        grams = {z: count * element_table("mass")[z - 1] for z, count in atoms.items()}
        built = g4.G4Material(name, material.density_g_cm3 * g4.g / g4.cm3, len(atoms))
        for z, mass in grams.items():
            built.AddElement(g4.G4NistManager.Instance().FindOrBuildElement(z), frac=float(mass / sum(grams.values())))
        self.kept.append(built)
        return built

    def _box(self, material: Any, half_width: float, half_length: float) -> Any:
        return self._volume(g4.G4Box("box", half_width, half_width, half_length), material)

    def _volume(self, solid: Any, material: Any) -> Any:
        volume = g4.G4LogicalVolume(solid, material, f"volume{len(self.kept)}")
        self.kept += [solid, volume]
        return volume

    def _place(self, volume: Any, mother: Any, centre: tuple[float, float, float], number: int = 0) -> Any:
        self.kept.append(g4.G4PVPlacement(None, g4.G4ThreeVector(*centre), volume, "placed", mother, False, number))
        return self.kept[-1]

    def _score(self, name: str, scorer: Any, volumes: list[Any]) -> None:
        sensor = g4.G4MultiFunctionalDetector(name)
        g4.G4SDManager.GetSDMpointer().AddNewDetector(sensor)
        sensor.RegisterPrimitive(scorer)
        for volume in volumes:
            self.SetSensitiveDetector(volume, sensor)
        self.kept += [sensor, scorer]
