"""Training events, straight from the fast engine or from a file."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import torch

from psloc.core.columns import TRUE_POSITION, numbers
from psloc.core.errors import InputError
from psloc.core.options import Decay, private_seed
from psloc.data.dataset import Dataset
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.models.card import Card
from psloc.models.guard import THRESHOLD_KEV
from psloc.models.network import Examples, Network
from psloc.models.split import TRAIN, VALIDATE, part_of
from psloc.readout.digitiser import Digitiser
from psloc.readout.timeline import Activity
from psloc.setup.detector import Detector

MAX_FILE_EVENTS = 20_000_000
LOT = 8192

ROUND_DECAYS = 16 * LOT

# Some of the lots are read out worse than described, by up to this much, so that a model copes with real detectors.
GAIN_SPREAD = 0.05
DEAD_SHARE = 0.04
RESOLUTION_FACTOR = 1.15
OVERLAPPING_BQ = 5e5


def _lots(card: Card) -> list[tuple[Decay, bool]]:
    """The 16 lots of one round: the decay mode, and whether the times are kept."""
    if card.kind == "posterior":
        # In the physical mixture, the number of photons tells the medium. A model that leant on that would claim too
        # much in any other mixture, so here both kinds of decay come from the same places.
        return [("3gamma" if index >= 14 else "2gamma", False) for index in range(16)]
    if card.kind == "interactions":
        return [("2gamma", False)] * 16
    if card.kind == "cnn":
        return [("3gamma" if index == 15 else "physical", False) for index in range(16)]
    # An asymmetry is measured with timing.
    timed = 6 if card.detector.has_net_spin(card.source.position_mm) else 2
    return [
        ("physical", True) if index < timed else ("3gamma" if index % 2 else "2gamma", False) for index in range(16)
    ]


def with_dead_share(detector: Detector, share: float, random: np.random.Generator) -> Detector:
    crystals = detector.geometry.numbers
    dead = random.choice(crystals, round(share * len(crystals)), replace=False).tolist()
    return detector.with_readout(dead_crystals=(*detector.readout.dead_crystals, *dead))


def _degraded(detector: Detector, random: np.random.Generator) -> Detector:
    readout = detector.readout
    # Each flaw is absent half the time, so that each is also met alone.
    gain, threshold, dead = random.uniform(-1, 1, 3).clip(0)
    energy, z = RESOLUTION_FACTOR ** random.uniform(-1, 1, 2)
    return with_dead_share(detector, dead * DEAD_SHARE, random).with_readout(
        gain_spread=np.hypot(readout.gain_spread, gain * GAIN_SPREAD),
        threshold_kev=readout.threshold_kev + threshold * THRESHOLD_KEV,
        energy_fwhm=detector.energy_fwhm * energy,
        z_sigma_mm=readout.z_sigma_mm * z,
    )


def joined(parts: Iterable[Examples]) -> Examples:
    """One set from several, whose lists of hits may be padded to different lengths."""
    columns = list(zip(*parts, strict=True))
    for index, column in enumerate(columns):
        if column[0].ndim == 2:
            width = max(values.shape[1] for values in column)
            columns[index] = tuple(torch.nn.functional.pad(values, (0, width - values.shape[1])) for values in column)
    return tuple(torch.cat(column) for column in columns)


class EngineSupply:
    """Fresh events for every round. They depend on the card's seed and the round alone, so training can resume."""

    def __init__(self, card: Card) -> None:
        self.card, self.lots = card, _lots(card)
        self.engines = {mode: self._engine(mode) for mode in dict(self.lots)}
        self.validation = list(self.events(0))

    def _engine(self, mode: Decay) -> FastEngine:
        card, seed = self.card, private_seed(self.card.seed, f"training {mode}")
        if card.kind != "interactions":
            return FastEngine(Experiment(card.detector, card.source, mode), seed)
        from psloc.engines.bore import filled_bore

        return FastEngine(filled_bore(card.detector, card.source.nuclide, with_water=True), seed, with_firsts=True)

    def events(self, number: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Round `number`'s lots, each with its threshold.

        Round 0 is kept for validation, and is read out as described.
        """
        random = np.random.default_rng([self.card.seed, 3, number])
        share = 0.25 if self.card.kind == "classifier" else 0.5
        for index, (mode, timed) in enumerate(self.lots):
            first = number * ROUND_DECAYS + index * LOT
            deposits = self.engines[mode](range(first, first + LOT))
            if not timed:
                deposits = deposits.select([name for name in deposits.schema.names if name != "time_ns"])
            detector = (
                _degraded(self.card.detector, random) if number and random.random() < share else self.card.detector
            )
            # A scanner also meets decays that overlap.
            activity = Activity(OVERLAPPING_BQ) if self.card.kind == "interactions" and index % 2 else None
            digitiser = Digitiser(detector, int(random.integers(2**62)), activity=activity)
            yield digitiser(deposits), detector.readout.threshold_kev

    def sample(self) -> pa.RecordBatch:
        return pa.concat_batches([events.select(TRUE_POSITION) for events, _ in self.validation])

    def examples(self, network: Network) -> tuple[Callable[[int], Examples], Examples]:
        """The training examples by round, and the validation examples."""

        def of_lots(lots: Iterable[tuple[pa.RecordBatch, float]]) -> Examples:
            return joined(network.examples(*lot) for lot in lots)

        return lambda number: of_lots(self.events(number + 1)), of_lots(self.validation)


class FileSupply:
    """A file's events, split as in the paper. Every round is the whole training part."""

    def __init__(self, card: Card, data: Dataset) -> None:
        data.require_columns(TRUE_POSITION)
        if data.rows > MAX_FILE_EVENTS:
            raise InputError(f"{data.name} has {data.rows:,} events, and training holds {MAX_FILE_EVENTS:,} at most")
        self.card, self.data = card, data

    def _part(self, part: int) -> Iterator[pa.RecordBatch]:
        return (
            events.filter(part_of(numbers(events["event"]), self.card.seed) == part) for events in self.data.chunks()
        )

    def sample(self) -> pa.RecordBatch:
        return pa.concat_batches([events.select(TRUE_POSITION) for events in self._part(TRAIN)])

    def examples(self, network: Network) -> tuple[Callable[[int], Examples], Examples]:
        threshold = self.card.detector.readout.threshold_kev
        training, validation = (
            joined(network.examples(events, threshold) for events in self._part(part)) for part in (TRAIN, VALIDATE)
        )
        return lambda _: training, validation
