"""The same code must give the same numbers in lanes as one at a time, with AVX-512 and without."""

import os
import platform
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from numba.core.codegen import get_host_cpu_features

from psloc.kernels.functions import turns_of
from psloc.kernels.jit import inline, routine
from psloc.kernels.lanes import WIDTH, as_float, floor, in_any_lane, lane_numbers, spread, where, widened, width_of
from psloc.kernels.memory import bank_type, look_up, look_up_four, look_up_two, push, read


class Sample(NamedTuple):
    number: int
    wide: np.uint64
    values: tuple[float, float]


EXAMPLE = Sample(np.int32(0), np.uint64(0), (np.float32(0), np.float32(0)))
TABLE = np.random.default_rng(0).normal(size=(100, 3, 4)).astype(np.float32)


@inline
def fill_and_thin(table, bank, lanes):
    for first in range(0, 90, width_of(lanes)):
        at = lanes + first
        a, _, _, d = look_up_four(table, (at, 1))
        value = max(abs(a) / as_float(at + 1), -look_up_two(table, (99 - at, 0, 1))[1]) + floor(d)
        values = where(a > 0.0, (value, look_up(table, (at, 2, 3))), spread((7.0, 8.0), at))
        push(bank, at < 90, Sample(at, widened(at) << np.uint64(30), values))
    count, bank.count = bank.count, 0
    for first in range(0, count, width_of(lanes)):
        sample = read(bank, lanes + first, EXAMPLE)
        keep = (lanes + first < count) & ~(sample.values[1] < 0.0)
        if in_any_lane(keep):
            push(bank, keep, sample)


@routine
def in_lanes(table, banks):
    fill_and_thin(table, banks[0], lane_numbers())


@routine
def one_at_a_time(table, banks):
    fill_and_thin(table, banks[0], np.int32(0))


@pytest.mark.parametrize("kernel", [in_lanes, one_at_a_time])
def test_a_bank_keeps_the_chosen_in_their_order(kernel):
    at, rows = np.arange(90), TABLE[:90]
    value = np.maximum(abs(rows[:, 1, 0]) / (at + 1), -TABLE[99 - at, 0, 2]) + np.floor(rows[:, 1, 3])
    values = np.where(rows[:, 1, 0] > 0, [value, rows[:, 2, 3]], [[7], [8]])
    kept, banks = at[values[1] >= 0], np.zeros(1, bank_type(EXAMPLE, 7 * WIDTH))
    kernel(TABLE, banks)
    words = banks["words"][0, :, : banks["count"][0]]
    np.testing.assert_array_equal(words[:3], [kept, (kept << 30) & 0xFFFFFFFF, kept >> 2])
    np.testing.assert_allclose(words[3:].view(np.float32), values[:, kept], rtol=1e-6)
    assert not banks["overflowed"][0]


@pytest.mark.skipif(platform.machine() != "x86_64" or "+avx2" not in get_host_cpu_features(), reason="it has no AVX2")
def test_it_does_so_without_avx_512():
    subprocess.run(
        [sys.executable, __file__], env=os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}, check=True
    )


def test_the_angle_of_a_point():
    angles = np.linspace(-np.pi, np.pi, 2001)[1:-1]
    found = [turns_of(np.float32(400 * np.cos(angle)), np.float32(400 * np.sin(angle))) for angle in angles]
    np.testing.assert_allclose(found, angles / (2 * np.pi), atol=4e-7)


if __name__ == "__main__":
    test_a_bank_keeps_the_chosen_in_their_order(in_lanes)
