"""All that a particle can meet in an experiment, with its media numbered. Both engines build their world from this."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from psloc.engines.media import Medium
from psloc.engines.solids import Solid, Solids, solids_of, stretch
from psloc.geometry.lattice import Lattice
from psloc.geometry.shapes import BOX
from psloc.physics.materials import PEN
from psloc.setup.detector import WORLD_MARGIN_MM

if TYPE_CHECKING:
    from psloc.engines.experiment import Experiment


class FilledLattice(NamedTuple):
    lattice: Lattice
    first_crystal: int
    crystal_medium: int
    filler_medium: int


class Matter:
    """`solids` are the detector's, then the phantom's, then the aerogel and the film, and a later one holds.

    A module holds over them all, which only a voxel map's empty corners can need. `film` is its place in `solids`.
    """

    def __init__(self, experiment: "Experiment") -> None:
        detector, fates = experiment.detector, experiment.detector.positronium
        members = [solids_of(solid, f"solid {n}", detector)[0] for n, solid in enumerate(detector.solids, 1)]
        if experiment.solids and experiment.source.kind != "intrinsic":
            members += [one._replace(annihilation=one.annihilation or fates.body) for one in experiment.solids.cold()]
        for slab in detector.stack:
            is_film = slab.label == "the film"
            material, fate = (PEN, fates.film) if is_film else (detector.aerogel_substance, fates.aerogel)
            members.append(Solid(slab.label, BOX, stretch(2 * slab.half_mm, slab.centre_mm), 0.0, (material,), fate))
        self.film = len(members) - 1 if detector.film_half_mm else None

        gas, pairs = Medium(detector.gas, fates.gas), []
        for lattice, part in zip(detector.geometry.lattices, detector.parts, strict=True):
            fate = fates.of(getattr(part, "filler", None) or "polyester")
            filler = Medium(lattice.filler, fate) if lattice.filler else gas
            pairs.append((Medium(lattice.material, fates.crystal), filler))
        self.solids = Solids(members, [gas, *(medium for pair in pairs for medium in pair)])
        self.media = self.solids.media
        self.lattices = [
            FilledLattice(lattice, int(first), *map(self.media.index, pair))
            for lattice, first, pair in zip(detector.geometry.lattices, detector.geometry.starts, pairs, strict=False)
        ]

        places = [solid.bounds for solid in experiment.solids.members] if experiment.solids else []
        reach = max(np.abs(place).max() for place in (*places, getattr(experiment.source, "position_mm", 0)))
        # Half the side of the cube beyond which a particle is lost.
        self.world_half_mm = max(detector.world_half_mm, float(reach) + WORLD_MARGIN_MM)
