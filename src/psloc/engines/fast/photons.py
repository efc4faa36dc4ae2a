"""One flight and interaction of a photon, by Woodcock's method.

A photon crosses gas, a solid and a module, each as if all of it were its densest medium. Where it lands, it interacts
with the chance that makes up the difference. It never has to find the crystals' faces.
"""

from typing import Any, NamedTuple

from psloc.engines.fast import records as r
from psloc.engines.fast.charged import is_trapped
from psloc.engines.fast.geometry import Stretch
from psloc.engines.fast.particles import ROW_MASK, Particle
from psloc.engines.fast.records import row_of, unpack, unpack_chances, unpack_rate
from psloc.engines.fast.volumes import Place
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, single
from psloc.kernels.lanes import Mask, from_bits, in_any_lane, spread, where
from psloc.kernels.memory import look_up, look_up_four
from psloc.kernels.random import bit_fraction, draw
from psloc.kernels.vectors import from_quantiles, isotropic, moved, recoil, turned
from psloc.physics.constants import ELECTRON_KEV, LIGHT_MM_PER_NS


class Flight(NamedTuple):
    """`rate` is drawn evenly below the majorant. A photon that `lands` interacts if its medium's rate is higher."""

    photon: Particle
    rate: float
    lands: Mask
    in_module: Mask


class Interaction(NamedTuple):
    """The photon that goes on, energy that is absorbed on the spot, and an electron that may have to be followed."""

    photon: Particle
    local_kev: float
    electron: Particle
    is_followed: Mask
    survival: float
    makes_pair: Mask


@inline
def _crossing(stretch: Stretch, zone_mm: float, gas_mm: float, reach: float) -> tuple[float, bool]:
    """Where a flight that would end at `reach` in gas ends, given one more stretch, and whether that is in it."""
    across, in_zone = stretch.exit - stretch.entry, (reach - stretch.entry) * (zone_mm / gas_mm)
    lands = (in_zone >= 0.0) & (in_zone < across)
    beyond = stretch.exit + (in_zone - across) * (gas_mm / zone_mm)
    return where(lands, stretch.entry + in_zone, where(in_zone < 0.0, reach, beyond)), lands


@inline
def fly(world: Record, photon: Particle, solid: Stretch, module: Stretch) -> Flight:
    """To where a drawn number of the majorants' mean free paths runs out, or to where the stretches stop."""
    (state, bits), row = draw(photon.state), row_of(photon.kev, r.FINE)
    stop, solid_first = min(min(solid.stop, module.stop), 4.0 * world.half_mm), solid.entry < module.entry
    # A voxel map's box may reach into a module, which then holds.
    overlap = solid_first & (solid.exit > module.entry)
    stop = where(overlap, min(stop, module.exit), stop)
    entry = where(solid_first, solid.entry, max(solid.entry, module.exit))
    solid = Stretch(solid.zone, entry, max(where(overlap, module.entry, solid.exit), entry), stop)

    first, second = where(solid_first, (solid, module), (module, solid))
    first_mm, gas_mm = unpack(look_up(world.majorant_path_mm, (first.zone, row)))
    mm, in_first = _crossing(first, first_mm, gas_mm, -log(bit_fraction(bits, 0, 23)) * gas_mm)
    path_mm, in_second = where(in_first, first_mm, gas_mm), spread(False, mm)
    goes_on = (mm > second.entry) & ~in_first
    if in_any_lane(goes_on):
        second_mm = unpack(look_up(world.majorant_path_mm, (second.zone, row)))[0]
        mm, in_second = where(goes_on, _crossing(second, second_mm, gas_mm, mm), (mm, in_second))
        path_mm = where(in_second, second_mm, path_mm)

    lands, mm = mm < stop, min(mm, stop)
    point, ns = moved(photon.point, photon.direction, mm), photon.ns + mm * (1.0 / single(LIGHT_MM_PER_NS))
    after = Particle(photon.row, state, photon.kev, point, photon.direction, ns)
    return Flight(after, bit_fraction(bits, 32, 23) / path_mm, lands, where(solid_first, in_second, in_first))


@inline
def x_ray_kev(lines: Any, choice: float) -> float:
    """From a row of `k_lines`."""
    (up_to_alpha1, up_to_alpha2), share = unpack_chances(lines[3]), choice * single(r.CERTAIN)
    return from_bits(where(share < up_to_alpha1, lines[0], where(share < up_to_alpha2, lines[1], lines[2])))


@inline
def interact(world: Record, photon: Particle, place: Place, rate: float) -> Interaction:
    """An absorbed photon goes on as its X-ray, if there is one. The K shell's binding energy is taken as Kβ's."""
    kev, medium = photon.kev, place.medium
    state, angle_bits = draw(photon.state)
    state, x_ray_bits = draw(state)
    state, own = draw(state)

    # The drawn rate picks the process. Beyond the last, nothing happens.
    chances = look_up_four(world.photon, (medium, row_of(kev, r.FINE)))
    first_k, second_k = unpack_chances(chances[r.K_SHELLS])
    photoelectric, incoherent = unpack_chances(chances[r.PHOTOELECTRIC_AND_COMPTON])
    coherent, per_mm = unpack_chances(chances[r.RAYLEIGH_AND_TOTAL])[0], unpack_rate(chances[r.RAYLEIGH_AND_TOTAL])
    choice = single(r.CERTAIN) * rate / per_mm
    absorbed, up_to_compton, up_to_rayleigh = choice < photoelectric, choice < incoherent, choice < coherent

    process = where(absorbed, r.PHOTOELECTRON, where(up_to_compton, r.COMPTON, r.RAYLEIGH))
    row = (medium, process, row_of(kev, r.MEDIUM))
    cosine = from_quantiles(world.photon_cosine, row, bit_fraction(angle_bits, 0, 22))
    scattered = turned(photon.direction, cosine, bit_fraction(angle_bits, 22, 20))
    kept = where(up_to_compton, kev / (1.0 + kev * (1.0 / single(ELECTRON_KEV)) * (1.0 - cosine)), kev)
    kept, onward = where(absorbed, 0.0, kept), where(up_to_rayleigh, scattered, photon.direction)
    electron_kev, way = kev - kept, where(absorbed, scattered, recoil(photon.direction, kev, scattered, kept))
    fluoresces = choice < second_k
    if in_any_lane(fluoresces):
        lines = look_up_four(world.k_lines, (medium, where(choice < first_k, 0, 1)))
        x_ray = (x_ray_kev(lines, bit_fraction(x_ray_bits, 44, 20)), isotropic(x_ray_bits), kev - from_bits(lines[2]))
        kept, onward, electron_kev = where(fluoresces, x_ray, (kept, onward, electron_kev))

    survival = bit_fraction(angle_bits, 42, 22)
    reach = look_up(world.charged, (medium, r.ELECTRON, row_of(electron_kev, r.MEDIUM), r.REACH_AND_HARD_LEFT))
    is_followed = ~is_trapped(reach, place.clearance, -log(survival)) & (electron_kev > r.LOWEST_KEV)
    return Interaction(
        Particle(photon.row, state, kept, photon.point, onward, photon.ns),
        kev - kept - where(is_followed, electron_kev, 0.0),
        Particle(photon.row & ROW_MASK, own, electron_kev, photon.point, way, photon.ns),
        is_followed,
        survival,
        ~up_to_rayleigh & (choice < single(r.CERTAIN)),
    )
