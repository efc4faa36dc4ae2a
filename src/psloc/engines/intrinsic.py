"""The ¹⁷⁶Lu in crystals of lutetium, as a source."""

import math

import numpy as np

from psloc.core.errors import InputError
from psloc.engines.solids import Solid, Solids, stretch
from psloc.geometry.lattice import Lattice
from psloc.geometry.shapes import BOX, CYLINDER
from psloc.physics.materials import AIR
from psloc.physics.nuclides import nuclides
from psloc.setup.detector import Detector

# Of natural lutetium's atoms, by IUPAC.
ABUNDANCE = 0.02599
# Turns a unit cylinder from along z to along x.
_ALONG_X = np.eye(4)[[2, 0, 1, 3]]


def intrinsic_bq_per_mm3(lattice: Lattice) -> float:
    nuclide = nuclides()["Lu176"]
    return lattice.material.atoms_per_mm3.get(nuclide.z, 0.0) * ABUNDANCE * math.log(2) / nuclide.half_life_s


def intrinsic_solids(detector: Detector) -> Solids:
    """They only say where the decays happen. The crystals' matter is the detector's."""
    members = []
    for lattice in detector.geometry.lattices:
        if bq_per_mm3 := intrinsic_bq_per_mm3(lattice):
            shape, turn, share = (CYLINDER, _ALONG_X, math.pi / 4) if lattice.is_round else (BOX, np.eye(4), 1)
            bq = bq_per_mm3 * share * math.prod(lattice.crystal_mm) * lattice.per_module * lattice.ring
            crystal = stretch(lattice.crystal_mm, lattice.centre_mm) @ turn
            members.append(Solid(lattice.label, shape, crystal, bq, lattice=lattice))
            if lattice.hollow_mm and all(lattice.hollow_mm):
                members.append(Solid("the cavity", BOX, stretch(2 * np.array(lattice.hollow_mm), (0, 0, 0)), 0, (AIR,)))
    if not members:
        raise InputError(f"the source intrinsic is the crystals' own ¹⁷⁶Lu, and {detector.name!r} has no lutetium")
    return Solids(members)
