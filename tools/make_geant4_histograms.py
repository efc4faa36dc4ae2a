"""Make tests/fixtures/geant4.npz, with which the tests guard the physics where Geant4 is not installed.

Given the names of cases, it makes only those again.
"""

import sys
from pathlib import Path

import numpy as np

import psloc
from psloc.design.validate.gaps import OBSERVABLES, Gap, Histograms, gaps

ROOT = Path(__file__).parents[1]
STORED, FILES = ROOT / "tests" / "fixtures" / "geant4.npz", ROOT / "tests" / "fixtures" / "geant4-cases"
# Each case's detector, source and position. The benchmark runs the same ones.
SQUARE_CASES = {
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
CASES = SQUARE_CASES | {
    "j-pet-vial": ("j-pet", FILES / "vial.toml", None),
    "shielded-bench-Na22": (FILES / "shielded-bench.toml", "Na22", None),
    "quadra-torso": ("quadra", FILES / "torso.toml", None),
    "inveon-needle": ("inveon", FILES / "needle.toml", None),
    "pals-bench-Na22": ("pals-bench", "Na22", None),
}
SQUARE_DECAYS, OTHER_DECAYS = 200_000, 100_000
# In a square array, all that lies further out along an axis shares one bin.
SQUARE_REACH_MM = 80


def simulated(case: str, decays: int, **options: object) -> Histograms:
    detector, source, position = CASES[case]
    table = psloc.simulate(source, decays, detector=detector, position=position, decay="2gamma", **options)
    counts = dict(Histograms.of(table.to_batches()).counts)
    for name in ("hit_z", "annihilation_x", "annihilation_y", "annihilation_z") if case in SQUARE_CASES else ():
        low, high = OBSERVABLES[name].bins(np.array([-1, 1]) * (SQUARE_REACH_MM + 0.5))
        counts[name] = np.bincount(np.arange(len(counts[name])).clip(low, high), counts[name]).astype(int)
    return Histograms(decays, counts)


def stored(case: str) -> Histograms:
    with np.load(STORED) as arrays:
        counts = {name: arrays[f"{case}/{name}"] for name in OBSERVABLES if f"{case}/{name}" in arrays}
    return Histograms(int(counts["crystals_hit"].sum()), counts)


def gaps_to_stored(case: str, decays: int, seed: int) -> list[Gap]:
    """Between the fast engine and the stored histograms."""
    return gaps(simulated(case, decays, seed=seed), stored(case))


def main() -> None:
    arrays = dict(np.load(STORED)) if sys.argv[1:] else {}
    for case in sys.argv[1:] or CASES:
        made = simulated(case, SQUARE_DECAYS if case in SQUARE_CASES else OTHER_DECAYS, engine="geant4", seed=1)
        arrays |= {f"{case}/{name}": counts for name, counts in made.counts.items()}
    np.savez_compressed(STORED, **arrays)


if __name__ == "__main__":
    main()
