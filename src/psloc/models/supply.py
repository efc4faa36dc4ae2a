"""Training events, straight from the fast engine or from a file."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from psloc.core.columns import TRUE_POSITION, numbers
from psloc.core.options import MAX_EVENTS, private_seed, whole_number
from psloc.data.dataset import Dataset
from psloc.models.card import TRAIN, VALIDATE, Card, part_of
from psloc.models.network import Examples, Network
from psloc.readout.acquisition import Acquisition
from psloc.readout.timeline import Activity
from psloc.setup.detector import Detector

LOT_DECAYS = 8192

# Some of the lots are read out worse than described, by up to this much, so that a model copes with real detectors.
ADDED_GAIN_SPREAD = 0.05
ADDED_DEAD_SHARE = 0.04
ADDED_THRESHOLD_KEV = 50.0
RESOLUTION_SPREAD = 1.15

# The events of each lot, and the threshold that they were read out with.
Lots = Iterable[tuple[pa.RecordBatch, float]]


def with_dead_share(detector: Detector, share: float, random: np.random.Generator) -> Detector:
    crystals = detector.geometry.numbers
    dead = random.choice(crystals, round(share * len(crystals)), replace=False).tolist()
    return detector.with_readout(dead_crystals=(*detector.readout.dead_crystals, *dead))


def _degraded(detector: Detector, random: np.random.Generator) -> Detector:
    readout = detector.readout
    # Each flaw is absent half the time, so that each is also met alone.
    gain, threshold, dead = random.uniform(-1, 1, 3).clip(0)
    energy, z = RESOLUTION_SPREAD ** random.uniform(-1, 1, 2)
    return with_dead_share(detector, dead * ADDED_DEAD_SHARE, random).with_readout(
        gain_spread=np.hypot(readout.gain_spread, gain * ADDED_GAIN_SPREAD),
        threshold_kev=readout.threshold_kev + threshold * ADDED_THRESHOLD_KEV,
        energy_fwhm=detector.energy_fwhm * energy,
        z_sigma_mm=readout.z_sigma_mm * z,
    )


def without_times(events: pa.RecordBatch) -> pa.RecordBatch:
    return events.select([name for name in events.schema.names if name != "time_ns"])


def examples_of(network: Network, lots: Lots) -> Examples:
    """One set from several lots. Their lists of hits may be padded to different lengths."""
    columns = list(zip(*(network.examples(*lot) for lot in lots), strict=True))
    for index, column in enumerate(columns):
        if column[0].ndim == 2:
            width = max(values.shape[1] for values in column)
            columns[index] = tuple(torch.nn.functional.pad(values, (0, width - values.shape[1])) for values in column)
    return tuple(torch.cat(column) for column in columns)


class Supply(NamedTuple):
    """`lots(0)` are for validation, and `lots(n)` for the nth round. `truth` is a sample of their true positions."""

    name: str
    lots: Callable[[int], Lots]
    truth: pa.RecordBatch
    some_events: pa.RecordBatch


def _truth(lots: Lots) -> pa.RecordBatch:
    return pa.concat_batches([events.select(TRUE_POSITION) for events, _ in lots])


def rounds_for(card: Card, decays: float) -> int:
    return math.ceil(whole_number("decays", decays, 1, MAX_EVENTS) / (len(card.task.lots(card)) * LOT_DECAYS))


def engine_supply(card: Card) -> Supply:
    """Fresh events for every round. They depend on the card's seed and the round alone, so training can resume."""
    task, planned = card.task, card.task.lots(card)
    decays = {lot.decay for lot in planned}
    engines = {decay: task.engine(card, decay, private_seed(card.seed, f"training {decay}")) for decay in decays}

    def lots(number: int) -> Lots:
        random = np.random.default_rng([card.seed, 3, number])
        for index, lot in enumerate(planned):
            # Validation events are read out as described.
            is_degraded = number > 0 and random.random() < task.degraded_share
            detector = _degraded(card.detector, random) if is_degraded else card.detector
            activity = Activity(lot.activity_bq) if lot.activity_bq else None
            acquire = Acquisition(engines[lot.decay], detector, int(random.integers(2**62)), activity)
            first = (number * len(planned) + index) * LOT_DECAYS
            events = acquire(range(first, first + LOT_DECAYS))
            yield events if lot.timed else without_times(events), detector.readout.threshold_kev

    validation = list(lots(0))
    return Supply("the engine's events", lambda n: lots(n) if n else validation, _truth(validation), validation[0][0])


def file_supply(card: Card, data: Dataset) -> Supply:
    """A file's events, split as in the paper. Every round is the whole training part."""

    def lots(number: int) -> Lots:
        for events in data.chunks():
            chosen = part_of(numbers(events["event"]), card.seed) == (TRAIN if number else VALIDATE)
            yield events.filter(chosen), card.detector.readout.threshold_kev

    return Supply(data.name, lots, _truth(lots(1)), next(data.chunks()))
