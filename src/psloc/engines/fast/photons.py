"""One flight and interaction of a photon, by Woodcock's method.

A photon flies as if the whole array were its densest medium, and the whole cavity likewise. Where it lands, it
interacts with the chance that makes up the difference. It never has to find the crystals' faces.
"""

from typing import NamedTuple

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.fast.charged import is_trapped
from psloc.engines.fast.geometry import UNSCORED, Geometry, chord, clearance, in_array, locate
from psloc.engines.fast.particles import ENDED, MEDIUM_SHIFT, NOTHING, RARE, SCORE, SPECIAL, Particle
from psloc.engines.fast.records import row_of, unpack, unpack_chances
from psloc.engines.media import CRYSTAL
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, single
from psloc.kernels.random import bit_fraction, draw
from psloc.kernels.vectors import Vector, from_quantiles, isotropic, moved, recoil, turned
from psloc.physics.constants import ELECTRON_KEV


class KShell(NamedTuple):
    """An element of a material: its edge, its three lines, and their running shares."""

    edge_kev: float
    alpha1_kev: float
    alpha2_kev: float
    beta_kev: float
    up_to_alpha1: float
    up_to_alpha2: float


class Transfer(NamedTuple):
    """What an interaction hands over: energy absorbed on the spot, and an electron that has to be followed."""

    channel: np.int32
    local_kev: float
    electron_kev: float
    electron_direction: Vector
    survival: float


@inline
def _fly(geometry: Geometry, world: Record, photon: Particle, paths: float) -> Vector:
    """Where `paths` mean free paths of the majorant run out."""
    in_array_mm, in_cavity_mm = unpack(world.majorant_path_mm[row_of(photon.kev, r.FINE)])
    entry, across = chord(photon.point, photon.direction, geometry.half_bore, geometry.half_cavity)
    mm = paths * in_array_mm
    # Each mm of the cavity uses up less of the flight than a mm of the array does.
    stretch = in_cavity_mm / in_array_mm
    in_cavity = min(max(mm - entry, 0.0) * stretch, across)
    return moved(photon.point, photon.direction, mm + in_cavity - in_cavity / stretch)


@inline
def _x_ray_kev(shell: KShell, choice: float) -> float:
    if choice < shell.up_to_alpha1:
        return shell.alpha1_kev
    return shell.alpha2_kev if choice < shell.up_to_alpha2 else shell.beta_kev


@inline
def fluoresce(world: Record, medium: int, kev: float, bits: np.uint64) -> tuple[float, float]:
    """The energies of the X-ray and of the photoelectron, for an absorption in `medium` that gives an X-ray."""
    first_k, second_k = unpack_chances(world.photon[medium, row_of(kev, r.FINE), r.K_SHELLS])
    values = world.k_shells[medium, 0 if second_k * bit_fraction(bits, 0, 23) < first_k else 1]
    shell = KShell(values[0], values[1], values[2], values[3], values[4], values[5])
    return _x_ray_kev(shell, bit_fraction(bits, 32, 20)), kev - shell.edge_kev


@inline
def step_photon(
    geometry: Geometry, shells: tuple[KShell, KShell], world: Record, photon: Particle
) -> tuple[Particle, Transfer, np.uint32]:
    """An absorbed photon goes on as its X-ray, if there is one. SPECIAL is an electron to follow, and RARE a pair.

    `shells` are the crystal's. Another medium's lines would cost every step a look-up, so a photon that makes it
    fluoresce keeps its energy for `fluoresce` to share out. That is marked by both bits, with the medium.
    """
    kev = photon.kev
    state, flight_bits = draw(photon.state)
    state, angle_bits = draw(state)
    state, x_ray_bits = draw(state)
    point = _fly(geometry, world, photon, -log(bit_fraction(flight_bits, 0, 23)))
    escapes = not in_array(geometry, point)
    medium, channel, box = locate(geometry, point)

    # One draw picks the process. Beyond the last, nothing happens.
    chances = world.photon[medium, row_of(kev, r.FINE)]
    first_k, second_k = unpack_chances(chances[r.K_SHELLS])
    photoelectric, incoherent = unpack_chances(chances[r.PHOTOELECTRIC_AND_COMPTON])
    coherent, anything = unpack_chances(chances[r.RAYLEIGH_AND_PAIR])
    choice = single(r.CERTAIN) * (2.0 if escapes else bit_fraction(flight_bits, 32, 23))
    absorbed, up_to_compton, up_to_rayleigh = choice < photoelectric, choice < incoherent, choice < coherent
    compton, pair = up_to_compton & (not absorbed), (choice < anything) & (not up_to_rayleigh)
    shell, fluoresces = shells[0] if choice < first_k else shells[1], choice < second_k
    deferred = fluoresces & (medium != CRYSTAL)

    process = r.PHOTOELECTRON if absorbed else r.COMPTON if up_to_compton else r.RAYLEIGH
    edges = world.photon_cosine[medium, process, row_of(kev, r.MEDIUM)]
    cosine = from_quantiles(edges, bit_fraction(angle_bits, 0, 22))
    scattered = turned(photon.direction, cosine, bit_fraction(angle_bits, 22, 20))
    if absorbed:
        kept = _x_ray_kev(shell, bit_fraction(x_ray_bits, 44, 20)) if fluoresces else 0.0
        electron_kev = kev - (shell.edge_kev if fluoresces else 0.0)
        if deferred:
            kept, electron_kev = kev, 0.0
        onward, electron_direction = isotropic(x_ray_bits), scattered
    else:
        kept = kev / (1.0 + kev * (1.0 / single(ELECTRON_KEV)) * (1.0 - cosine)) if compton else kev
        electron_kev = kev - kept
        onward = scattered if up_to_rayleigh else photon.direction
        electron_direction = recoil(photon.direction, kev, scattered, kept)

    survival = bit_fraction(angle_bits, 42, 22)
    row = world.charged[medium, r.ELECTRON, row_of(electron_kev, r.MEDIUM)]
    followed = (not is_trapped(row, clearance(point, box), -log(survival))) & (electron_kev > r.LOWEST_KEV)
    local_kev = kev - kept - (electron_kev if followed else 0.0)
    ends = escapes | pair | (kept < 1.0)
    todo = np.uint32(
        (SCORE if (channel != UNSCORED) & (local_kev > 0.0) else NOTHING)
        | (ENDED if ends else NOTHING)
        | (SPECIAL if followed else NOTHING)
        | (RARE if pair else NOTHING)
        | (SPECIAL | RARE | medium << MEDIUM_SHIFT if deferred else NOTHING)
    )
    after = Particle(photon.row, state, -1.0 if ends else kept, point, onward)
    return after, Transfer(channel, local_kev, kev if pair else electron_kev, electron_direction, survival), todo
