"""Materials as a chemical formula and a density, and the scintillators that have names."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psloc.core.errors import InputError
from psloc.physics.constants import AVOGADRO
from psloc.physics.elements import element_table

_TERM = re.compile(r"([A-Z][a-z]?)(\d+\.\d+|\d*)")


def parse_formula(formula: str) -> dict[int, float]:
    """Atoms per formula unit by atomic number, from text like Lu1.8Y0.2SiO5."""
    symbols = list(element_table("symbol"))
    if not formula or _TERM.sub("", formula):
        raise InputError(f"{formula!r} is not a formula like Lu1.8Y0.2SiO5")
    atoms: dict[int, float] = {}
    for symbol, amount in _TERM.findall(formula):
        if symbol not in symbols:
            raise InputError(f"{symbol!r} in {formula!r} is not an element from H to U")
        if float(amount or 1) == 0:
            raise InputError(f"{formula!r} has no {symbol} in it: is that zero meant to be the letter O?")
        z = symbols.index(symbol) + 1
        atoms[z] = atoms.get(z, 0.0) + float(amount or 1)
    return atoms


def require_no_acronym(material: str) -> None:
    """BSO and PVC also read as formulas, and so does an element in capitals, but of quite other matter."""
    text = material.strip()
    if text.lower() in map(str.lower, SCINTILLATORS) or matter_name(text) or not re.fullmatch("[A-Z]{2,}", text):
        return
    if len(text) > 2 or text.capitalize() in element_table("symbol") or text == "PS":
        raise InputError(
            f"the material {text!r} would be read as one atom each of {', '.join(text)}. Give its formula, as in "
            f"Bi4Si3O12 or Pb, or write {'1'.join(text)}1 if that is what you mean"
        )


@dataclass(frozen=True)
class Material:
    """A homogeneous mixture of elements."""

    formula: str
    density_g_cm3: float

    @cached_property
    def atoms_per_mm3(self) -> dict[int, float]:
        """By atomic number."""
        atoms = parse_formula(self.formula)
        grams_per_mole = sum(element_table("mass")[z - 1] * count for z, count in atoms.items())
        return {z: count * 1e-3 * self.density_g_cm3 * AVOGADRO / grams_per_mole for z, count in atoms.items()}

    @cached_property
    def electrons_per_mm3(self) -> float:
        return sum(z * atoms for z, atoms in self.atoms_per_mm3.items())

    @cached_property
    def excitation_kev(self) -> float:
        """The mean excitation energy: the recommended one if its formula has one, and otherwise by Bragg's rule."""
        if self.formula in RECOMMENDED_EXCITATION_EV:
            return RECOMMENDED_EXCITATION_EV[self.formula] / 1e3
        table = element_table("excitation_kev")
        total = sum(z * atoms * np.log(table[z - 1]) for z, atoms in self.atoms_per_mm3.items())
        return float(np.exp(total / self.electrons_per_mm3))


@dataclass(frozen=True)
class Scintillator:
    """A crystal material. The light yield and the intrinsic FWHM at 511 keV are typical values, and assumed."""

    material: Material
    photons_per_mev: float
    intrinsic_fwhm: float


SCINTILLATORS = {
    "BGO": Scintillator(Material("Bi4Ge3O12", 7.13), 8_200, 0.05),
    "LYSO": Scintillator(Material("Lu1.8Y0.2SiO5", 7.1), 32_000, 0.08),
    "LSO": Scintillator(Material("Lu2SiO5", 7.4), 26_000, 0.08),
    "GAGG": Scintillator(Material("Gd3Al2Ga3O12", 6.63), 46_000, 0.055),
    "CsI": Scintillator(Material("CsI", 4.51), 54_000, 0.055),
    "NaI": Scintillator(Material("NaI", 3.667), 38_000, 0.065),
    "LaBr3": Scintillator(Material("LaBr3", 5.08), 63_000, 0.025),
    "BaF2": Scintillator(Material("BaF2", 4.89), 10_000, 0.08),
    "plastic": Scintillator(Material("C9H10", 1.032), 10_000, 0.05),
}
POLYESTER = Material("C10H8O4", 1.4)
PEN = Material("C14H10O4", 1.36)
NITROGEN = Material("N2", 1.1652e-3)
AIR = Material("N1.5617O0.4215Ar0.0094", 1.20479e-3)
# What a phantom, a solid or a filler can be made of.
# The tissues are ICRU 44's, by atoms and without their trace elements.
_SOFT = "H101.2C11.9N2.4O44.3"
BODY_MATERIALS = {
    "air": AIR,
    "water": Material("H2O", 1.0),
    "tissue": Material(_SOFT, 1.06),
    "lung": Material(_SOFT, 0.26),
    "fat": Material("H113.1C49.8N0.5O17.4", 0.95),
    "bone": Material("H33.7C12.9N3.0O27.2P3.3Ca5.6", 1.92),
    "pmma": Material("C5H8O2", 1.19),
    "polyester": POLYESTER,
    "polyethylene": Material("C2H4", 0.94),
    "polycarbonate": Material("C16H14O3", 1.2),
    "kapton": Material("C22H10N2O5", 1.42),
    "ptfe": Material("C2F4", 2.2),
    "quartz": Material("SiO2", 2.2),
    "aerogel": Material("SiO2", 0.1),
    "silicon": Material("Si", 2.33),
    "aluminium": Material("Al", 2.699),
    "copper": Material("Cu", 8.96),
    "steel": Material("Fe74Cr18Ni8", 8.0),
    "tungsten": Material("W", 19.3),
    "lead": Material("Pb", 11.35),
    "vacuum": Material("N2", 1e-9),
}
# By formula, so that another density keeps the value. They are ICRU 37's, and ICRU 90's for water, as in
# Geant4's table of NIST materials. An element's is in the element tables.
_NAMED = BODY_MATERIALS | {name: scintillator.material for name, scintillator in SCINTILLATORS.items()}
RECOMMENDED_EXCITATION_EV = {
    _NAMED[name].formula: ev
    for name, ev in {
        "air": 85.7,
        "water": 78.0,
        "tissue": 75.3,
        "fat": 63.2,
        "bone": 110.0,
        "pmma": 74.0,
        "polyester": 78.7,
        "polyethylene": 57.4,
        "polycarbonate": 73.1,
        "kapton": 79.6,
        "ptfe": 99.1,
        "quartz": 139.2,
        "BGO": 534.1,
        "CsI": 553.1,
        "NaI": 452.0,
        "BaF2": 375.9,
        "plastic": 64.7,
    }.items()
}
_OTHER_SPELLINGS = {"aluminum": "aluminium", "mylar": "polyester", "acrylic": "pmma", "teflon": "ptfe"}


def matter_name(text: str) -> str | None:
    """The key in BODY_MATERIALS that a user's word stands for, if there is one."""
    name = text.strip().lower()
    name = _OTHER_SPELLINGS.get(name, name)
    return name if name in BODY_MATERIALS else None
