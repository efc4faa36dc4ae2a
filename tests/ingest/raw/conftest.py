"""Raw runs of the small detector in the stored calibration."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import DATA

import psloc
from psloc.ingest.raw.calibration import Calibration
from psloc.ingest.raw.rehearsal import HEADER, RECORD

STORED = DATA / "format-1" / "calibration.json"
SMALL = Calibration.load(STORED).detector.with_readout(gain_spread=0.0)


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """A long run, and two short ones with dark counts."""
    folder, deposits = tmp_path_factory.mktemp("runs"), psloc.simulate("Na22", 36_000, detector=SMALL, seed=5)

    def recorded(start, count, **flaws):
        path = psloc.export(deposits.slice(start, count), folder / f"{start}.BIN", seed=start, **flaws)
        return np.fromfile(path, RECORD, offset=2)

    return SimpleNamespace(
        long=recorded(0, 30_000), one=recorded(30_000, 3000, dark_hz=300), other=recorded(33_000, 3000, dark_hz=300)
    )


@pytest.fixture
def saved(tmp_path):
    def save(*parts):
        paths = [tmp_path / f"part{index}.BIN" for index in range(len(parts))]
        for path, part in zip(paths, parts, strict=True):
            path.write_bytes(HEADER + part.tobytes())
        return paths

    return save
