"""The image that a reconstruction starts from: where positrons would annihilate if the body were evenly active.

OSEM keeps those details of its start that the PSF can't resolve. From a flat start a body's edges therefore show Gibbs
ringing, and from this one they do not.
"""

import numpy as np

from psloc.analyses.pet.grid import Grid
from psloc.core.columns import true_positions
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.solids import Solid, Solids
from psloc.setup.detector import Detector
from psloc.setup.point_source import PointSource

# Elsewhere the image starts at this share, so that activity outside the body map can still appear.
_OUTSIDE = 0.003
# Of the simulation that shows where positrons annihilate.
_DECAYS = 1_000_000
# A grid with fewer voxels than this can afford to be made four times finer, and any other twice.
_SMALL_GRID = 2e5
# The search for the positrons' range: its steps, the bounds on each one's factor, and the power that damps it.
_RANGE_STEPS, _RANGE_FACTORS, _RANGE_DAMPING = 4, (0.4, 2), 0.7
# The few annihilations on the walls are smoothed by a σ, across and along z, of the bore's half width over these.
_WALL_SMOOTHING = (8, 6)


def start_image(grid: Grid, body: Solids | None, detector: Detector, nuclide: str) -> tuple[Grid, np.ndarray]:
    """On a finer grid if there is a body, so that its edges are sharp."""
    fine = grid.finer(4 if np.prod(grid.shape) < _SMALL_GRID else 2)
    filled = (body.media_at(fine.axes()) > 0).astype(np.float32) if body else np.zeros(1)
    if not body or not filled.any():
        return grid, np.ones(grid.shape, np.float32)

    # Positrons that leave the body annihilate on the walls. A simulation gives their share. Where they came from is
    # given by the Gaussian range kernel that carries the same share out of the body.
    solids = Solids([*body.cold(), Solid.of_voxels("the body", fine.volume(filled))])
    engine = Engine(Experiment(detector, PointSource(nuclide=nuclide), "2gamma", solids=solids), 0)
    points, half_bore = true_positions(engine(range(_DECAYS))), detector.geometry.cavity_half_size_mm[0]
    points = points[np.isfinite(points[:, 0])]
    escapes = points[abs(points[:, :2]).max(axis=1) > half_bore - 1e-3]
    escape_share, range_mm = len(escapes) / len(points), 1.0
    for _ in range(_RANGE_STEPS):
        lost = filled * (1 - fine.blurred(filled, (range_mm, range_mm))).clip(0)
        share = float(lost.sum(dtype=float) / filled.sum(dtype=float)) + 1e-6
        range_mm *= np.clip(escape_share / share, *_RANGE_FACTORS) ** _RANGE_DAMPING

    edges = [np.append(axis - mm / 2, axis[-1] + mm / 2) for axis, mm in zip(fine.axes(), fine.voxel_mm, strict=True)]
    escapes[:, :2] = escapes[:, :2].clip(-half_bore, half_bore)
    counts = np.histogramdd(escapes, edges)[0].astype(np.float32)
    wall, width_mm = counts.any(axis=2, keepdims=True) * np.ones_like(counts), [half_bore / n for n in _WALL_SMOOTHING]
    on_wall = wall * fine.blurred(counts, width_mm) / (fine.blurred(wall, width_mm) + 1e-9)
    return fine, filled - lost * min(escape_share / share, 1) + on_wall * float(filled.sum() / len(points)) + _OUTSIDE
