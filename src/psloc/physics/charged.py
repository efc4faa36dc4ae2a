"""How electrons and positrons lose energy: collisions, bremsstrahlung and annihilation in flight."""

import numpy as np

from psloc.physics.constants import BARN_MM2, ELECTRON_KEV, ELECTRON_RADIUS_MM, FINE_STRUCTURE
from psloc.physics.elements import element_table, interpolate_rows
from psloc.physics.materials import Material
from psloc.physics.sampling import bin_means


def beta_squared(kev: np.ndarray) -> np.ndarray:
    return 1 - (1 + kev / ELECTRON_KEV) ** -2


def landau_scale(material: Material, kev: np.ndarray) -> np.ndarray:
    """Landau's ξ in keV per mm: collisions that transfer W happen at about ξ/W² per keV."""
    return 2 * np.pi * ELECTRON_RADIUS_MM**2 * ELECTRON_KEV * material.electrons_per_mm3 / beta_squared(kev)


def density_effect(material: Material, kev: np.ndarray) -> np.ndarray:
    """Sternheimer and Peierls's general formula. Their branch for gases is zero at our energies."""
    if material.density_g_cm3 < 0.01:
        return np.zeros_like(kev)
    plasma_kev = ELECTRON_KEV / FINE_STRUCTURE * np.sqrt(4 * np.pi * material.electrons_per_mm3 * ELECTRON_RADIUS_MM**3)
    c = 1 + 2 * np.log(material.excitation_kev / plasma_kev)
    x1, offset = (2.0, 1.0) if material.excitation_kev < 0.1 else (3.0, 1.5)
    x0 = max(0.2, 0.326 * c - offset)
    x = 0.5 * np.log10((1 + kev / ELECTRON_KEV) ** 2 - 1)
    return np.where(x < x0, 0, 4.606 * x - c + (c - 4.606 * x0) * (np.maximum(x1 - x, 0) / (x1 - x0)) ** 3)


def collision_stopping(material: Material, kev: np.ndarray, positron: bool) -> np.ndarray:
    """The collision stopping power in keV per mm: the Bethe formula of ICRU Report 37."""
    tau, beta2 = kev / ELECTRON_KEV, beta_squared(kev)
    if positron:
        shape = 2 * np.log(2) - beta2 / 12 * (23 + 14 / (tau + 2) + 10 / (tau + 2) ** 2 + 4 / (tau + 2) ** 3)
    else:
        shape = (1 - beta2) * (1 + tau**2 / 8 - (2 * tau + 1) * np.log(2))
    bracket = np.log((kev / material.excitation_kev) ** 2 * (1 + tau / 2)) + shape - density_effect(material, kev)
    # The formula fails within a few excitation energies of rest, where the range is under 0.1 µm in a solid.
    return landau_scale(material, kev) * np.maximum(bracket, 1.0)


def knock_on_spectrum(material: Material, kev: np.ndarray, fraction: np.ndarray, positron: bool) -> np.ndarray:
    """Collisions per mm and per unit of ln W that hand W = `fraction` × E to an electron: Bhabha or Møller."""
    kev = kev[:, None]
    gamma, e = 1 + kev / ELECTRON_KEV, fraction
    if positron:
        y = 1 / (gamma + 1)
        b4 = (1 - 2 * y) ** 3
        b1, b2, b3 = 2 - y**2, (1 - 2 * y) * (3 + y**2), (1 - 2 * y) ** 2 + b4
        shape = 1 - beta_squared(kev) * e * (b1 - e * (b2 - e * (b3 - e * b4)))
    else:
        a = ((gamma - 1) / gamma) ** 2
        shape = 1 + (e / (1 - e)) ** 2 - (1 - a) * e / (1 - e) + a * e**2
    return landau_scale(material, kev) * shape / (e * kev)


def bremsstrahlung_spectrum(material: Material, kev: np.ndarray, fraction: np.ndarray, positron: bool) -> np.ndarray:
    """Photons per mm and per unit of ln k with k = `fraction` × E, from Seltzer and Berger's tables."""
    grid = element_table("brems_fraction")
    scaled = np.zeros((len(kev), len(grid)))
    for z, atoms in material.atoms_per_mm3.items():
        rows = interpolate_rows(kev, element_table("brems_kev"), element_table("brems")[z - 1])
        scaled += atoms * z**2 * rows * (_positron_factor(z, kev)[:, None] if positron else 1)
    spectrum = np.array([np.interp(wanted, grid, row) for wanted, row in zip(fraction, scaled, strict=True)])
    return 1e-3 * BARN_MM2 * spectrum / beta_squared(kev)[:, None]


def _positron_factor(z: int, kev: np.ndarray) -> np.ndarray:
    """A positron's radiative stopping power over an electron's: the PENELOPE manual's fit to Kim et al. (1986)."""
    t = np.log(1 + 1e6 * kev / (z**2 * ELECTRON_KEV))
    terms = [0, -1.2359e-1, 6.1274e-2, -3.1516e-2, 7.7446e-3, -1.0595e-3, 7.0568e-5, -1.8080e-6]
    return 1 - np.exp(np.polynomial.polynomial.polyval(t, terms))


def annihilation_in_flight(material: Material, kev: np.ndarray) -> np.ndarray:
    """Two-photon annihilations per mm, by Heitler's formula."""
    gamma = 1 + kev / ELECTRON_KEV
    root = np.sqrt(gamma**2 - 1)
    shape = (gamma**2 + 4 * gamma + 1) / root**2 * np.log(gamma + root) - (gamma + 3) / root
    return material.electrons_per_mm3 * np.pi * ELECTRON_RADIUS_MM**2 * shape / (gamma + 1)


def straggling_quantiles(kappa: float, count: int) -> np.ndarray:
    """`count` equally likely values of (loss − mean)/ξ, for collisions that go as 1/W² up to ξ/`kappa` (Vavilov)."""
    size, width = 8192, 0.125 / max(1.0, 16 * kappa)
    loss = width * np.arange(size)
    rate = np.zeros(size)
    rate[1:] = width / loss[1:] ** 2 * (loss[1:] <= 1 / kappa)
    # The sum of a Poisson number of collisions, through its characteristic function.
    chance = np.fft.irfft(np.exp(np.fft.rfft(rate) - rate.sum())).clip(0)
    values = bin_means(loss, chance, count)
    return values - values.mean()
