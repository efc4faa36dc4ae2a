"""How the classifier is trained and checked."""

from psloc.models.card import Card
from psloc.models.task import Budget, Lot, Plan, Task


class ClassifierTask(Task):
    network = "psloc.analyses.positronium.classifier:Classifier"
    baseline = "a constant probability"
    trains_on_files = False
    takes_any_inputs = True
    degraded_share = 0.25
    trial_decays = ("2gamma", "3gamma")
    positive_arrays = ("network.met",)

    def lots(self, card: Card) -> list[Lot]:
        """An asymmetry is measured with timing, so a layout that can measure one gets more timed lots."""
        if card.detector.arrays:
            return [Lot("physical", timed=True), Lot("physical")] * 6 + [Lot("2gamma"), Lot("3gamma")] * 2
        timed = 6 if card.detector.has_net_spin(card.source.position_mm) else 2
        return [Lot("physical", timed=True)] * timed + [Lot("2gamma"), Lot("3gamma")] * (8 - timed // 2)

    def plan(self, budget: Budget) -> Plan:
        return budget.with_muon(5e-3, long_batch=2048, weight_decay=0.05)
