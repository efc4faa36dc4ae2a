"""The nine distributions on which two simulations are compared, and the gaps between them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, numbers, true_positions

TOLERANCE = 0.015
# Kolmogorov's statistic, in units of √(1/n₁ + 1/n₂), that chance passes in one of nine gaps once in a thousand runs.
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


def gaps(first: Histograms, second: Histograms) -> list[dict[str, Any]]:
    """The largest difference between each pair of cumulative distributions, and what is allowed at these sample sizes.

    The hits of one decay are not independent, so a sample counts as no larger than its number of decays. An observable
    that either sample lacks has no gap, and does not agree.
    """
    rows = []
    for name in OBSERVABLES:
        a, b = first.counts[name], second.counts[name]
        row: dict[str, Any] = {"observable": name, "gap": None, "allowed": TOLERANCE, "agrees": False}
        if a.any() and b.any():
            gap = float(abs(np.cumsum(a) / a.sum() - np.cumsum(b) / b.sum()).max())
            chance = _CHANCE * np.sqrt(1 / min(a.sum(), first.decays) + 1 / min(b.sum(), second.decays))
            allowed = float(np.hypot(TOLERANCE, chance))
            row |= {"gap": gap, "allowed": allowed, "agrees": gap <= allowed}
        rows.append(row)
    return rows
