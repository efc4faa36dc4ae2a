"""Each array's whole readout: the detector's, with the array's own keys and its material's energy resolution."""

import math
from functools import lru_cache

from psloc.physics.materials import SCINTILLATORS
from psloc.setup.arrays import Array, Crystals, Scintillating
from psloc.setup.readout import ASSUMED_PDE, NOT_MEASURED, Readout

BGO_FWHM = 0.24


def _energy_fwhm(part: Scintillating, readout: Readout, label: str) -> float:
    """At 511 keV: the stated one, or the paper's k/√(L·E·PDE) down to the material's intrinsic resolution."""
    if readout.energy_fwhm is not None:
        return readout.energy_fwhm
    named = SCINTILLATORS.get(part.material)
    light = part.light_yield_per_mev or (named.photons_per_mev if named else None)
    if light is None:
        raise ValueError(f"{label}: a material given as a formula needs readout.energy_fwhm or light_yield_per_mev")
    law = BGO_FWHM * math.sqrt(SCINTILLATORS["BGO"].photons_per_mev * ASSUMED_PDE / (light * readout.pde))
    return max(law, named.intrinsic_fwhm if named else 0.0)


@lru_cache(maxsize=32)
def readouts_of(parts: tuple[Crystals | Array, ...], shared: Readout) -> tuple[Readout, ...]:
    readouts = []
    for number, part in enumerate(parts, 1):
        own, label = part.readout.model_dump() if isinstance(part, Array) and part.readout else {}, part.label(number)
        if "dead_crystals" in own:
            raise ValueError(f"{label}: dead_crystals belongs in [readout], as one numbering runs through all arrays")
        if "z_sigma_mm" in own and "position_sigma_mm" not in own:
            own["position_sigma_mm"] = (*(shared.position_sigma_mm or NOT_MEASURED)[:2], own["z_sigma_mm"])
        readout = shared.changed(own)
        if own:
            Readout.parse(readout.model_dump() | own, f"{label}: readout")
        readouts.append(readout.changed({"energy_fwhm": _energy_fwhm(part, readout, label)}))
    return tuple(readouts)


def has_two_sums(arrays: tuple[Array, ...], shared: Readout) -> bool:
    """Whether a coincidence is possible."""
    first, *others = arrays
    sums = {"crystal": first.crystals, "block": first.ring * math.prod(first.blocks), "module": first.ring}
    return bool(others) or sums[readouts_of(arrays, shared)[0].sum] > 1
