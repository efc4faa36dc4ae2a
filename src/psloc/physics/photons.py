"""How photons interact with a material: attenuation, scattering angles and K fluorescence."""

from typing import NamedTuple

import numpy as np

from psloc.physics.constants import BARN_MM2, ELECTRON_KEV, HC_KEV_ANGSTROM
from psloc.physics.elements import element_table
from psloc.physics.materials import Material


class Attenuation(NamedTuple):
    """Interactions per mm."""

    photoelectric: np.ndarray
    compton: np.ndarray
    rayleigh: np.ndarray
    pair: np.ndarray


def cross_sections(z: int, kev: np.ndarray) -> np.ndarray:
    """An atom's four cross-sections in mm², in the order of `Attenuation`."""
    start = element_table("photon_start")
    grid, *columns, pair = element_table("photon")[start[z - 1] : start[z]].T
    found = [np.exp(np.interp(np.log(kev), np.log(grid), np.log(column))) for column in columns]
    # Pair production is smooth once the cube law at its threshold is divided out.
    open_rows = pair > 0
    smooth = pair[open_rows] / (1 - 2 * ELECTRON_KEV / grid[open_rows]) ** 3
    found.append(np.interp(kev, grid[open_rows], smooth) * np.maximum(1 - 2 * ELECTRON_KEV / kev, 0) ** 3)
    return BARN_MM2 * np.array(found)


def attenuation(material: Material, kev: np.ndarray) -> Attenuation:
    return Attenuation(*np.sum([n * cross_sections(z, kev) for z, n in material.atoms_per_mm3.items()], axis=0))


def fluorescence(material: Material, z: int, kev: np.ndarray) -> np.ndarray:
    """Absorptions per mm that give a K X-ray of element `z`."""
    vacancies = cross_sections(z, kev)[0] * element_table("k_share")[z - 1] * (kev > element_table("k_edge_kev")[z - 1])
    return material.atoms_per_mm3[z] * vacancies * element_table("k_line_chance")[z - 1].sum()


def photoelectron_density(kev: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    """dσ/dcosθ up to a factor, by energy and angle: Sauter's formula."""
    gamma = 1 + kev[:, None] / ELECTRON_KEV
    doppler = 1 - np.sqrt(1 - gamma**-2) * cosine
    return (1 - cosine**2) / doppler**4 * (1 + gamma * (gamma - 1) * (gamma - 2) * doppler / 2)


def _summed_over_atoms(material: Material, table: str, power: int, kev: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    values = sum(n * element_table(table)[z - 1].astype(float) ** power for z, n in material.atoms_per_mm3.items())
    transfer = np.maximum(kev[:, None] / HC_KEV_ANGSTROM * np.sqrt((1 - cosine) / 2), 1e-9)
    return np.exp(np.interp(np.log(transfer), np.log(element_table("transfer")), np.log(values)))


def compton_density(material: Material, kev: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    """dσ/dcosθ up to a factor, by energy and angle: Klein–Nishina times the incoherent scattering function."""
    kept = 1 / (1 + kev[:, None] / ELECTRON_KEV * (1 - cosine))
    return kept**2 * (kept + 1 / kept - 1 + cosine**2) * _summed_over_atoms(material, "incoherent", 1, kev, cosine)


def rayleigh_density(material: Material, kev: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    """dσ/dcosθ up to a factor, by energy and angle: Thomson times the squared form factor."""
    return (1 + cosine**2) * _summed_over_atoms(material, "form_factor", 2, kev, cosine)
