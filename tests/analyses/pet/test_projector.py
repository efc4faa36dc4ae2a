"""Joseph's projector, against its adjoint, a formula and parallelproj."""

import os

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from psloc.analyses.pet import projector
from psloc.analyses.pet.grid import Grid

GRID = Grid((8, 10, 6), (1.0, 1.0, 2.0))


def projected(grid, lines, image):
    found = np.empty(len(lines), np.float32)
    projector.forward(projector.Raster.of(grid), np.float32(lines), np.pad(np.float32(image), 1).ravel(), found)
    return found


@given(arrays(np.float32, (20, 6), elements=st.floats(-30, 30, width=32)), st.integers(0, 99))
@example(np.float32([[0, 0, 0, 1e-45, 1e-45, 1e-45]]), 0)
def test_back_projection_is_the_adjoint(lines, seed):
    """Guards before and after the image catch any index that leaves it."""
    random = np.random.default_rng(seed)
    image, values = random.random(GRID.shape), np.float32(random.random(len(lines)))
    guarded = np.zeros((3, *np.add(GRID.shape, 2)), np.float32)
    projector.backward(projector.Raster.of(GRID), lines, values, guarded[1].ravel())
    assert projected(GRID, lines, image) @ values == pytest.approx(
        (guarded[1] * np.pad(image, 1)).sum(), rel=1e-4, abs=1e-6
    )
    assert not guarded[::2].any()


def random_lines(count):
    way, through = np.random.default_rng(0).normal(size=(2, count, 3))
    way /= np.linalg.norm(way, axis=1)[:, None]
    return np.float32(np.hstack([3 * through - 90 * way, 3 * through + 90 * way])), np.cross(3 * through, way)


def test_a_gaussian_projects_to_its_formula():
    grid, (lines, moment) = Grid((64, 64, 50), (1.0, 1.0, 1.5)), random_lines(500)
    image = np.exp(-sum(axis**2 for axis in np.ix_(*grid.axes())) / (2 * 7**2))
    expected = np.sqrt(2 * np.pi) * 7 * np.exp(-(moment**2).sum(axis=1) / (2 * 7**2))
    np.testing.assert_allclose(projected(grid, lines, image), expected, rtol=0.01)


@pytest.mark.skipif("PARALLELPROJ" not in os.environ, reason="PARALLELPROJ does not name libparallelproj_c.so")
def test_the_projector_agrees_with_parallelproj():
    from benchmarks.pet import parallelproj

    grid, (lines, _), theirs = Grid((40, 32, 48), (1.0,) * 3), random_lines(2000), np.zeros(2000, np.float32)
    image = grid.blurred(np.float32(np.random.default_rng(0).random(grid.shape)), (2, 2)).copy()
    parallelproj(lines, image, theirs, "joseph3d_fwd")
    np.testing.assert_allclose(projected(grid, lines, image), theirs, rtol=0.01)
