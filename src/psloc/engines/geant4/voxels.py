"""A voxel map as Geant4 volumes: each run of one medium along z is a box. Only a worker imports this."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from psloc.engines.geant4.nesting import Outline, Place
from psloc.engines.geant4.volumes import Volumes
from psloc.engines.solids import Solids
from psloc.geometry.points import paint
from psloc.geometry.shapes import BOX

# A map that has more voxels, or that is oblique, is sampled on a grid of about this many cells.
MOST_CELLS = 3_000_000
# The medium of a cell that the map leaves as it was.
_UNPAINTED = 255


def _grid(solids: Solids, index: int, painted: list[int]) -> np.ndarray:
    """The media that the `painted` solids give to the cells of one map's box."""
    solid = solids.members[index]
    assert solid.labels is not None
    (low, high), axes = solid.bounds, abs(solid.to_world[:3, :3])
    is_along = axes > 1e-6 * axes.max(axis=0)
    counts = is_along @ solid.labels.shape
    if is_along.sum() > 3 or solid.labels.size > MOST_CELLS or len(painted) > 1:
        counts = np.ceil((high - low) / np.cbrt(np.prod(high - low) / MOST_CELLS)).astype(int)
    edges = (np.linspace(a, b, n + 1, dtype=np.float32) for a, b, n in zip(low, high, counts, strict=True))
    x, y, z = ((along[1:] + along[:-1]) / 2 for along in edges)
    media = np.full(counts, _UNPAINTED, np.uint8)
    for number in painted:
        paint(solids.table, number, x, y, z, media)
    return media


def _runs(media: np.ndarray, box: Outline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's centre, half size and medium."""
    cell_mm, starts = 2 * box.half_mm / media.shape, np.ones(media.shape, bool)
    starts[..., 1:] = media[..., 1:] != media[..., :-1]
    first = np.flatnonzero(starts)
    halves = np.full((len(first), 3), 0.5)
    halves[:, 2] *= np.diff(first, append=media.size)
    centres = np.column_stack(np.unravel_index(first, media.shape)) + halves
    return box.centre_mm - box.half_mm + cell_mm * centres, cell_mm * halves, media.ravel()[first]


def voxel_volumes(
    volumes: Volumes, solids: Solids, places: dict[int, Place], index: int
) -> Iterator[tuple[Any, np.ndarray]]:
    """Each volume of the map `index`, with the centres of its copies.

    Later solids are cut out of the runs. The map's box is cut out of earlier ones, so they are put back in its empty
    runs. Only where one of those is a map too, they are all painted on the grid.
    """
    outlines, within = {n: Outline.of(solids.members[n]) for n in places}, places[index].within
    met = [n for n in places if n > max(within, default=-1) and n != index and outlines[n].meets(outlines[index])]
    painted = [index]
    if any(solids.members[n].labels is not None for n in met if n < index):
        painted, met = [n for n in met if n < index] + painted, [n for n in met if n > index]
    centres, halves, media = _runs(_grid(solids, index, painted), outlines[index])

    is_near = np.array([outlines[n].near(centres, halves) & ((n > index) != (media == _UNPAINTED)) for n in met], bool)
    is_plain = ~is_near.reshape(len(met), len(media)).any(axis=0)
    for row in np.flatnonzero(~is_plain):
        run = Outline(BOX, centres[row], halves[row])
        meeting = [n for n in met if outlines[n].meets(run)]
        for layer in [n for n in meeting if n < index] if media[row] == _UNPAINTED else [index]:
            cuts = [outlines[n] for n in meeting if n > layer]
            if not any(cut.holds(run) for cut in cuts):
                medium = media[row] if layer == index else solids.media_of(solids.members[layer])[0]
                shape = volumes.cut(run, cuts, None if outlines[layer].holds(run) else outlines[layer])
                yield volumes.filled(shape, medium), run.centre_mm

    rows = np.flatnonzero(is_plain & (media != _UNPAINTED))
    _, firsts, kinds = np.unique([halves[rows, 2], media[rows]], axis=1, return_index=True, return_inverse=True)
    for kind, row in enumerate(rows[firsts]):
        shape = volumes.shape(Outline(BOX, centres[row], halves[row]))
        yield volumes.filled(shape, media[row]), centres[rows[kinds == kind]]
