"""How the model of first interactions is trained and checked."""

import math

from psloc.core.errors import InputError
from psloc.core.options import Decay
from psloc.engines.engine import Engine
from psloc.models.card import Card
from psloc.models.task import Budget, Lot, Plan, Task
from psloc.setup.detector import Detector

# A scanner also meets decays that overlap, so every other lot has this activity.
OVERLAPPING_BQ = 5e5


def require_imaging(detector: Detector) -> None:
    """A line of response needs two crystals of a square array, each with its z."""
    from psloc.engines.bore import require_scanner

    require_scanner(detector)
    if detector.readout.sum != "crystal":
        raise InputError(
            f"imaging needs each crystal's own energy, and {detector.name!r} has readout.sum = {detector.readout.sum}, "
            "which makes one hit of the whole square array"
        )
    if math.isinf(detector.readout.sigmas_mm[2]):
        raise InputError(
            f"imaging needs each hit's z, and {detector.name!r} does not measure it: see position_sigma_mm"
        )


class InteractionsTask(Task):
    network = "psloc.analyses.pet.interactions:Interactions"
    default_detector = "kapae-pet"
    trains_on_files = False
    # It learns the whole bore, and `image` checks a scan against a simulation of its own.
    has_point_source = False
    reads_xy = False
    advice = "Use --method window, which needs no model, or another model."

    def lots(self, card: Card) -> list[Lot]:
        return [Lot("2gamma"), Lot("2gamma", activity_bq=OVERLAPPING_BQ)] * 8

    def plan(self, budget: Budget) -> Plan:
        return budget.with_muon(5e-3, long_batch=2048, weight_decay=0.05)

    def require(self, detector: Detector) -> None:
        require_imaging(detector)

    def engine(self, card: Card, decay: Decay, seed: int) -> Engine:
        from psloc.engines.bore import filled_bore

        return Engine(filled_bore(card.detector, card.source.nuclide, with_water=True), seed, with_firsts=True)
