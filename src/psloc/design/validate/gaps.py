"""The nine distributions on which two simulations are compared, and the gaps between them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, numbers, true_positions
from psloc.report.result import Row, entry

# The gap that is allowed between two samples of unlimited size.
TOLERANCE = 0.015
# A critical value of Kolmogorov's statistic: by chance, one of nine gaps exceeds it once in a thousand runs.
_CHANCE = 2.2


class Observable(NamedTuple):
    label: str
    edges: np.ndarray


_KEV, _MM = np.arange(5, 6000, 10), np.arange(-80, 81)
OBSERVABLES = {
    "hit_energy": Observable("energy per crystal hit (keV)", _KEV),
    "total_energy": Observable("total energy in crystals (keV)", _KEV),
    "film_energy": Observable("energy in the film (keV)", _KEV),
    "crystals_hit": Observable("number of crystals hit", np.arange(-0.5, 512)),
    "crystal": Observable("crystal number", np.arange(-0.5, 2 * 128**2)),
    "hit_z": Observable("hit z (mm)", _MM),
    "annihilation_x": Observable("annihilation x (mm)", _MM),
    "annihilation_y": Observable("annihilation y (mm)", _MM),
    "annihilation_z": Observable("annihilation z (mm)", _MM),
}


class Histograms(NamedTuple):
    """Each has a first and a last bin for what lies beyond its edges."""

    decays: int
    counts: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, chunks: Iterable[pa.RecordBatch]) -> "Histograms":
        decays, counts = 0, {name: np.zeros(len(edges) + 1, int) for name, (_, edges) in OBSERVABLES.items()}
        for chunk in chunks:
            hits, truth = Hits.of(chunk), true_positions(chunk)
            energies = (hits.energy_kev, hits.sum(hits.energy_kev), numbers(chunk["trigger_kev"]))
            values = (*energies, np.diff(hits.offsets), hits.crystal, hits.z_mm, *truth[np.isfinite(truth[:, 0])].T)
            for (name, (_, edges)), found in zip(OBSERVABLES.items(), values, strict=True):
                # The bins are even, so no search is needed.
                place = (found.astype(float) - edges[0]) / (edges[1] - edges[0]) + 1
                counts[name] += np.bincount(place.clip(0, len(edges)).astype(np.intp), minlength=len(edges) + 1)
            decays += len(chunk)
        return cls(decays, counts)


class Gap(Row):
    observable: str = entry("What is compared, such as hit_energy")
    gap: float | None = entry("The Kolmogorov–Smirnov distance, or None if either sample lacks the observable")
    allowed: float = entry("The largest gap that agrees, at these sample sizes")
    agrees: bool = entry("Whether there is a gap, and it is allowed")


def gaps(first: Histograms, second: Histograms) -> list[Gap]:
    """For cumulative distributions F: gap = max |F₁ − F₂|, and allowed² = TOLERANCE² + _CHANCE² (1/n₁ + 1/n₂).

    The hits of one decay are not independent, so n is no larger than the sample's number of decays.
    """
    rows = []
    for name in OBSERVABLES:
        a, b = first.counts[name], second.counts[name]
        gap, allowed = None, TOLERANCE
        if a.any() and b.any():
            gap = float(abs(np.cumsum(a) / a.sum() - np.cumsum(b) / b.sum()).max())
            chance = _CHANCE * np.sqrt(1 / min(a.sum(), first.decays) + 1 / min(b.sum(), second.decays))
            allowed = float(np.hypot(TOLERANCE, chance))
        rows.append(Gap(observable=name, gap=gap, allowed=allowed, agrees=gap is not None and gap <= allowed))
    return rows
