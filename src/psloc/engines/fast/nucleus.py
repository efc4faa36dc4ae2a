"""The particles that a nucleus gives."""

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.fast.geometry import Body, Geometry
from psloc.engines.fast.particles import Particle, emit_charged, emit_photon
from psloc.engines.fast.secondaries import child
from psloc.engines.positronium import positron_polarisation
from psloc.geometry.points import decay_point
from psloc.kernels.jit import Record, inline
from psloc.kernels.random import bit_fraction, draw
from psloc.kernels.vectors import Vector, from_quantiles, isotropic


@inline
def _isotropic_child(nucleus: Particle, state: np.uint64, kev: float) -> tuple[np.uint64, Particle]:
    state, bits = draw(state)
    return child(nucleus, state, kev, isotropic(bits))


@inline
def _place(body: Body | None, world: Record, state: np.uint64) -> tuple[np.uint64, Vector]:
    if body is None:
        return state, (world.source[0], world.source[1], world.source[2])
    return decay_point(body.solids, state)


@inline
def decay(geometry: Geometry, world: Record, charged: Record, photons: Record, row: int, state: np.uint64) -> Vector:
    """Choose a branch, and start its positron, or the X-ray or Auger electron of a K capture, and its photons.

    Returns the positron's polarisation.
    """
    state, origin = _place(geometry.body, world, state)
    nucleus = Particle(np.uint32(row), state, 0.0, origin, (0.0, 0.0, 1.0))
    state, bits = draw(state)
    choice, fraction, spare = bit_fraction(bits, 0, 21), bit_fraction(bits, 21, 22), bit_fraction(bits, 43, 21)
    branch = 0
    while choice > world.up_to_branch[branch]:
        branch += 1

    kev = from_quantiles(world.beta_kev[branch], fraction)
    spin = (0.0, 0.0, 0.0)
    if kev > 0.0:
        state, positron = _isotropic_child(nucleus, state, kev)
        emit_charged(charged, r.POSITRON, True, positron, spare)
        spin = positron_polarisation(kev, positron.direction)
    elif fraction < world.k_capture * world.k_yield:
        state, x_ray = _isotropic_child(nucleus, state, world.k_line_kev)
        emit_photon(geometry, photons, x_ray)
    elif fraction < world.k_capture:
        state, auger = _isotropic_child(nucleus, state, world.k_edge_kev)
        emit_charged(charged, r.ELECTRON, False, auger, spare)

    for index in range(r.MAX_CASCADE):
        if world.cascade_kev[branch, index] == 0.0:
            break
        state, photon = _isotropic_child(nucleus, state, world.cascade_kev[branch, index])
        emit_photon(geometry, photons, photon)
    return spin
