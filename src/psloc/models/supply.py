"""Training events, straight from the fast engine or from a file."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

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
from psloc.setup.arrays import OwnReadout
from psloc.setup.detector import Detector
from psloc.setup.readout import Readout

# Where few decays trigger, a lot is up to so many times larger, to give it so many events.
LOT_DECAYS, MOST_LOTS_JOINED, LOT_EVENTS = 8192, 32, 1024
# Larger lots still leave a budget of decays this many rounds.
LEAST_ROUNDS = 8
# A model that reads times meets some of a file's events without them, so that it suits files that have none.
UNTIMED_ONE_IN = 6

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


def with_each_readout(detector: Detector, keys_for: Callable[[Readout], dict[str, Any]]) -> Detector:
    """With every array's readout changed by the keys that are given for it, even where it has its own."""
    if len(set(detector.readouts)) == 1 and not any(array.readout for array in detector.arrays):
        return detector.with_readout(**keys_for(detector.readouts[0]))
    arrays = []
    for array, readout in zip(detector.arrays, detector.readouts, strict=True):
        own = readout.changed(keys_for(readout)).model_dump(exclude={"dead_crystals", "z_sigma_mm"})
        own |= {"sum": readout.sum, "intrinsic": readout.intrinsic}
        arrays.append(array.model_copy(update={"readout": OwnReadout.model_construct(**own)}))
    # A network is told the shared threshold, which must move with the arrays' own.
    threshold_kev = keys_for(detector.readout).get("threshold_kev", detector.readout.threshold_kev)
    return detector.model_copy(update={"arrays": tuple(arrays)}).with_readout(threshold_kev=threshold_kev)


def _degraded(detector: Detector, random: np.random.Generator) -> Detector:
    # Each flaw is absent half the time, so that each is also met alone.
    gain, threshold, dead = random.uniform(-1, 1, 3).clip(0)
    energy, position = RESOLUTION_SPREAD ** random.uniform(-1, 1, 2)
    time = 1.0 if detector.crystals else RESOLUTION_SPREAD ** random.uniform(-1, 1)

    def worse(readout: Readout) -> dict[str, Any]:
        sigmas = readout.position_sigma_mm and tuple(mm and mm * position for mm in readout.position_sigma_mm)
        return {
            "gain_spread": np.hypot(readout.gain_spread, gain * ADDED_GAIN_SPREAD),
            "threshold_kev": readout.threshold_kev + threshold * ADDED_THRESHOLD_KEV,
            "energy_fwhm": min((readout.energy_fwhm or 0) * energy, 1),
            "time_sigma_ns": readout.time_sigma_ns * time,
        } | ({"position_sigma_mm": sigmas} if sigmas else {"z_sigma_mm": readout.z_sigma_mm * position})

    return with_dead_share(with_each_readout(detector, worse), dead * ADDED_DEAD_SHARE, random)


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
    """`lots(0)` are for validation, and `lots(n)` for the nth round. `truth` is a sample of their true positions.

    `rounds` are those that a budget of decays makes.
    """

    name: str
    lots: Callable[[int], Lots]
    truth: pa.RecordBatch
    some_events: pa.RecordBatch
    rounds: int | None = None


def _truth(lots: Lots) -> pa.RecordBatch:
    return pa.concat_batches([events.select(TRUE_POSITION) for events, _ in lots])


def scarcity(card: Card) -> int:
    """How many times more decays than usual are simulated, so that enough of them trigger."""
    engine = card.task.engine(card, "2gamma", private_seed(card.seed, "trigger rate"))
    return min(math.ceil(LOT_EVENTS / max(len(Acquisition(engine)(range(LOT_DECAYS))), 1)), MOST_LOTS_JOINED)


def engine_supply(card: Card, budget_decays: float | None = None) -> Supply:
    """Fresh events for every round. They depend on the card's seed and the round alone, so training can resume."""
    task, planned, rounds = card.task, card.task.lots(card), None
    decays = {lot.decay for lot in planned}
    engines = {decay: task.engine(card, decay, private_seed(card.seed, f"training {decay}")) for decay in decays}
    validating = training = LOT_DECAYS * scarcity(card)
    if budget_decays is not None:
        for_each_lot = whole_number("decays", budget_decays, 1, MAX_EVENTS) / len(planned)
        training = min(training, LOT_DECAYS * math.ceil(for_each_lot / LEAST_ROUNDS / LOT_DECAYS))
        rounds = math.ceil(for_each_lot / training)

    def lots(number: int) -> Lots:
        random = np.random.default_rng([card.seed, 3, number])
        for index, lot in enumerate(planned):
            # Validation events are read out as described.
            is_degraded = number > 0 and random.random() < task.degraded_share
            detector = _degraded(card.detector, random) if is_degraded else card.detector
            activity = Activity(lot.activity_bq) if lot.activity_bq else None
            acquire = Acquisition(engines[lot.decay], detector, int(random.integers(2**62)), activity)
            first = (number * len(planned) + index) * validating
            events = acquire(range(first, first + (training if number else validating)))
            yield events if lot.timed else without_times(events), detector.readout.threshold_kev

    validation = list(lots(0))
    name = f"the engine's {len(planned) * validating:,} decays"
    return Supply(name, lambda n: lots(n) if n else validation, _truth(validation), validation[0][0], rounds)


def file_supply(card: Card, data: Dataset) -> Supply:
    """A file's events, split as in the paper. Every round is the whole training part."""

    def lots(number: int) -> Lots:
        for events in data.chunks():
            chosen = part_of(numbers(events["event"]), card.seed) == (TRAIN if number else VALIDATE)
            events, threshold_kev = events.filter(chosen), card.detector.readout.threshold_kev
            untimed = len(events) // UNTIMED_ONE_IN if card.task.reads_flight(card) else 0
            yield events.slice(untimed), threshold_kev
            if untimed:
                yield without_times(events.slice(0, untimed)), threshold_kev

    return Supply(data.name, lots, _truth(lots(1)), next(data.chunks()))
