"""One flight and interaction of a photon, by Woodcock's method.

A photon crosses gas, and then one volume as if all of that were its densest medium. Where it lands, it interacts with
the chance that makes up the difference. It never has to find the crystals' faces.
"""

from typing import NamedTuple

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.fast.charged import is_trapped
from psloc.engines.fast.geometry import Stretch, in_world
from psloc.engines.fast.particles import ENDED, MEDIUM_SHIFT, NOTHING, RARE, SCORE, SPECIAL, Particle
from psloc.engines.fast.records import row_of, unpack, unpack_chances, unpack_rate
from psloc.engines.fast.volumes import UNSCORED, Place
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, single
from psloc.kernels.random import bit_fraction, draw
from psloc.kernels.vectors import Vector, from_quantiles, isotropic, moved, recoil, turned
from psloc.physics.constants import ELECTRON_KEV, LIGHT_MM_PER_NS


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

    local_kev: float
    electron_kev: float
    electron_direction: Vector
    survival: float


@inline
def fly(world: Record, photon: Particle, stretch: Stretch) -> tuple[Particle, float]:
    """To where a drawn number of the majorant's mean free paths runs out, or to the stretch's stop.

    Also returns a rate per mm, drawn evenly below the majorant. The photon interacts if its medium's is higher.
    """
    state, bits = draw(photon.state)
    zone_mm, gas_mm = unpack(world.majorant_path_mm[stretch.zone, row_of(photon.kev, r.FINE)])
    in_gas = -log(bit_fraction(bits, 0, 23)) * gas_mm
    # Each mm of the volume uses up more of the flight than a mm of gas does.
    shrink, across = zone_mm / gas_mm, stretch.exit - stretch.entry
    in_zone = (in_gas - stretch.entry) * shrink
    lands_in_zone = (in_zone >= 0.0) & (in_zone < across)
    beyond = stretch.exit + (in_zone - across) / shrink
    mm = stretch.entry + in_zone if lands_in_zone else in_gas if in_zone < 0.0 else beyond
    stop = min(stretch.stop, 4.0 * world.half_mm)
    rate = bit_fraction(bits, 32, 23) / (zone_mm if lands_in_zone else gas_mm) if mm < stop else 1e9
    mm = min(mm, stop)
    point, ns = moved(photon.point, photon.direction, mm), photon.ns + mm * (1.0 / single(LIGHT_MM_PER_NS))
    return Particle(photon.row, state, photon.kev, point, photon.direction, ns), rate


@inline
def k_shell(values: np.ndarray) -> KShell:
    return KShell(values[0], values[1], values[2], values[3], values[4], values[5])


@inline
def x_ray_kev(shell: KShell, choice: float) -> float:
    if choice < shell.up_to_alpha1:
        return shell.alpha1_kev
    return shell.alpha2_kev if choice < shell.up_to_alpha2 else shell.beta_kev


@inline
def fluoresce(world: Record, medium: int, kev: float, bits: np.uint64) -> float:
    """The X-ray's energy, for an absorption in `medium` that gives one."""
    first_k, second_k = unpack_chances(world.photon[medium, row_of(kev, r.FINE), r.K_SHELLS])
    shell = k_shell(world.k_shells[medium, 0 if second_k * bit_fraction(bits, 0, 23) < first_k else 1])
    return x_ray_kev(shell, bit_fraction(bits, 32, 20))


@inline
def interact(world: Record, photon: Particle, place: Place, rate: float) -> tuple[Particle, Transfer, np.uint32]:
    """An absorbed photon goes on as its X-ray, if there is one. SPECIAL is an electron to follow, and RARE a pair.

    Only the main medium's lines are at hand. Another's would cost every step a look-up, so a photon that makes it
    fluoresce keeps its energy for `fluoresce` to share out. That is marked by both bits, with the medium.
    """
    kev, medium, escapes = photon.kev, place.medium, not in_world(world, photon.point)
    state, angle_bits = draw(photon.state)
    state, x_ray_bits = draw(state)

    # The drawn rate picks the process. Beyond the last, nothing happens.
    chances = world.photon[medium, row_of(kev, r.FINE)]
    first_k, second_k = unpack_chances(chances[r.K_SHELLS])
    photoelectric, incoherent = unpack_chances(chances[r.PHOTOELECTRIC_AND_COMPTON])
    coherent, per_mm = unpack_chances(chances[r.RAYLEIGH_AND_TOTAL])[0], unpack_rate(chances[r.RAYLEIGH_AND_TOTAL])
    choice = single(r.CERTAIN) * (2.0 if escapes else rate / per_mm)
    absorbed, up_to_compton, up_to_rayleigh = choice < photoelectric, choice < incoherent, choice < coherent
    compton, pair = up_to_compton & (not absorbed), (choice < single(r.CERTAIN)) & (not up_to_rayleigh)
    first, second = k_shell(world.main_shells[0]), k_shell(world.main_shells[1])
    shell, fluoresces = first if choice < first_k else second, choice < second_k
    deferred = fluoresces & (medium != world.main_medium)

    process = r.PHOTOELECTRON if absorbed else r.COMPTON if up_to_compton else r.RAYLEIGH
    edges = world.photon_cosine[medium, process, row_of(kev, r.MEDIUM)]
    cosine = from_quantiles(edges, bit_fraction(angle_bits, 0, 22))
    scattered = turned(photon.direction, cosine, bit_fraction(angle_bits, 22, 20))
    if absorbed:
        kept = x_ray_kev(shell, bit_fraction(x_ray_bits, 44, 20)) if fluoresces else 0.0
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
    followed = (not is_trapped(row, place.clearance, -log(survival))) & (electron_kev > r.LOWEST_KEV)
    local_kev = kev - kept - (electron_kev if followed else 0.0)
    ends = escapes | pair | (kept < 1.0)
    todo = np.uint32(
        (SCORE if (place.channel != UNSCORED) & (local_kev > 0.0) else NOTHING)
        | (ENDED if ends else NOTHING)
        | (SPECIAL if followed else NOTHING)
        | (RARE if pair else NOTHING)
        | (SPECIAL | RARE | medium << MEDIUM_SHIFT if deferred else NOTHING)
    )
    after = Particle(photon.row, state, -1.0 if ends else kept, photon.point, onward, photon.ns)
    return after, Transfer(local_kev, kev if pair else electron_kev, electron_direction, survival), todo
