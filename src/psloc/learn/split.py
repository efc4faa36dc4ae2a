"""The paper's split: 30% tests, and 30% of the rest validates. An event's part follows from its number and the seed."""

import numpy as np

from psloc.io.provenance import Provenance
from psloc.learn.card import Card

TRAIN, VALIDATE, TEST = range(3)
_EDGES = (0.7 * 0.7, 0.7)


def part_of(event: np.ndarray, seed: int) -> np.ndarray:
    """Steps of the golden ratio around a circle fill each part evenly."""
    offset = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    turn = (event.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset) / 2.0**64
    return np.searchsorted(_EDGES, turn)


def was_seen(card: Card, provenance: Provenance, event: np.ndarray) -> np.ndarray | None:
    """Which events the model learnt from, or None if it was trained on another data set."""
    if card.seen is None or card.seen.origin != provenance.origin:
        return None
    return (event >= card.seen.first_event) & (event <= card.seen.last_event) & (part_of(event, card.seed) != TEST)
