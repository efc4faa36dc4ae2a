"""Keeps event numbers apart where files, runs or threads use the same ones."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from psloc.io.tally import Tally

Name = TypeVar("Name")


def distinct(numbers: np.ndarray) -> np.ndarray:
    """Sorted. Asked for counts, NumPy sorts, which on nearly ordered numbers is many times faster than its hashing."""
    return np.unique(numbers, return_counts=True)[0]


def offsets(numbers: Mapping[Name, np.ndarray], tally: Tally) -> dict[Name, int]:
    """What to add to each group's sorted numbers: 0, or for one that collides enough to put it after all the others."""
    found, kept = {}, list[np.ndarray]()
    free = max((int(group[-1]) + 1 for group in numbers.values() if len(group)), default=0)
    for name, group in numbers.items():
        near = [other for other in kept if len(group) and other[0] <= group[-1] and group[0] <= other[-1]]
        if any(np.intersect1d(group, other, assume_unique=True).size for other in near):
            found[name] = free - int(group[0])
            free += int(group[-1] - group[0]) + 1
            tally.figures["events_renumbered"] += len(group)
        else:
            found[name] = 0
            kept += [group] * bool(len(group))
    return found
