"""Points, directions and draws from tables."""

import math
from typing import Any

import numpy as np

from psloc.kernels.functions import on_circle
from psloc.kernels.jit import inline, single
from psloc.kernels.lanes import as_float, as_int, where
from psloc.kernels.memory import look_up_two
from psloc.kernels.random import bit_fraction

Vector = tuple[float, float, float]


@inline
def moved(point: Vector, direction: Vector, mm: float) -> Vector:
    return (point[0] + mm * direction[0], point[1] + mm * direction[1], point[2] + mm * direction[2])


@inline
def scaled(vector: Vector, factor: float) -> Vector:
    return (factor * vector[0], factor * vector[1], factor * vector[2])


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


@inline
def recoil(before: Vector, momentum_before: float, after: Vector, momentum_after: float) -> Vector:
    """The direction that conserves momentum."""
    x, y, z = moved(scaled(before, momentum_before), after, -momentum_after)
    squared = x * x + y * y + z * z
    return where(squared > 1e-12, scaled((x, y, z), 1.0 / math.sqrt(max(squared, 1e-12))), before)


@inline
def turned(direction: Vector, cosine: float, azimuth: float) -> Vector:
    """`direction` deflected by θ, with the azimuth in turns, in the branch-free basis of Duff et al. (2017)."""
    x, y, z = direction
    sine = math.sqrt(max(1.0 - cosine * cosine, 0.0))
    cos_phi, sin_phi = on_circle(azimuth)
    u, v = sine * cos_phi, sine * sin_phi
    across = u * x + v * y
    along = cosine - across / (1.0 + abs(z))
    return (u + x * along, v + y * along, cosine * z - where(z >= 0.0, across, -across))


@inline
def isotropic(bits: np.uint64) -> Vector:
    """From the low 44 bits."""
    cosine = 2.0 * bit_fraction(bits, 0, 22) - 1.0
    sine = math.sqrt(1.0 - cosine * cosine)
    cos_phi, sin_phi = on_circle(bit_fraction(bits, 22, 22))
    return (sine * cos_phi, sine * sin_phi, cosine)


@inline
def from_quantiles(table: np.ndarray, row: tuple[Any, ...], fraction: float) -> float:
    """The value below which `fraction` of a distribution lies. Its row has the edges of equally likely slices."""
    place = fraction * single(table.shape[-1] - 1)
    index = min(as_int(place), table.shape[-1] - 2)
    low, high = look_up_two(table, row + (index,))  # noqa: RUF005 (Numba joins tuples only so)
    return low + (place - as_float(index)) * (high - low)
