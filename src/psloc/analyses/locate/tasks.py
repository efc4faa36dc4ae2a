"""How the two models that locate are trained and checked."""

import json
import math
from collections.abc import Iterator

import numpy as np

from psloc.analyses.locate.spacing import FINEST_MM, FURTHEST, HALF_SIDE, Spacing
from psloc.core.options import Cut, Inputs
from psloc.models.arrays import Arrays
from psloc.models.card import Card
from psloc.models.task import Budget, Lot, Plan, Task
from psloc.setup.detector import Detector

# The posterior's stored array of its cells' lower corners.
CORNERS = "network.corners"


def spacing_in(arrays: Arrays, prefix: str = "network.") -> Spacing:
    """That of a posterior's cells, whose corners are numbers of edges. It is not stored for a 1 mm grid."""
    return Spacing(*map(float, arrays.get(f"{prefix}spacing", ())))


class CnnTask(Task):
    network = "psloc.analyses.locate.cnn:Cnn"
    default_inputs = "image"
    has_paper_recipe = True
    true_columns = ("true_x_mm", "true_y_mm")
    sees_threshold = False
    reads_xy = False

    def lots(self, card: Card) -> list[Lot]:
        return [Lot("physical")] * 15 + [Lot("3gamma")]

    def plan(self, budget: Budget) -> Plan:
        if budget.recipe == "paper" and budget.file_events:
            batch, epochs = math.ceil(0.03 * budget.file_events), budget.rounds or 300
            return Plan("nadam", 1e-3, batch, epochs, budget.seconds, patience=10, anneal=False)
        return Plan("nadam", 3e-3, 256, *budget.limits)

    def require(self, detector: Detector) -> None:
        detector.square_array("the CNN, which sees the paper's top view,")

    def refusal(self, inputs: Inputs, cut: Cut) -> str | None:
        return None if inputs == "image" else "the CNN sees only the image"


class PosteriorTask(Task):
    network = "psloc.analyses.locate.posterior:Posterior"
    takes_any_inputs = True
    positive_arrays = ("network.spread_mm", "network.power")

    def reads_flight(self, card: Card) -> bool:
        return not card.detector.crystals and card.inputs == "hits" and not card.untimed

    def lots(self, card: Card) -> list[Lot]:
        """In the physical mixture, the number of photons tells the medium. A model that leant on that would claim too
        much in any other mixture, so here both kinds of decay come from the same places.

        One that reads times must also meet positronium's delays, and files without times."""
        if card.detector.crystals:
            return [Lot("2gamma")] * 14 + [Lot("3gamma")] * 2
        timed = [Lot("physical", timed=True), Lot("2gamma", timed=True)] * 6 + [Lot("3gamma", timed=True)]
        return [*timed, Lot("physical"), Lot("physical"), Lot("2gamma")]

    def plan(self, budget: Budget) -> Plan:
        return budget.with_muon(6e-3 if budget.file_events else 1e-2, long_batch=4096)

    def damage(self, arrays: Arrays) -> Iterator[str]:
        corners = arrays.get(CORNERS, np.empty(0))
        if corners.ndim != 2 or corners.shape[1] != 2 or not len(corners):
            yield f"{CORNERS} is missing or misshapen"
        elif abs(corners).max() > FURTHEST or not np.array_equal(np.unique(corners.round(), axis=0), corners):
            yield f"{CORNERS} is not a sorted list of cells"
        elif (spacing := arrays.get("network.spacing")) is not None:
            is_sound = spacing.shape == (len(Spacing._fields),) and spacing[0] > FINEST_MM / 2 and 0 < spacing[1] < 1
            if not is_sound or abs(corners).max() > HALF_SIDE:
                yield "network.spacing is not that of a grid"

    def onnx_metadata(self, arrays: Arrays) -> dict[str, str]:
        spacing, corners = spacing_in(arrays), arrays[CORNERS]
        lower = spacing.offset_mm(corners) + spacing.origin_mm[:2]
        return {
            "cell_corners_mm": json.dumps(lower.tolist()),
            "cell_sides_mm": json.dumps(spacing.sides_mm(corners).tolist()),
        }
