"""A medium is a material, together with what positrons do in it."""

from typing import NamedTuple

import numpy as np

from psloc.physics.annihilation import Annihilation
from psloc.physics.materials import Material

# The first medium is the gas, and there are at most this many.
GAS, MEDIA = np.uint32(0), 64


class Medium(NamedTuple):
    material: Material
    annihilation: Annihilation | None
