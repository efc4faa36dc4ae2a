"""The lifetime spectrum and its Poisson-likelihood fit."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from iminuit import Minuit
from iminuit.cost import poisson_chi2
from scipy.special import log_ndtr, ndtr

from psloc.errors import InputError
from psloc.events import Hits, numbers
from psloc.physics.constants import ELECTRON_KEV

WINDOW_KEV = (250.0, 650.0)
ENERGY_EDGES = np.linspace(*WINDOW_KEV, 9)
LEAST_EVENTS = 200


def time_edges(sigma_ns: float, first_ns: float, last_ns: float) -> np.ndarray:
    """A third of the resolution wide at the peak, and wider and wider away from it."""
    scale = 8 * max(sigma_ns, 0.05)
    low, high = np.arcsinh(np.array([first_ns, last_ns]) / scale)
    return scale * np.sinh(np.linspace(low, high, round(24 * (high - low)) + 1))


def spectrum(events: pa.RecordBatch, edges: np.ndarray) -> np.ndarray:
    """Counts by energy and time, of each event's hit nearest to 511 keV.

    The hit is chosen without its time, so each component keeps its shape. A nuclear photon's hit adds a prompt one.
    """
    hits, time = Hits.of(events), numbers(events["time_ns"].flatten())
    distance, lit = abs(hits.energy_kev - ELECTRON_KEV), np.diff(hits.offsets) > 0
    nearest = np.full(hits.rows, np.inf)
    nearest[lit] = np.minimum.reduceat(distance, hits.offsets[:-1][lit])
    chosen = distance == nearest[hits.row]
    return np.histogram2d(hits.energy_kev[chosen], time[chosen], (ENERGY_EDGES, edges))[0]


class LifetimeFit(NamedTuple):
    """`parts` has the expected counts of the prompt peak, of each component and of the background."""

    results: dict[str, Any]
    edges: np.ndarray
    counts: np.ndarray
    parts: np.ndarray
    pulls: np.ndarray


def _parts(values: np.ndarray, edges: np.ndarray, by_energy: np.ndarray) -> np.ndarray:
    """The resolution is a Gaussian for each class of energy, with a σ that grows as 1/√E."""
    zero, sigma, background, prompt, *components = values
    sigmas = sigma * np.sqrt(ELECTRON_KEV / ((ENERGY_EDGES[1:] + ENERGY_EDGES[:-1]) / 2))[:, None]
    u = (edges - zero) / sigmas
    running = [prompt * ndtr(u)]
    for events, lifetime in zip(components[::2], components[1::2], strict=True):
        ratio = sigmas / lifetime
        running.append(events * (ndtr(u) - np.exp(ratio * (ratio / 2 - u) + log_ndtr(u - ratio))))
    return np.array([*(np.diff(by_energy @ part).clip(0) for part in running), background * np.diff(edges)])


def fit_lifetimes(counts_by_energy: np.ndarray, edges: np.ndarray, sigma_ns: float, components: int) -> LifetimeFit:
    """A prompt peak, `components` exponentials, both under the resolution, and a flat background of randoms."""
    counts, total = counts_by_energy.sum(axis=0), counts_by_energy.sum()
    if total < LEAST_EVENTS:
        raise InputError(
            f"{total:.0f} events have a hit of {WINDOW_KEV[0]:g} to {WINDOW_KEV[1]:g} keV, and a fit needs "
            f"{LEAST_EVENTS}"
        )
    by_energy, widths, sigma_ns = counts_by_energy.sum(axis=1) / total, np.diff(edges), max(sigma_ns, 0.05)
    peak = float(edges[np.argmax(counts / widths)])
    early = edges[1:] < peak - 7 * sigma_ns
    start = {
        "zero_ns": peak,
        "sigma_ns": sigma_ns,
        "background_per_ns": (counts[early].sum() + 0.1) / max(widths[early].sum(), 1),
        "prompt": 0.7 * total,
    }
    for number, lifetime in enumerate(np.geomspace(120, 2, components), 1):
        start |= {f"events_{number}": 0.3 * total / components, f"lifetime_{number}": lifetime}

    def deviance(values: np.ndarray) -> float:
        return float(poisson_chi2(counts, _parts(values, edges, by_energy).sum(axis=0) + 1e-9))

    minuit = Minuit(deviance, np.array(list(start.values())), name=list(start))
    minuit.errordef = Minuit.LEAST_SQUARES
    for name in list(start)[1:]:
        minuit.limits[name] = (0.02, 5000) if name.startswith(("lifetime", "sigma")) else (0, None)
    minuit.migrad()
    # A parameter at zero has no curvature to give an error, and would spoil the others'.
    at_zero = [name for name in ("background_per_ns", "prompt") if minuit.values[name] < 0.1 * minuit.errors[name]]
    limits = {name: minuit.errors[name] for name in at_zero}
    minuit.fixed[at_zero] = True
    minuit.migrad().hesse()

    def measured(name: str, key: str, scale: float = 1.0) -> dict[str, float]:
        return {key: minuit.values[name] / scale, f"{key}_error": limits.get(name, minuit.errors[name]) / scale}

    parts = _parts(np.array(minuit.values), edges, by_energy)
    expected = parts.sum(axis=0) + 1e-9
    # Signed roots of the deviance, which stay near a unit Gaussian at low counts.
    pulls = np.sign(counts - expected) * np.sqrt(
        2 * (expected - counts + counts * np.log(np.maximum(counts, 1) / expected)).clip(0)
    )
    found = [
        measured(f"lifetime_{n}", "lifetime_ns") | measured(f"events_{n}", "share", total)
        for n in range(1, components + 1)
    ]
    results = {
        "events": int(total),
        "converged": bool(minuit.valid),
        "components": sorted(found, key=lambda component: component["lifetime_ns"]),
        **measured("prompt", "prompt_share", total),
        **{
            key: value
            for name in ("zero_ns", "sigma_ns", "background_per_ns")
            for key, value in measured(name, name).items()
        },
        "deviance": minuit.fval,
        "degrees_of_freedom": int((expected > 0.5).sum() - minuit.nfit),
    }
    order = np.argsort([minuit.values[f"lifetime_{n}"] for n in range(1, components + 1)])
    return LifetimeFit(results, edges, counts, parts[[0, *(order + 1), -1]], pulls)
