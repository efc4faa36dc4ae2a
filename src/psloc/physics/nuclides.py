"""Decay schemes, which `data/nuclides.toml` lists, and β spectra."""

import math
import re
import tomllib
from functools import cache
from importlib.resources import files

import numpy as np

from psloc.core.description import Description
from psloc.core.errors import InputError
from psloc.physics.constants import ELECTRON_KEV, FINE_STRUCTURE

# A nucleus's radius is 1.2 fm × ∛A, here in units of ħ/mc.
RADIUS_OF_NUCLEON = 1.2 / 386.159


class Transition(Description):
    """A step of a cascade that does not always give a prompt photon. An isomer's `half_life_s` delays it."""

    kev: float
    # The shares that give a conversion electron, from the K shell and from any other.
    k_converted: float = 0.0
    other_converted: float = 0.0
    half_life_s: float = 0.0


class Branch(Description):
    """A β⁺ decay, a β⁻ decay if it `is_minus`, or an electron capture if it has no endpoint, and its cascade.

    `unique_forbidden` is the order of a unique forbidden transition. Any other has the allowed shape, as in ENSDF.
    """

    percent: float
    endpoint_kev: float | None = None
    is_minus: bool = False
    unique_forbidden: int = 0
    photons_kev: tuple[float, ...] = ()


class Nuclide(Description):
    """One in equilibrium with its daughter has only `half_life_s` of its own: all else is the daughter's."""

    z: int
    mass_number: int
    half_life_s: float
    k_capture: float = 0.0
    branches: tuple[Branch, ...]
    transitions: tuple[Transition, ...] = ()

    @property
    def positron_branches(self) -> list[Branch]:
        """The likeliest first."""
        return [branch for branch in self.branches if branch.endpoint_kev and not branch.is_minus]

    def daughter_z(self, branch: Branch) -> int:
        return self.z + 1 if branch.is_minus else self.z - 1

    def cascade(self, branch: Branch) -> list[Transition]:
        listed = {transition.kev: transition for transition in self.transitions}
        return [listed.get(kev) or Transition(kev=kev) for kev in branch.photons_kev]

    def spectrum(self, branch: Branch, kev: np.ndarray) -> np.ndarray:
        """The branch's β spectrum, up to a factor."""
        z, endpoint_kev = self.daughter_z(branch) * (-1 if branch.is_minus else 1), branch.endpoint_kev or 0.0
        shape = unique_shape(branch.unique_forbidden, z, self.mass_number, endpoint_kev, kev)
        return beta_spectrum(z, endpoint_kev, kev) * shape


@cache
def nuclides() -> dict[str, Nuclide]:
    listed = tomllib.loads((files("psloc.physics") / "data" / "nuclides.toml").read_text(encoding="utf-8"))
    schemes = {name: listed.get(scheme.pop("daughter", ""), {}) | scheme for name, scheme in listed.items()}
    return {name: Nuclide.parse(scheme, name) for name, scheme in schemes.items()}


def nuclide_name(text: str) -> str:
    """'Na22' for Na22, na-22 or 22Na."""
    letters, digits = re.sub(r"[\d\s_-]", "", text), re.sub(r"\D", "", text)
    name = letters.capitalize() + digits
    if name not in nuclides():
        raise InputError(f"unknown isotope {text!r}: choose from {', '.join(nuclides())}")
    return name


def _energy_and_momentum(kev: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An electron's, in units of mc² and mc."""
    total = 1 + np.maximum(kev, 1e-2) / ELECTRON_KEV
    return total, np.sqrt(total**2 - 1)


def beta_spectrum(daughter_z: int, endpoint_kev: float, kev: np.ndarray) -> np.ndarray:
    """The allowed spectrum up to a factor, with the Fermi function in Bethe and Bacher's relativistic form.

    For a β⁻, which the nucleus attracts, `daughter_z` is negative.
    """
    total, momentum = _energy_and_momentum(kev)
    coupling = FINE_STRUCTURE * daughter_z
    repulsion = 2 * np.pi * coupling * total / momentum
    fermi = repulsion / np.expm1(repulsion) * (total**2 * (1 + 4 * coupling**2) - 1) ** (np.sqrt(1 - coupling**2) - 1)
    return fermi * momentum * total * np.maximum(endpoint_kev - kev, 0) ** 2


def unique_shape(order: int, daughter_z: int, mass_number: int, endpoint_kev: float, kev: np.ndarray) -> np.ndarray:
    """Behrens and Bühring's shape factor of a unique forbidden transition: 1 for order 0, and q² + λ₂p² for order 1."""
    total, momentum = _energy_and_momentum(kev)
    neutrino, coupling = (endpoint_kev - kev) / ELECTRON_KEV, FINE_STRUCTURE * daughter_z
    twice_pr = 2 * momentum * RADIUS_OF_NUCLEON * math.cbrt(mass_number)

    def coulomb(k: int) -> np.ndarray:
        """λₖ is this over its value for k = 1."""
        gamma = math.sqrt(k * k - coupling**2)
        scale = k * (k + gamma) * 4**k * (math.prod(range(1, 2 * k, 2)) / math.gamma(1 + 2 * gamma)) ** 2
        return (
            scale * twice_pr ** (2 * (gamma - k)) * np.exp(2 * _log_abs_gamma(gamma + 1j * coupling * total / momentum))
        )

    shape = np.zeros_like(total)
    for k in range(1, order + 2):
        rest = order + 1 - k
        weight = (
            momentum ** (2 * k - 2) * neutrino ** (2 * rest) / math.factorial(2 * k - 1) / math.factorial(2 * rest + 1)
        )
        shape += weight * coulomb(k) / coulomb(1)
    return shape


def _log_abs_gamma(z: np.ndarray) -> np.ndarray:
    """ln|Γ(z)| up to a constant, by Stirling's series at z + 2. SciPy would be slow to import."""
    far = z + 2
    return ((far - 0.5) * np.log(far) - far + 1 / (12 * far) - np.log(z * (z + 1))).real
