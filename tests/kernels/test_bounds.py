"""Kernels check no index, so an overrun would corrupt memory in silence. Here they all run with Numba's checks on."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import psloc
from psloc.analyses.pet import projector
from psloc.analyses.pet.grid import Grid
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.engines.positronium import annihilate_one
from psloc.kernels.jit import inline

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"
# Every shape, one that reaches the bore's wall, and a metal that fluoresces.
PHANTOM = {
    "nuclide": "Na22",
    "regions": [
        {"shape": "cylinder", "diameter_mm": 30, "length_mm": 40, "activity_bq_per_ml": 2e4},
        {"shape": "box", "size_mm": [6, 4, 8], "centre_mm": [-8, 0, 0], "material": "Pb", "density_g_cm3": 11.3},
        {"shape": "ellipsoid", "diameters_mm": [6, 4, 12], "material": "bone", "activity_bq": 5e4},
        {"shape": "sphere", "diameter_mm": 4, "centre_mm": [4, 9, 9], "activity_bq": 1e5},
        {"shape": "point", "centre_mm": [4, 2, -9], "activity_bq": 2e4},
    ],
}


def run_the_kernels():
    for source, decay in (("Na22", "physical"), ("Ga68", "3gamma"), ("F18", "2gamma")):
        deposits = psloc.simulate(source, 3000, detector="kapae-aerogel", decay=decay, seed=1)
        # At this rate most events pile up.
        psloc.digitize(deposits, activity_bq=3e6, seed=1)
    psloc.locate(psloc.digitize(deposits, seed=1).slice(0, 300), regions=True)
    psloc.asymmetry(psloc.run("digitize", "Na22", 10_000, detector="kapae-cpt", seed=1), decays=1e5, seed=1)
    events = psloc.run("digitize", PHANTOM, 10_000, seed=1)
    psloc.image(events, attenuation=PHANTOM, method="window", voxel_mm=(2, 2, 4), updates=4)
    for delayed in (False, True):
        psloc.read(STORED / "raw/run.bin", calibration=STORED / "calibration.json", delayed=delayed)

    for detector, source in (("discovery-mi", "F18"), ("pals-bench", "I124"), ("inveon", PHANTOM)):
        psloc.digitize(psloc.simulate(source, 3000, detector=detector, seed=1), intrinsic=False, seed=1)

    psloc.simulate("intrinsic", 3000, detector="quadra", seed=1)

    # What only a picture of tracks, the training for PET and the Geant4 engine call.
    experiment = Experiment.of("kapae-aerogel", "Na22")
    engine = FastEngine(experiment, 1, with_firsts=True)
    engine(range(3000))
    for event in range(100):
        engine.tracks(event)
        annihilate_one(engine.tables[1], 3, 200.0, (0.0, 0.0, 1.0), np.uint64(1), event)
    Experiment.of("kapae-pet", PHANTOM).solids.decay_points(1, range(1000))

    # Lines that graze the image, miss it, or run along the voxels' edges.
    raster, image = projector.Raster.of(Grid((8, 10, 6), (1.0, 1.0, 2.0))), np.zeros(10 * 12 * 8, np.float32)
    lines, values = np.random.default_rng(0).integers(-14, 15, (20_000, 6)) / 2, np.ones(20_000, np.float32)
    projector.backward(raster, np.float32(lines), values, image)
    projector.forward(raster, np.float32(lines), image, values)


def kernels_not_run():
    package = Path(psloc.__file__).parent
    paths = [path for path in package.rglob("*.py") if "\n@kernel\n" in path.read_text()]
    assert paths
    modules = [import_module(".".join(path.relative_to(package.parent).with_suffix("").parts)) for path in paths]
    compiled = [one for module in modules for one in vars(module).values() if isinstance(one, Dispatcher)]
    return {one.__name__ for one in compiled if one.targetoptions.get("nogil") and not one.signatures}


def test_no_kernel_leaves_its_arrays(tmp_path):
    """Numba's cache can't tell checked kernels from others, so they get their own. Less optimising saves time."""
    checked = {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_OPT": "1",
        "NUMBA_LOOP_VECTORIZE": "0",
    }
    subprocess.run([sys.executable, __file__], env=os.environ | checked, check=True)


if __name__ == "__main__":
    with pytest.raises(IndexError):
        inline(lambda values: values[2])(np.zeros(4)[:2])
    run_the_kernels()
    assert not (missed := kernels_not_run()), f"add a use of {missed} to run_the_kernels"
