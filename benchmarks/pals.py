"""The pulls of ortho-positronium's lifetime and intensity in `pals-bench`, as in docs/lifetimes.md.

Usage: python benchmarks/pals.py [SEEDS] [DECAYS]
"""

import sys
import tomllib

import numpy as np

import psloc
from psloc.data.dataset import Dataset
from psloc.setup.load_detector import PRESETS

# Where the sample is stated, its lifetime in ns and fraction, the true time resolution in ns, and the activity in Bq.
CASES = [
    ("region", 3.5, 0.4, 0.07, 5e5),
    ("solid", 1.2, 0.1, 0.07, 0),
    ("body", 2, 0.25, 0.035, 3e6),
    ("solid", 2, 0.3, 0.15, 0),
    ("region", 1.2, 0.4, 0.03, 5e5),
    ("solid", 3.5, 0.1, 0.07, 1e6),
]


def pulls(where: str, ns: float, fraction: float, sigma_ns: float, bq: float, decays: float, seed: int) -> list[float]:
    bench = tomllib.loads(PRESETS["pals-bench"].read_text(encoding="utf-8"))
    stated_ns, bench["readout"]["time_sigma_ns"] = bench["readout"]["time_sigma_ns"], sigma_ns
    sample = {"para_fraction": fraction / 3, "ortho_fraction": fraction, "ortho_lifetime_ns": ns}
    regions = [{"shape": "box", "size_mm": [14, 14, 6], "material": "pmma"}]
    if where == "solid":
        bench["solids"][0]["positronium"] |= sample
    elif where == "region":
        regions[0]["positronium"] = sample
        regions.append({"shape": "cylinder", "material": "kapton", "diameter_mm": 10, "length_mm": 0.025})
    else:
        bench["positronium"] = {"body": sample}
    phantom = {"nuclide": "Na22", "regions": [*regions, {"shape": "point", "activity_bq": bq}]}
    source = "Na22" if where == "solid" else phantom
    events = psloc.run("digitize", source, decays, detector=bench, activity_bq=bq, seed=seed)
    provenance = Dataset(events).provenance
    stated = provenance.model_copy(update={"detector": provenance.detector.with_readout(time_sigma_ns=stated_ns)})
    found = psloc.lifetime(events.replace_schema_metadata(stated.metadata())).components[-1]
    return [(found.lifetime_ns - ns) / found.lifetime_ns_error, (found.intensity - fraction) / found.intensity_error]


def main(seeds: float = 4, decays: float = 1e7) -> None:
    every = []
    for number, case in enumerate(CASES):
        every += (found := [pulls(*case, decays, 100 + 10 * seed + number) for seed in range(int(seeds))])
        print(case, "mean pulls", np.mean(found, axis=0).round(2), flush=True)
    print("all: mean", np.mean(every, axis=0).round(2), "width", np.std(every, axis=0, ddof=1).round(2))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
