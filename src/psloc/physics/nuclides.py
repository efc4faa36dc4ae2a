"""Decay schemes, which `data/nuclides.toml` lists, and β⁺ spectra."""

import re
import tomllib
from functools import cache
from importlib.resources import files

import numpy as np

from psloc.core.description import Description
from psloc.core.errors import InputError
from psloc.physics.constants import ELECTRON_KEV, FINE_STRUCTURE


class Transition(Description):
    """A step of a cascade that does not always give a prompt photon. An isomer's `half_life_s` delays it."""

    kev: float
    # The shares that give a conversion electron, from the K shell and from any other.
    k_converted: float = 0.0
    other_converted: float = 0.0
    half_life_s: float = 0.0


class Branch(Description):
    """A β⁺ decay, a β⁻ decay if it `is_minus`, or an electron capture if it has no endpoint, and its cascade."""

    percent: float
    endpoint_kev: float | None = None
    is_minus: bool = False
    photons_kev: tuple[float, ...] = ()


class Nuclide(Description):
    z: int
    mass_number: int
    half_life_s: float
    k_capture: float = 0.0
    branches: tuple[Branch, ...]
    transitions: tuple[Transition, ...] = ()

    def daughter_z(self, branch: Branch) -> int:
        return self.z + 1 if branch.is_minus else self.z - 1

    def cascade(self, branch: Branch) -> list[Transition]:
        listed = {transition.kev: transition for transition in self.transitions}
        return [listed.get(kev) or Transition(kev=kev) for kev in branch.photons_kev]

    def spectrum(self, branch: Branch, kev: np.ndarray) -> np.ndarray:
        """The branch's β spectrum, up to a factor."""
        return beta_spectrum(self.daughter_z(branch) * (-1 if branch.is_minus else 1), branch.endpoint_kev or 0.0, kev)


@cache
def nuclides() -> dict[str, Nuclide]:
    listed = tomllib.loads((files("psloc.physics") / "data" / "nuclides.toml").read_text(encoding="utf-8"))
    return {name: Nuclide.parse(scheme, name) for name, scheme in listed.items()}


def nuclide_name(text: str) -> str:
    """'Na22' for Na22, na-22 or 22Na."""
    letters, digits = re.sub(r"[\d\s_-]", "", text), re.sub(r"\D", "", text)
    name = letters.capitalize() + digits
    if name not in nuclides():
        raise InputError(f"unknown isotope {text!r}: choose from {', '.join(nuclides())}")
    return name


def beta_spectrum(daughter_z: int, endpoint_kev: float, kev: np.ndarray) -> np.ndarray:
    """The allowed β⁺ spectrum up to a factor, with the Fermi function in Bethe and Bacher's relativistic form."""
    total = 1 + np.maximum(kev, 1e-2) / ELECTRON_KEV
    momentum = np.sqrt(total**2 - 1)
    coupling = FINE_STRUCTURE * daughter_z
    repulsion = 2 * np.pi * coupling * total / momentum
    fermi = repulsion / np.expm1(repulsion) * (total**2 * (1 + 4 * coupling**2) - 1) ** (np.sqrt(1 - coupling**2) - 1)
    return fermi * momentum * total * np.maximum(endpoint_kev - kev, 0) ** 2
