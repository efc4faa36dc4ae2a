"""Make tests/fixtures/geant4.npz, with which the tests guard the physics where Geant4 is not installed."""

from pathlib import Path

import numpy as np

import psloc
from psloc.design.validate.gaps import Histograms

ROOT = Path(__file__).parents[1]
DECAYS = 200_000
# Each case's detector, isotope and source position. The benchmark runs the same ones.
CASES = {
    "kapae-F18": ("kapae", "F18", (0, 0, 0)),
    "kapae-Na22": ("kapae", "Na22", (0, 0, 0)),
    "kapae-aerogel-Na22": ("kapae-aerogel", "Na22", (0, 0, 0)),
    "kapae-Ga68": ("kapae", "Ga68", (3, 2, 5)),
    **{
        f"{name}-{isotope}": (ROOT / "examples" / "detectors" / f"{name}.toml", isotope, position)
        for name, isotope, position in (
            ("lyso", "Ga68", (0, 0, 0)),
            ("plastic", "Sc44", (5, -3, 2)),
            ("csi", "C11", (0, 0, 0)),
            ("nai", "O15", (0, 0, 0)),
            ("gagg", "N13", (0, 0, 0)),
        )
    },
}


def main() -> None:
    arrays = {}
    for case, (detector, isotope, position) in CASES.items():
        table = psloc.simulate(
            isotope, DECAYS, detector=detector, position=position, engine="geant4", decay="2gamma", seed=1
        )
        arrays |= {f"{case}/{name}": counts for name, counts in Histograms.of(table.to_batches()).counts.items()}
    np.savez_compressed(ROOT / "tests" / "fixtures" / "geant4.npz", **arrays)


if __name__ == "__main__":
    main()
