"""The particles that a nucleus gives."""

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.fast.geometry import Geometry
from psloc.engines.fast.particles import Particle, emit_charged, emit_photon
from psloc.engines.fast.photons import k_shell, x_ray_kev
from psloc.engines.fast.secondaries import child
from psloc.engines.positronium import positron_polarisation
from psloc.geometry.points import decay_point
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, routine
from psloc.kernels.random import bit_fraction, draw
from psloc.kernels.vectors import Vector, from_quantiles, isotropic


@inline
def _isotropic_child(nucleus: Particle, state: np.uint64, kev: float) -> tuple[np.uint64, Particle]:
    state, bits = draw(state)
    return child(nucleus, state, kev, isotropic(bits))


@routine
def _emit_electron(charged: Record, nucleus: Particle, state: np.uint64, kev: float) -> np.uint64:
    state, bits = draw(state)
    state, electron = child(nucleus, state, kev, isotropic(bits))
    if kev > r.LOWEST_KEV:
        emit_charged(charged, r.ELECTRON, False, electron, bit_fraction(bits, 44, 20))
    return state


@routine
def _fill_vacancy(
    world: Record, charged: Record, photons: Record, branch: int, nucleus: Particle, state: np.uint64
) -> np.uint64:
    """The daughter's K shell gives an X-ray or none. One electron takes the rest of its binding energy."""
    state, bits = draw(state)
    shell, line_kev = k_shell(world.daughter_shell[branch]), 0.0
    if bit_fraction(bits, 0, 23) < world.k_yield[branch]:
        line_kev = x_ray_kev(shell, bit_fraction(bits, 32, 23))
        state, x_ray = _isotropic_child(nucleus, state, line_kev)
        emit_photon(photons, x_ray)
    return _emit_electron(charged, nucleus, state, shell.edge_kev - line_kev)


@inline
def _cascade(world: Record, charged: Record, photons: Record, branch: int, nucleus: Particle, state: np.uint64) -> None:
    """Each transition gives a photon or a conversion electron, after its level's life if that is an isomer."""
    for index in range(r.MAX_CASCADE):
        step = world.cascade[branch, index]
        kev, up_to_k, converted, mean_life_ns = step[0], step[1], step[2], step[3]
        if kev == 0.0:
            break
        state, bits = draw(state)
        if mean_life_ns > 0.0:
            ns = nucleus.ns - mean_life_ns * log(bit_fraction(bits, 32, 23))
            nucleus = Particle(nucleus.row, state, 0.0, nucleus.point, nucleus.direction, ns)
        choice = bit_fraction(bits, 0, 23)
        if choice >= converted:
            state, photon = _isotropic_child(nucleus, state, kev)
            emit_photon(photons, photon)
        elif choice >= up_to_k:
            state = _emit_electron(charged, nucleus, state, kev)
        else:
            state = _emit_electron(charged, nucleus, state, kev - world.daughter_shell[branch, 0])
            state = _fill_vacancy(world, charged, photons, branch, nucleus, state)


@inline
def decay(geometry: Geometry, world: Record, charged: Record, photons: Record, row: int, state: np.uint64) -> Vector:
    """Choose a branch, and start its β particle or what a K capture gives, and its cascade.

    Returns a positron's polarisation.
    """
    origin = (world.source[0], world.source[1], world.source[2])
    if len(geometry.sources.solids):
        state, origin = decay_point(geometry.sources, state)
    nucleus = Particle(np.uint32(row), state, 0.0, origin, (0.0, 0.0, 1.0), 0.0)
    state, bits = draw(state)
    choice, fraction, spare = bit_fraction(bits, 0, 21), bit_fraction(bits, 21, 22), bit_fraction(bits, 43, 21)
    branch = 0
    while choice > world.up_to_branch[branch]:
        branch += 1

    kev = from_quantiles(world.beta_kev[branch], fraction)
    spin = (0.0, 0.0, 0.0)
    if kev > 0.0:
        species = world.beta_species[branch]
        state, beta = _isotropic_child(nucleus, state, kev)
        emit_charged(charged, species, species == r.POSITRON, beta, spare)
        spin = positron_polarisation(kev, beta.direction)
    elif (fraction < world.k_capture) & (world.k_yield[branch] > 0.0):
        state = _fill_vacancy(world, charged, photons, branch, nucleus, state)
    _cascade(world, charged, photons, branch, nucleus, state)
    return spin
