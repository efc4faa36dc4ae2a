"""Training events, straight from the fast engine or from a file."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import torch

from psloc.core.columns import TRUE_POSITION, numbers
from psloc.core.errors import InputError
from psloc.core.options import private_seed
from psloc.data.dataset import Dataset
from psloc.models.card import TRAIN, VALIDATE, Card, part_of
from psloc.models.network import Examples, Network
from psloc.readout.acquisition import Acquisition
from psloc.readout.timeline import Activity
from psloc.setup.detector import Detector

MAX_FILE_EVENTS = 20_000_000
LOT_DECAYS = 8192

# Some of the lots are read out worse than described, by up to this much, so that a model copes with real detectors.
ADDED_GAIN_SPREAD = 0.05
ADDED_DEAD_SHARE = 0.04
ADDED_THRESHOLD_KEV = 50.0
RESOLUTION_SPREAD = 1.15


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


def _examples(network: Network, lots: Iterable[tuple[pa.RecordBatch, float]]) -> Examples:
    """One set from several lots, each with its threshold. Their lists of hits may be padded to different lengths."""
    columns = list(zip(*(network.examples(*lot) for lot in lots), strict=True))
    for index, column in enumerate(columns):
        if column[0].ndim == 2:
            width = max(values.shape[1] for values in column)
            columns[index] = tuple(torch.nn.functional.pad(values, (0, width - values.shape[1])) for values in column)
    return tuple(torch.cat(column) for column in columns)


class EngineSupply:
    """Fresh events for every round. They depend on the card's seed and the round alone, so training can resume."""

    name = "the engine's events"

    def __init__(self, card: Card) -> None:
        self.card, self.lots = card, card.task.lots(card)
        self.round_decays = len(self.lots) * LOT_DECAYS
        self.engines = {
            decay: card.task.engine(card, decay, private_seed(card.seed, f"training {decay}"))
            for decay in {lot.decay for lot in self.lots}
        }
        self.validation = list(self._round(0))

    def _round(self, number: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Each lot's events and threshold. Round 0 is kept for validation, and is read out as described."""
        random = np.random.default_rng([self.card.seed, 3, number])
        for index, lot in enumerate(self.lots):
            detector = self.card.detector
            if number and random.random() < self.card.task.degraded_share:
                detector = _degraded(detector, random)
            activity = Activity(lot.activity_bq) if lot.activity_bq else None
            acquire = Acquisition(self.engines[lot.decay], detector, int(random.integers(2**62)), activity)
            first = number * self.round_decays + index * LOT_DECAYS
            events = acquire(range(first, first + LOT_DECAYS))
            yield events if lot.timed else without_times(events), detector.readout.threshold_kev

    def rounds_for(self, decays: int) -> int:
        return math.ceil(decays / self.round_decays)

    def some_events(self) -> pa.RecordBatch:
        return self.validation[0][0]

    def truth(self) -> pa.RecordBatch:
        return pa.concat_batches([events.select(TRUE_POSITION) for events, _ in self.validation])

    def examples(self, network: Network) -> tuple[Callable[[int], Examples], Examples]:
        """The training examples by round, and the validation examples."""
        return lambda number: _examples(network, self._round(number + 1)), _examples(network, self.validation)


class FileSupply:
    """A file's events, split as in the paper. Every round is the whole training part."""

    def __init__(self, card: Card, data: Dataset) -> None:
        data.require_columns(TRUE_POSITION)
        if data.rows > MAX_FILE_EVENTS:
            raise InputError(f"{data.name} has {data.rows:,} events, and training holds {MAX_FILE_EVENTS:,} at most")
        self.card, self.data, self.name = card, data, data.name

    def _part(self, part: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        for events in self.data.chunks():
            chosen = part_of(numbers(events["event"]), self.card.seed) == part
            yield events.filter(chosen), self.card.detector.readout.threshold_kev

    def some_events(self) -> pa.RecordBatch:
        return next(self.data.chunks())

    def truth(self) -> pa.RecordBatch:
        return pa.concat_batches([events.select(TRUE_POSITION) for events, _ in self._part(TRAIN)])

    def examples(self, network: Network) -> tuple[Callable[[int], Examples], Examples]:
        training = _examples(network, self._part(TRAIN))
        return lambda _: training, _examples(network, self._part(VALIDATE))
