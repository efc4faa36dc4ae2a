"""Random numbers that depend only on a seed, a stage and an event, so that threads and chunks change nothing.

The generator is SplitMix64 (Steele, Lea and Flood, 2014). Each event hashes its own starting state, and each particle
takes its own from its parent's draws.
"""

import hashlib
import math

import numpy as np

from psloc.kernels.functions import log, on_circle
from psloc.kernels.jit import inline, single
from psloc.kernels.lanes import as_float, both_words, widened

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def stage_key(seed: int, stage: str) -> np.uint64:
    """An unrelated key for each seed and stage."""
    return np.uint64(int.from_bytes(hashlib.sha256(f"{stage} {seed}".encode()).digest()[:8], "little"))


@inline
def draw(state: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The next state, and 64 random bits."""
    z = state = state + _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state, z ^ (z >> np.uint64(31))


@inline
def keyed(key: np.uint64, number: int) -> np.uint64:
    """64 random bits that belong to `number`. They also serve as a state, or as a further key."""
    return draw(key ^ draw(widened(number))[1])[1]


@inline
def bit_field(bits: np.uint64, start: int, width: int) -> np.uint32:
    """`width` of the 64 bits, as an index. One draw thus serves several choices."""
    return both_words(bits >> np.uint64(start))[0] & np.uint32((1 << width) - 1)


@inline
def bit_fraction(bits: np.uint64, start: int, width: int) -> float:
    """`width` of the 64 bits, 23 at most, as a number strictly between 0 and 1."""
    return (as_float(bit_field(bits, start, width)) + 0.5) * (1.0 / single(1 << width))


@inline
def uniform(state: np.uint64) -> tuple[np.uint64, float]:
    state, bits = draw(state)
    return state, bit_fraction(bits, 0, 23)


@inline
def normal_pair(bits: np.uint64) -> tuple[float, float]:
    """Two independent standard normal numbers, by Box and Muller's method. They end at 5.8."""
    radius = math.sqrt(-2.0 * log(bit_fraction(bits, 0, 23)))
    cosine, sine = on_circle(bit_fraction(bits, 32, 23))
    return radius * cosine, radius * sine
