"""The tables that the kernels read. They are one block of memory, on a CPU as on a GPU."""

import numpy as np

from psloc.engines.media import MEDIA
from psloc.kernels.jit import inline, single
from psloc.kernels.lanes import as_float, float_bits, from_bits
from psloc.setup.detector import MAX_ARRAYS

ELECTRON, POSITRON = map(np.uint32, range(2))

# Tables run from 1 to 4096 keV, with 2**n rows in each octave. A float's own bits give its row.
OCTAVES = 12
FINE, MEDIUM, COARSE = 8, 5, 2
LOWEST_KEV = single(2.0)

ANGLE_BITS = 8
ANGLES = 1 << ANGLE_BITS
END_BITS = 10
ENDS = 1 << END_BITS
SLICES = 127
BETA_SLICES = 2047
KAPPA_OCTAVES = 10
MAX_BRANCHES = 128
MAX_CASCADE = 6
# One for each medium, for each array, and for voxel maps.
ZONES = MEDIA + MAX_ARRAYS + 1


def _rows(n: int) -> int:
    return (OCTAVES << n) + 1


def row_energies(n: int) -> np.ndarray:
    """The energy at which each row of a table stands."""
    octave, part = np.divmod(np.arange(_rows(n)), 1 << n)
    return 2.0**octave * (1 + part / (1 << n))


@inline
def row_of(kev: float, n: int) -> int:
    """The row that stands nearest to `kev`."""
    row = (float_bits(kev) - ((127 << 23) - (1 << (22 - n)))) >> (23 - n)
    return min(max(row, 0), OCTAVES << n)


def pack(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two floats in one word, each rounded to 8 significant bits. A table look-up costs far more than unpacking."""
    high, low = ((np.asarray(x, np.float32).view(np.uint32) + 0x8000) >> 16 for x in (first, second))
    return high << 16 | low


@inline
def unpack(word: np.uint32) -> tuple[float, float]:
    return from_bits(word & 0xFFFF0000), from_bits(word << 16)


def pack_chances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two probabilities in one word, each as a count out of `CERTAIN`."""
    return np.rint(CERTAIN * first).astype(np.uint32) << 16 | np.rint(CERTAIN * second).astype(np.uint32)


@inline
def unpack_chances(word: np.uint32) -> tuple[float, float]:
    return as_float(word >> 16), as_float(word & 0xFFFF)


CERTAIN = 0xFFFF
# A packed rate has 6 bits of exponent and 10 of mantissa, and reaches from 2**−47 to 2**15 per mm.
_RATE_EXPONENT = 80 << 23


def pack_rate(per_mm: np.ndarray) -> np.ndarray:
    """In the low half of a word."""
    return (np.clip(per_mm, 2.0**-46, 2.0**15).astype(np.float32).view(np.uint32) - _RATE_EXPONENT + 0x1000) >> 13


@inline
def unpack_rate(word: np.uint32) -> float:
    return from_bits(((word & 0xFFFF) << 13) + _RATE_EXPONENT)


# The words of `photon`: running sums of each process's share. First come the absorptions that give an X-ray of the
# medium's first element or of its second, then all absorptions, Compton and Rayleigh. The rest is pair production, so
# the last half word has the total rate instead. A fourth word is spare, since four are read at once.
K_SHELLS, PHOTOELECTRIC_AND_COMPTON, RAYLEIGH_AND_TOTAL = range(3)
# The kinds of `photon_cosine`.
PHOTOELECTRON, COMPTON, RAYLEIGH = map(np.uint32, range(3))
# The words of `charged`: the step in mm and hard events per mm; the soft loss per mm and per mm²; Landau's ξ and κ
# per mm; how far the particle can still get, and the hard events to expect.
STEP_AND_HARD, LOSS, STRAGGLING, REACH_AND_HARD_LEFT = range(4)

# What each medium has. `WORLD` holds the same fields, with the medium as their first index.
MATERIAL = np.dtype(
    [
        ("brems_cut_kev", np.float32),
        ("knock_on_cut_kev", np.float32),
        # For each of the two elements whose X-rays are followed: Kα₁, Kα₂ and Kβ, and the first two's running shares.
        ("k_lines", np.uint32, (2, 4)),
        ("photon_cosine", np.float32, (3, _rows(MEDIUM), SLICES + 1)),
        ("charged", np.uint32, (2, _rows(MEDIUM), 4)),
        # The running shares of bremsstrahlung and knock-on electrons among the hard events.
        ("hard_shares", np.uint32, (2, _rows(MEDIUM))),
        ("deflection_cosine", np.float32, (2, _rows(COARSE), ANGLES)),
        # Quantiles of ln(k/cut)/ln(most/cut), for the photon or the electron that a hard event makes.
        ("brems", np.float32, (2, _rows(COARSE), SLICES + 1)),
        ("knock_on", np.float32, (2, _rows(COARSE), SLICES + 1)),
    ]
)

WORLD = np.dtype(
    [
        *((name, MATERIAL[name].base, (MEDIA, *MATERIAL[name].shape)) for name in MATERIAL.names or ()),
        ("photon", np.uint32, (MEDIA, _rows(FINE), 4)),
        # The shortest mean free path in each zone, packed with that in the gas.
        ("majorant_path_mm", np.uint32, (ZONES, _rows(FINE))),
        ("straggling", np.float32, (OCTAVES + 1, ANGLES)),
        # Where positrons end, as `ends.py` describes.
        ("ends", np.uint32, (MEDIA, _rows(COARSE), ENDS, 2)),
        # Half the side of the cube beyond which a particle is lost.
        ("half_mm", np.float32),
        ("source", np.float32, (3,)),
        ("up_to_branch", np.float32, (MAX_BRANCHES,)),
        # For each transition: its energy, the running shares that convert in the K shell and in any, and its delay.
        ("cascade", np.float32, (MAX_BRANCHES, MAX_CASCADE, 4)),
        # All zero for a branch that is a capture.
        ("beta_kev", np.float32, (MAX_BRANCHES, BETA_SLICES + 1)),
        ("beta_species", np.uint32, (MAX_BRANCHES,)),
        # The share of captures that leave a K vacancy. By branch, the daughter's K shell and its chance of an X-ray.
        ("k_capture", np.float32),
        ("daughter_lines", np.uint32, (MAX_BRANCHES, 4)),
        *((name, np.float32, (MAX_BRANCHES,)) for name in ("k_edge_kev", "k_yield")),
    ],
    align=True,
)
