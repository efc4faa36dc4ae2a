"""Elastic and multiple scattering of electrons and positrons."""

from functools import cache

import numpy as np

from psloc.physics.charged import beta_squared
from psloc.physics.constants import ELECTRON_KEV, ELECTRON_RADIUS_MM, FINE_STRUCTURE
from psloc.physics.elements import element_table, interpolate_rows
from psloc.physics.materials import Material
from psloc.physics.sampling import bin_means

_ORDERS = 320
# Angles are held as μ = sin²(θ/2) = (1 − cos θ)/2.
_SINGLE_EDGES = np.append(0, np.concatenate([np.geomspace(1e-9, 0.02, 200)[:-1], np.linspace(0.02**0.5, 1, 120) ** 2]))
_SINGLE = (_SINGLE_EDGES[1:] + _SINGLE_EDGES[:-1]) / 2
_MULTIPLE_EDGES = np.linspace(0, 1, 385) ** 4


@cache
def _legendre() -> tuple[np.ndarray, np.ndarray]:
    """P_l at the single-scattering angles, and (l + ½)∫P_l dcosθ over each multiple-scattering bin."""
    single = np.polynomial.legendre.legvander(1 - 2 * _SINGLE, _ORDERS - 1)
    edge = np.polynomial.legendre.legvander(1 - 2 * _MULTIPLE_EDGES, _ORDERS)
    primitive = (edge[:, 1:] - np.column_stack([np.zeros(len(edge)), edge[:, :-2]])) / 2
    taper = np.exp(-8 * (np.arange(_ORDERS) / _ORDERS) ** 4)
    return single, -np.diff(primitive, axis=0) * taper


def _collisions(material: Material, kev: np.ndarray, positron: bool) -> np.ndarray:
    """Elastic collisions per mm, by energy and angle: Mott's cross-section with Molière's screening.

    Z(Z + 1) in place of Z² stands for the deflection by the atom's electrons.
    """
    beta2 = beta_squared(kev)[:, None]
    momentum2 = ((1 + kev / ELECTRON_KEV) ** 2 - 1)[:, None]
    total = np.zeros((len(kev), len(_SINGLE)))
    for z, atoms in material.atoms_per_mm3.items():
        screening = (FINE_STRUCTURE * z ** (1 / 3) / 1.7707) ** 2 / momentum2
        screening = screening * (1.13 + 3.76 * (FINE_STRUCTURE * z) ** 2 / beta2)
        rutherford = -np.diff(1 / (_SINGLE_EDGES + screening))
        ratios = element_table("mott")[z - 1, int(positron)]
        ratios = np.array([np.interp(np.sqrt(_SINGLE), element_table("mott_half_sine"), row) for row in ratios])
        total += atoms * z * (z + 1) * rutherford * interpolate_rows(kev, element_table("mott_kev"), ratios)
    return np.pi * ELECTRON_RADIUS_MM**2 * total / (momentum2 * beta2)


def transport_path(material: Material, kev: np.ndarray, positron: bool) -> np.ndarray:
    """The first transport mean free path in mm, over which ⟨cos θ⟩ falls to 1/e."""
    return 1 / (_collisions(material, kev, positron) @ (2 * _SINGLE))


def deflection_cosines(material: Material, kev: np.ndarray, mm: np.ndarray, positron: bool, count: int) -> np.ndarray:
    """For each energy, `count` equally likely values of cos θ after a path of `mm` (Goudsmit and Saunderson)."""
    single, multiple = _legendre()
    collisions = _collisions(material, kev, positron) * mm[:, None]
    unscattered = np.exp(-collisions.sum(axis=1, keepdims=True))
    chance = (np.exp(-collisions @ (1 - single)) - unscattered) @ multiple.T
    chance = np.diff(np.maximum.accumulate(np.cumsum(chance, axis=1), axis=1), prepend=0).clip(0)
    chance[:, :1] += unscattered
    cosine = 1 - _MULTIPLE_EDGES[1:] - _MULTIPLE_EDGES[:-1]
    return np.array([bin_means(cosine, row, count) for row in chance])
