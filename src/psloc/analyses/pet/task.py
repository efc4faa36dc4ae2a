"""How the model of first interactions is trained and checked."""

from psloc.core.options import Decay
from psloc.engines.engine import Engine
from psloc.models.card import Card
from psloc.models.task import Budget, Lot, Plan, Task

# A scanner also meets decays that overlap, so every other lot has this activity.
OVERLAPPING_BQ = 5e5


class InteractionsTask(Task):
    network = "psloc.analyses.pet.interactions:Interactions"
    default_detector = "kapae-pet"
    trains_on_files = False
    # It learns the whole bore, and `image` checks a scan against a simulation of its own.
    has_point_source = False
    advice = "Use --method window, which needs no model, or another model."

    def lots(self, card: Card) -> list[Lot]:
        return [Lot("2gamma"), Lot("2gamma", activity_bq=OVERLAPPING_BQ)] * 8

    def plan(self, budget: Budget) -> Plan:
        return budget.with_muon(5e-3, long_batch=2048, weight_decay=0.05)

    def engine(self, card: Card, decay: Decay, seed: int) -> Engine:
        from psloc.engines.bore import filled_bore

        return Engine(filled_bore(card.detector, card.source.nuclide, with_water=True), seed, with_firsts=True)
