"""A phantom's matter as Geant4 solids that do not overlap. Only a worker imports this."""

from collections.abc import Iterator
from typing import Any

import geant4_pybind as g4
import numpy as np

from psloc.engines.media import GAS
from psloc.engines.solids import Solid, Solids
from psloc.geometry.shapes import VOXELS, geant4_solid

# A Geant4 solid, its medium, and the places where it stands.
Piece = tuple[Any, int, list[Any]]


def _shape(solid: Solid) -> Any:
    name, sizes = geant4_solid(solid.shape, *np.diag(solid.to_world)[:3])
    return getattr(g4, name)("region", *sizes)


def _exact(solids: Solids, kept: list[Any]) -> Iterator[Piece]:
    """Each solid, less the later ones that meet it."""
    filled = [solid for solid in solids.members if solid.materials]
    for index, solid in enumerate(filled):
        shape, centre = _shape(solid), solid.to_world[:3, 3]
        for later in filled[index + 1 :]:
            if later.meets(solid.bounds):
                kept += [shape, _shape(later)]
                offset = g4.G4ThreeVector(*(later.to_world[:3, 3] - centre))
                shape = g4.G4SubtractionSolid("region", *kept[-2:], None, offset)
        yield shape, int(solids.media_of(solid)[0]), [centre]


def _columns(solids: Solids) -> Iterator[Piece]:
    """The fast engine's grid, with each run of one medium along z as a box."""
    media, (low, high) = solids.rasterised()
    cell_mm, starts = (high - low) / media.shape, np.ones(media.shape, bool)
    starts[..., 1:] = media[..., 1:] != media[..., :-1]
    first = np.flatnonzero(starts)
    lengths, medium = np.diff(first, append=media.size), media.ravel()[first]
    centres = np.column_stack(np.unravel_index(first, media.shape)) + 0.5
    centres[:, 2] += (lengths - 1) / 2
    for length, number in np.unique([lengths, medium], axis=1).T:
        box = g4.G4Box("run", *(cell_mm * (1, 1, length) / 2))
        yield box, int(number), (low + cell_mm * centres[(lengths == length) & (medium == number)]).tolist()


def phantom_pieces(solids: Solids, kept: list[Any]) -> Iterator[Piece]:
    """`kept` takes what must outlive the call."""
    has_voxels = any(solid.shape == VOXELS for solid in solids.members)
    return (piece for piece in (_columns(solids) if has_voxels else _exact(solids, kept)) if piece[1] != GAS)
