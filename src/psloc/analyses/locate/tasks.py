"""How the two models that locate are trained and checked."""

import json
import math
from collections.abc import Iterator

import numpy as np

from psloc.core.options import Cut, Inputs
from psloc.models.arrays import Arrays
from psloc.models.card import Card
from psloc.models.task import Budget, Lot, Plan, Task

# The posterior's stored array of its cells' lower corners.
CORNERS = "network.corners"
# A cell's key has 16 bits for y, so no cell lies further than this from the axis.
FURTHEST_MM = 30_000.0


class CnnTask(Task):
    network = "psloc.analyses.locate.cnn:Cnn"
    default_inputs = "image"
    has_paper_recipe = True
    true_columns = ("true_x_mm", "true_y_mm")
    sees_threshold = False

    def lots(self, card: Card) -> list[Lot]:
        return [Lot("physical")] * 15 + [Lot("3gamma")]

    def plan(self, budget: Budget) -> Plan:
        if budget.recipe == "paper" and budget.file_events:
            batch, epochs = math.ceil(0.03 * budget.file_events), budget.rounds or 300
            return Plan("nadam", 1e-3, batch, epochs, budget.seconds, patience=10, anneal=False)
        return Plan("nadam", 3e-3, 256, *budget.limits)

    def refusal(self, inputs: Inputs, cut: Cut) -> str | None:
        return None if inputs == "image" else "the CNN sees only the image"


class PosteriorTask(Task):
    network = "psloc.analyses.locate.posterior:Posterior"
    takes_any_inputs = True
    positive_arrays = ("network.spread_mm",)

    def lots(self, card: Card) -> list[Lot]:
        """In the physical mixture, the number of photons tells the medium. A model that leant on that would claim too
        much in any other mixture, so here both kinds of decay come from the same places."""
        return [Lot("2gamma")] * 14 + [Lot("3gamma")] * 2

    def plan(self, budget: Budget) -> Plan:
        return budget.with_muon(6e-3 if budget.file_events else 1e-2, long_batch=4096)

    def damage(self, arrays: Arrays) -> Iterator[str]:
        corners = arrays.get(CORNERS, np.empty(0))
        if corners.ndim != 2 or corners.shape[1] != 2 or not len(corners):
            yield f"{CORNERS} is missing or misshapen"
        elif abs(corners).max() > FURTHEST_MM or not np.array_equal(np.unique(corners.round(), axis=0), corners):
            yield f"{CORNERS} is not a sorted list of cells"

    def onnx_metadata(self, arrays: Arrays) -> dict[str, str]:
        return {"cell_corners_mm": json.dumps(arrays[CORNERS].tolist())}
