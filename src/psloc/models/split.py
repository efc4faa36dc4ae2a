"""The paper's split: 30% tests, and 30% of the rest validates. An event's part follows from its number and the seed."""

import numpy as np

from psloc.data.provenance import Provenance
from psloc.models.card import Card

TRAIN, VALIDATE, TEST = range(3)
# The share that trains or validates.
SEEN_SHARE = 0.7
_EDGES = (SEEN_SHARE * SEEN_SHARE, SEEN_SHARE)


def part_of(event: np.ndarray, seed: int) -> np.ndarray:
    """Steps of the golden ratio around a circle fill each part evenly."""
    offset = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    turn = (event.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset) / 2.0**64
    return np.searchsorted(_EDGES, turn)


def was_seen(card: Card, provenance: Provenance, event: np.ndarray) -> np.ndarray | None:
    """Which events the model learnt from, or None if it was trained on another data set."""
    if card.seen is None:
        return None
    own: list[tuple[int, np.ndarray | bool]] = [(0, True)] if card.seen.origin == provenance.origin else []
    # The table that it was trained on may since have been joined to others, and renumbered.
    own = own or [
        (run.shift, (event >= run.first_event) & (event <= run.last_event))
        for run in provenance.conditions.runs
        if run.origin == card.seen.origin
    ]
    seen = np.zeros(len(event), bool)
    for shift, in_run in own:
        number = event - shift
        in_range = (number >= card.seen.first_event) & (number <= card.seen.last_event)
        seen |= in_run & in_range & (part_of(number, card.seed) != TEST)
    return seen if own else None
