"""How a stopped positron annihilates. Both engines take their photons from here."""

import math
from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from psloc.core.options import Decay
from psloc.engines.decays import DIRECT, ORTHO, PARA
from psloc.engines.experiment import Experiment
from psloc.engines.media import MEDIA, Medium
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, kernel, routine, single
from psloc.kernels.lanes import spread, where
from psloc.kernels.memory import look_up, look_up_two
from psloc.kernels.random import bit_fraction, draw, keyed, normal_pair, uniform
from psloc.kernels.vectors import Vector, cross, dot, isotropic, moved, scaled, turned
from psloc.physics import constants

ELECTRON_KEV = single(constants.ELECTRON_KEV)
PHYSICAL, TWO_GAMMA, THREE_GAMMA = range(3)
DIRECT_THREE_PHOTON_SHARE = 1 / 372
# A positron that forms no positronium of its own still lives as para-positronium does, as it does in Geant4.
PLAIN_LIFETIME_NS = single(0.125)

# Three energies with their directions. The last energy is 0 where there are two photons.
Photon = tuple[float, Vector]
Photons = tuple[Photon, Photon, Photon]

RULES = np.dtype(
    [
        ("mode", np.int32),
        ("spin_retained", np.float32),
        ("cpt", np.float32),
        ("acollinearity_rad", np.float32, (MEDIA,)),
        # By medium, and by state from DIRECT to ORTHO: the running share, the lifetime, the chance of three photons.
        *((name, np.float32, (MEDIA, ORTHO + 1)) for name in ("up_to_state", "lifetime_ns", "three_photons")),
    ]
)


class End(NamedTuple):
    state: int
    delay_ns: float
    spin_normal: float
    normal_z: float
    photons: Photons


def build_rules(experiment: Experiment, media: Sequence[Medium]) -> np.ndarray:
    described = experiment.detector.positronium
    rules = np.zeros(1, RULES)
    rules["mode"] = get_args(Decay).index(experiment.decay)
    rules["spin_retained"], rules["cpt"] = described.spin_retained, experiment.cpt
    for medium, (_, fate) in enumerate(media):
        assert fate
        rules["acollinearity_rad"][0, medium] = math.radians(fate.acollinearity_fwhm_deg) / constants.FWHM_PER_SIGMA
        rules["up_to_state"][0, medium, DIRECT:] = (
            1 - fate.para_fraction - fate.ortho_fraction,
            1 - fate.ortho_fraction,
            1,
        )
        rules["lifetime_ns"][0, medium, DIRECT:] = (
            fate.direct_lifetime_ns,
            fate.para_lifetime_ns,
            fate.ortho_lifetime_ns,
        )
        # Pick-off takes the rest of the o-Ps, and gives two photons.
        unquenched = fate.ortho_lifetime_ns / constants.ORTHO_LIFETIME_NS
        rules["three_photons"][0, medium, DIRECT:] = DIRECT_THREE_PHOTON_SHARE, 0, unquenched
    if experiment.decay == "3gamma":
        rules["up_to_state"][..., :ORTHO], rules["three_photons"] = 0, 1
    return rules


@inline
def positron_polarisation(kev: float, direction: Vector) -> Vector:
    """A β⁺ is polarised along its flight by v/c."""
    return scaled(direction, math.sqrt(kev * (kev + 2.0 * ELECTRON_KEV)) / (kev + ELECTRON_KEV))


@inline
def fate(rules: Record, medium: int, is_plain: bool, bits: np.uint64) -> tuple[int, float, bool]:
    """What a positron that has stopped in `medium` forms, how long that lives, and whether it gives three photons.

    One that `is_plain` gives two photons back to back, wherever it is.
    """
    up_to_direct, up_to_para = look_up_two(rules.up_to_state, (medium, DIRECT))
    choice = bit_fraction(bits, 0, 20)
    formed = where(is_plain | (choice < up_to_direct), DIRECT, where(choice < up_to_para, PARA, ORTHO))
    lifetime_ns = where(is_plain, PLAIN_LIFETIME_NS, look_up(rules.lifetime_ns, (medium, formed)))
    gives_three = ~is_plain & (bit_fraction(bits, 43, 21) < look_up(rules.three_photons, (medium, formed)))
    return formed, -lifetime_ns * log(bit_fraction(bits, 20, 23)), gives_three


@inline
def two_photons(rules: Record, medium: int, is_plain: bool, state: np.uint64) -> tuple[np.uint64, Photons]:
    """The pair's Gaussian momentum bends the photons apart, and shifts their energies by half its part along them."""
    sigma_rad = where(is_plain, 0.0, look_up(rules.acollinearity_rad, (medium,)))
    state, bits = draw(state)
    way = isotropic(bits)
    state, more = draw(state)
    state, last = draw(state)
    bend = sigma_rad * math.sqrt(-2.0 * log(bit_fraction(more, 0, 23)))
    sideways = turned(way, 0.0, bit_fraction(more, 32, 23))
    other = moved(scaled(way, 0.5 * bend * bend - 1.0), sideways, bend)
    shift = 0.5 * ELECTRON_KEV * sigma_rad * normal_pair(last)[0]
    return state, ((ELECTRON_KEV + shift, way), (ELECTRON_KEV - shift, other), (spread(0.0, shift), way))


@routine
def three_photons(state: np.uint64, axis: Vector, m: float, cpt: float) -> tuple[np.uint64, Photons, Vector]:
    """The decay of o-Ps with spin `m` along `axis`, hardest photon first, and the unit normal along k₁ × k₂.

    Summed over helicities, Ore and Powell's rate is Σᵢ (1 − cos θⱼₖ)² (1 − |k̂ᵢ·e|²), with e the state's polarisation
    vector, over a flat Dalitz plot. Its mean over orientations is ⅔ of Σᵢ (1 − cos θⱼₖ)², which never exceeds 8.
    """
    while True:
        # Energies are in electron masses. The three gaps 1 − xᵢ add up to 1, and 1 − cos θⱼₖ = 2(1 − xᵢ)/(xⱼxₖ).
        state, bits = draw(state)
        a, b = bit_fraction(bits, 0, 21), bit_fraction(bits, 21, 21)
        gaps = (min(a, b), abs(a - b), 1.0 - max(a, b))
        g1, g3 = min(min(gaps[0], gaps[1]), gaps[2]), max(max(gaps[0], gaps[1]), gaps[2])
        g2 = 1.0 - g1 - g3
        x1, x2, x3 = 1.0 - g1, 1.0 - g2, 1.0 - g3
        open1, open2, open3 = 2.0 * g1 / (x2 * x3), 2.0 * g2 / (x1 * x3), 2.0 * g3 / (x1 * x2)
        w1, w2, w3 = open1 * open1, open2 * open2, open3 * open3
        if (8.0 * bit_fraction(bits, 42, 21) < w1 + w2 + w3) & (x3 * ELECTRON_KEV > 1.0):
            break
    while True:
        state, bits = draw(state)
        k1 = isotropic(bits)
        state, bits = draw(state)
        across = turned(k1, 0.0, bit_fraction(bits, 0, 23))
        cos12, cos13 = max(1.0 - open3, -1.0), max(1.0 - open2, -1.0)
        k2 = moved(scaled(k1, cos12), across, math.sqrt(1.0 - cos12 * cos12))
        k3 = moved(scaled(k1, cos13), across, -math.sqrt(1.0 - cos13 * cos13))
        normal = cross(k1, across)
        c1, c2, c3 = dot(k1, axis), dot(k2, axis), dot(k3, axis)
        along = (w1 * c1 * c1 + w2 * c2 * c2 + w3 * c3 * c3) / (w1 + w2 + w3)
        rate = 1.0 - along if m == 0.0 else 0.5 * (1.0 + along) + 2 / 3 * cpt * m * dot(normal, axis)
        if bit_fraction(bits, 32, 23) * (1.0 + 2 / 3 * abs(cpt)) < rate:
            return state, ((x1 * ELECTRON_KEV, k1), (x2 * ELECTRON_KEV, k2), (x3 * ELECTRON_KEV, k3)), normal


@inline
def polarised_three_photons(
    rules: Record, formed: int, spin: Vector, state: np.uint64
) -> tuple[np.uint64, Photons, float, float]:
    """For a positron that was born with the polarisation `spin`. Also returns the `End`'s spin_normal and normal_z."""
    # On unpolarised electrons, a polarisation p fills m = +1, 0, −1 as (1 + p)/3, 1/3, (1 − p)/3, so that P = 2p/3.
    size = math.sqrt(dot(spin, spin))
    axis = scaled(spin, 1.0 / size) if size > 1e-6 else (0.0, 0.0, 1.0)
    polarisation = size * rules.spin_retained if formed == ORTHO else 0.0
    state, choice = uniform(state)
    m = 0.0 if 3.0 * choice < 1.0 else 1.0 if 3.0 * choice < 2.0 + polarisation else -1.0
    state, photons, normal = three_photons(state, axis, m, rules.cpt)
    return state, photons, 2 / 3 * polarisation * dot(axis, normal), normal[2]


@kernel
def annihilate_one(rules: np.ndarray, medium: int, kev: float, direction: Vector, key: np.uint64, event: int) -> End:
    """The end of a positron that stopped in `medium`, given its energy and direction at birth."""
    state, bits = draw(keyed(key, event))
    is_plain = rules[0].mode == TWO_GAMMA
    formed, delay_ns, gives_three = fate(rules[0], medium, is_plain, bits)
    if not gives_three:
        return End(formed, delay_ns, 0.0, 0.0, two_photons(rules[0], medium, is_plain, state)[1])
    spin = positron_polarisation(single(kev), (single(direction[0]), single(direction[1]), single(direction[2])))
    _, photons, spin_normal, normal_z = polarised_three_photons(rules[0], formed, spin, state)
    return End(formed, delay_ns, spin_normal, normal_z, photons)
