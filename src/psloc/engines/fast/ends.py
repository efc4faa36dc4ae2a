"""Where a positron ends that is further from every boundary than its range, and has no hard event ahead.

Such a one needs no steps. Its end is drawn from those of `ENDS` positrons of nearly its energy, which were stepped
through the endless medium when the engine started. Each is stored as a share of the range: packed, how far it got along
its first direction and across that, and then its time.
"""

import math

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.fast.charged import step_charged
from psloc.engines.fast.particles import IS_POSITRON, Particle, Track
from psloc.engines.fast.rays import FAR
from psloc.engines.fast.volumes import UNSCORED, Place
from psloc.engines.matter import Matter
from psloc.kernels.jit import Record, inline, kernel
from psloc.kernels.lanes import from_bits
from psloc.kernels.memory import look_up_two
from psloc.kernels.random import bit_field, bit_fraction, keyed
from psloc.kernels.vectors import moved, turned

# In a thinner medium, positrons take too many steps to tabulate, and are seldom so far from a boundary.
LEAST_DENSITY = 0.05
# Straggling can make a path this much longer than its mean, and a hard event there must not be missed.
LONGEST_PATH = 1.3


@inline
def at_its_end(world: Record, positron: Particle, medium: int, range_mm: float, bits: np.uint64) -> Particle:
    place, time = look_up_two(world.ends, (medium, r.row_of(positron.kev, r.COARSE), bit_field(bits, 0, r.END_BITS)))
    along, across = r.unpack(place)
    sideways = turned(positron.direction, 0.0, bit_fraction(bits, 32, 23))
    point = moved(moved(positron.point, positron.direction, along * range_mm), sideways, across * range_mm)
    ns = positron.ns + from_bits(time) * range_mm
    return Particle(positron.row, positron.state, positron.kev, point, positron.direction, ns)


@kernel
def _follow_positrons(worlds: np.ndarray, medium: np.uint32, energies: np.ndarray, found: np.ndarray) -> None:
    """Fills `found` by energy and positron: along, across and the time."""
    place = Place(medium, UNSCORED, 0.5 * FAR, FAR)
    for row in range(len(energies)):
        for number in range(r.ENDS):
            state = keyed(np.uint64(row), number)
            particle = Particle(IS_POSITRON, state, energies[row], (0.0, 0.0, 0.0), (0.0, 0.0, 1.0), 0.0)
            track, stops = Track(bit_fraction(state, 0, 23), FAR, 0.0, (0.0, 0.0, 0.0), 0.0), False
            while not stops:
                particle, track, _, _, stops, _ = step_charged(worlds[0], particle, track, place)
            x, y, z = particle.point
            found[row, number, 0], found[row, number, 1], found[row, number, 2] = (
                z,
                math.sqrt(x * x + y * y),
                particle.ns,
            )


def fill_ends(worlds: np.ndarray, matter: Matter) -> None:
    """Rows that get no ends lose their negative reach, so that their positrons take every step.

    Those are the rows above the source's positrons, and all of a crystal's, whose deposits need their true places.
    """
    world, fine, coarse = worlds[0], r.row_energies(r.MEDIUM), r.row_energies(r.COARSE)
    most_kev = world["beta_kev"][world["beta_species"] == r.POSITRON].max(initial=0)
    crystals = {filled.crystal_medium for filled in matter.lattices}
    for index, medium in enumerate(matter.media):
        words = world["charged"][index, r.POSITRON, :, r.REACH_AND_HARD_LEFT]
        reach_mm, hard_left = (words & 0xFFFF0000).view(np.float32), (words << 16).view(np.float32)
        words[reach_mm < 0] = r.pack(np.array(FAR), np.array(0))
        jumps = (reach_mm < 0) & (fine < most_kev)
        if index in crystals or medium.material.density_g_cm3 < LEAST_DENSITY or not jumps.any():
            continue
        rows = np.arange(np.searchsorted(coarse, fine[jumps][0], "right") - 1, np.searchsorted(coarse, most_kev) + 1)
        energies = np.maximum(coarse[rows], fine[jumps][0]).astype(np.float32)
        found = np.empty((len(rows), r.ENDS, 3), np.float32)
        _follow_positrons(worlds, np.uint32(index), energies, found)
        found /= -reach_mm[np.searchsorted(fine, energies), None, None]
        world["ends"][index, rows] = np.stack([r.pack(found[..., 0], found[..., 1]), found[..., 2].view(np.uint32)], -1)
        words[jumps] = r.pack(reach_mm, LONGEST_PATH * hard_left)[jumps]
