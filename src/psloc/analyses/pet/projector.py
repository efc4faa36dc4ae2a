"""Joseph's projector: a line's integral is a sum over the planes that it crosses, interpolated within each.

Images have a border of one voxel. Each line is cut to the image first, and then walks in fixed point, so the inner
loops have no test and no index can leave the array.
"""

import math
from typing import NamedTuple

import numpy as np

from psloc.analyses.pet.grid import Grid
from psloc.kernels.jit import inline, kernel, single
from psloc.kernels.vectors import Vector

# The bits for a place's fraction of a voxel: about as many as float32 holds.
_BITS = 22
_ONE = 1 << _BITS
# A subset takes its lines in blocks of this many, from all through the scan.
_BLOCK = 64


class Raster(NamedTuple):
    """How the lines' packed ends become places in the bordered image, and that image's shape and strides."""

    scale: Vector
    shift: Vector
    voxel_mm: Vector
    size: tuple[int, ...]
    stride: tuple[int, ...]

    @classmethod
    def of(cls, grid: Grid, unit_mm: float = 1.0) -> "Raster":
        size, voxel = tuple(n + 2 for n in grid.shape), np.array(grid.voxel_mm)
        scale, shift, mm = (tuple(map(single, row)) for row in (unit_mm / voxel, (np.array(size) - 1) / 2, voxel))
        return cls._make([scale, shift, mm, size, (size[1] * size[2], size[2], 1)])


class _Walk(NamedTuple):
    """From plane to plane along the axis that the line follows most closely. u and v are the other two."""

    planes: int
    step_mm: float
    first: int
    stride: int
    u: int
    du: int
    u_stride: int
    v: int
    dv: int
    v_stride: int


@inline
def _within(start: float, slope: float, size: int, low: float, high: float) -> tuple[float, float]:
    """Narrow a span of planes to where `start` + plane × `slope` lies in the image."""
    per_place = 1.0 / (slope if abs(slope) > 1e-9 else 1e-9)
    a, b = -start * per_place, (single(size - 1) - start) * per_place
    return max(low, min(a, b)), min(high, max(a, b))


@inline
def _fixed(start: float, slope: float, size: int, first: int, planes: int) -> tuple[int, int]:
    """The first place and the step. Both ends are held in the image, and the step is rounded towards the first."""
    top = (size - 1) * _ONE - 1
    begin = min(max(int((start + single(first) * slope) * single(_ONE)), 0), top)
    end = min(max(int((start + single(first + planes - 1) * slope) * single(_ONE)), 0), top)
    return begin, int((end - begin) / max(planes - 1, 1))


@inline
def _walk(raster: Raster, line: np.ndarray) -> _Walk:
    scale, shift, mm = raster.scale, raster.shift, raster.voxel_mm
    start = (
        single(line[0]) * scale[0] + shift[0],
        single(line[1]) * scale[1] + shift[1],
        single(line[2]) * scale[2] + shift[2],
    )
    span = (
        (single(line[3]) - single(line[0])) * scale[0],
        (single(line[4]) - single(line[1])) * scale[1],
        (single(line[5]) - single(line[2])) * scale[2],
    )
    x, y, z = abs(span[0]), abs(span[1]), abs(span[2])
    k, u, v = (0, 1, 2) if x >= max(y, z) else (1, 0, 2) if y >= z else (2, 0, 1)
    per_plane = 1.0 / (span[k] if abs(span[k]) > 1e-9 else 1.0)
    du, dv = span[u] * per_plane, span[v] * per_plane
    u0, v0 = start[u] - start[k] * du, start[v] - start[k] * dv
    low, high = max(start[k] + min(span[k], 0.0), 1.0), min(start[k] + max(span[k], 0.0), single(raster.size[k] - 2))
    low, high = _within(u0, du, raster.size[u], low, high)
    low, high = _within(v0, dv, raster.size[v], low, high)
    first = math.ceil(min(low, 1e6))
    planes = int(high) - first + 1 if high >= low else 0
    step_mm = math.sqrt(mm[k] * mm[k] + du * du * mm[u] * mm[u] + dv * dv * mm[v] * mm[v])
    u_place, u_step = _fixed(u0, du, raster.size[u], first, planes)
    v_place, v_step = _fixed(v0, dv, raster.size[v], first, planes)
    stride = raster.stride
    return _Walk(planes, step_mm, first * stride[k], stride[k], u_place, u_step, stride[u], v_place, v_step, stride[v])


@inline
def _corners(walk: _Walk, plane: int) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64, float, float]:
    u, v = walk.u + plane * walk.du, walk.v + plane * walk.dv
    i = walk.first + plane * walk.stride + (u >> _BITS) * walk.u_stride + (v >> _BITS) * walk.v_stride
    j = i + walk.u_stride
    fu, fv = single(u & _ONE - 1) * (1.0 / single(_ONE)), single(v & _ONE - 1) * (1.0 / single(_ONE))
    return np.uint64(i), np.uint64(i + walk.v_stride), np.uint64(j), np.uint64(j + walk.v_stride), fu, fv


@inline
def _integral(walk: _Walk, image: np.ndarray) -> float:
    total = 0.0
    for plane in range(walk.planes):
        a, b, c, d, fu, fv = _corners(walk, plane)
        near, far = image[a] + fv * (image[b] - image[a]), image[c] + fv * (image[d] - image[c])
        total += near + fu * (far - near)
    return total * walk.step_mm


@inline
def _spread(walk: _Walk, value: float, image: np.ndarray) -> None:
    value *= walk.step_mm
    for plane in range(walk.planes):
        a, b, c, d, fu, fv = _corners(walk, plane)
        far = value * fu
        near = value - far
        image[a] += near - near * fv
        image[b] += near * fv
        image[c] += far - far * fv
        image[d] += far * fv


@kernel
def forward(raster: Raster, lines: np.ndarray, image: np.ndarray, integrals: np.ndarray) -> None:
    """`lines` has rows of the two ends, and `image` is flat."""
    for row in range(len(lines)):
        integrals[row] = _integral(_walk(raster, lines[row]), image)


@kernel
def backward(raster: Raster, lines: np.ndarray, values: np.ndarray, image: np.ndarray) -> None:
    """The adjoint of `forward`, added to `image`."""
    for row in range(len(lines)):
        _spread(_walk(raster, lines[row]), values[row], image)


@kernel
def backward_of_reciprocals(
    raster: Raster, lines: np.ndarray, subset: int, subsets: int, image: np.ndarray, out: np.ndarray
) -> int:
    """The sum in MLEM's update, over one subset of the lines. Returns how many lines that has."""
    count = 0
    for start in range(subset * _BLOCK, len(lines), subsets * _BLOCK):
        for row in range(start, min(start + _BLOCK, len(lines))):
            walk = _walk(raster, lines[row])
            expected = _integral(walk, image)
            if expected > 1e-20:
                _spread(walk, 1.0 / expected, out)
            count += 1
    return count
