"""Detectors and deposits that are made by hand."""

import numpy as np
import pyarrow as pa

import psloc
from psloc.core.columns import Hits, measured_columns

# Six modules of two blocks, each of 4 × 4 crystals.
ARRAY = {
    "material": "BGO",
    "crystal_mm": [20, 4, 4],
    "count": [1, 4, 4],
    "blocks": [1, 1, 2],
    "block_pitch_mm": [20, 16, 17],
    "centre_mm": [30, 0, 0],
    "ring": 6,
}
BLOCK, MODULE = 16, 32
EXACT = {"energy_fwhm": 0, "time_sigma_ns": 0}


def ring(trigger="coincidence", material="BGO", **readout):
    tables = {"arrays": [ARRAY | {"material": material}], "trigger": {"kind": trigger}, "readout": EXACT | readout}
    return psloc.load_detector(tables)


def alike(detector, hits, rows=1, offset_mm=(0, 0, 0)):
    """Copies of one decay, whose hits are (crystal, keV, ns), at an offset along their crystals' own axes."""
    crystal, kev, ns = (np.tile(values, rows) for values in np.array(hits, np.float32).T)
    crystal, geometry = crystal.astype(np.int32), detector.geometry
    points = (geometry.centre_mm[crystal] + np.array(offset_mm) @ geometry.axes[crystal]).astype(np.float32)
    lists = Hits(np.arange(0, len(crystal) + 1, len(hits), dtype=np.int32), crystal, kev, points[:, 2].copy())
    return pa.record_batch(measured_columns(np.arange(rows), lists, np.zeros(rows, np.float32), ns, points[:, :2]))


def flat(events, name):
    return events[name].flatten().to_numpy()
