"""The image that a reconstruction starts from: where positrons would annihilate if the body were evenly active.

MLEM leaves as they were the details that the scanner can't resolve. From a flat start a body's edges therefore ring,
and from this one they do not.
"""

import numpy as np

from psloc.analyses.pet.grid import Grid
from psloc.core.columns import true_positions
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.engines.solids import Solid, Solids
from psloc.setup.detector import Detector
from psloc.setup.point_source import PointSource

# Elsewhere the image starts at this share, so that activity outside the body map can still appear.
OUTSIDE = 0.003
_DECAYS = 1_000_000


def start_image(grid: Grid, body: Solids | None, detector: Detector, nuclide: str) -> tuple[Grid, np.ndarray]:
    """On a finer grid if there is a body, so that its edges are sharp."""
    fine = grid.finer(4 if np.prod(grid.shape) < 2e5 else 2)
    filled = (body.media_at(fine.axes()) > 0).astype(np.float32) if body else np.zeros(1)
    if not body or not filled.any():
        return grid, np.ones(grid.shape, np.float32)

    # Positrons that leave the body fly to the walls. The engine says how many, and a blur that loses as many, whence.
    solids = Solids([*body.cold(), Solid.of_voxels("the body", fine.volume(filled))])
    engine = FastEngine(Experiment(detector, PointSource(nuclide=nuclide), "2gamma", solids=solids), 0)
    points, half_bore = true_positions(engine(range(_DECAYS))), detector.geometry.cavity_half_size_mm[0]
    points = points[np.isfinite(points[:, 0])]
    on_walls = points[abs(points[:, :2]).max(axis=1) > half_bore - 1e-3]
    escaped, range_mm = len(on_walls) / len(points), 1.0
    for _ in range(4):
        lost = filled * (1 - fine.blurred(filled, (range_mm, range_mm))).clip(0)
        share = float(lost.sum(dtype=float) / filled.sum(dtype=float)) + 1e-6
        range_mm *= np.clip(escaped / share, 0.4, 2) ** 0.7

    edges = [np.append(axis - mm / 2, axis[-1] + mm / 2) for axis, mm in zip(fine.axes(), fine.voxel_mm, strict=True)]
    on_walls[:, :2] = on_walls[:, :2].clip(-half_bore, half_bore)
    counts = np.histogramdd(on_walls, edges)[0].astype(np.float32)
    wall, width_mm = counts.any(axis=2, keepdims=True) * np.ones_like(counts), (half_bore / 8, half_bore / 6)
    glow = wall * fine.blurred(counts, width_mm) / (fine.blurred(wall, width_mm) + 1e-9)
    return fine, filled - lost * min(escaped / share, 1) + glow * float(filled.sum() / len(points)) + OUTSIDE
