"""`evaluate`: tables of positions, scored against their truth."""

import math
from collections.abc import Sequence
from typing import Any

from psloc.analyses.locate.results import Evaluation, MethodScore
from psloc.analyses.locate.scores import Columns, at_the_centre, compare, held_out_in_common, line_residuals
from psloc.core.errors import InputError
from psloc.core.options import as_list
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_report

# A result keeps the residuals of at most this many events of a table, which is plenty for a histogram.
DRAWN_EVENTS = 100_000


@checked
def evaluate(*positions: Data | Sequence[Data], output: PathLike | None = None, force: bool = False) -> Evaluation:
    """Score tables of positions, after a first row that always answers the centre. `output` gets a report.

    Tables from the same decays are scored on the events that all of them place and that no model was trained on.
    `rmse` has a row for each, with the x and y residuals pooled and a bootstrap error. Its `gain` is over the row
    before it, so models with growing inputs show what each input gains.
    """
    given = [item for one in positions for item in as_list(one)]
    if not given:
        raise InputError("give at least one table of positions")
    check_report(output, force, given)
    groups: dict[str, list[Dataset]] = {}
    for data in (Dataset(item, "positions") for item in given):
        groups.setdefault(data.provenance.origin, []).append(data)

    rows: list[MethodScore] = []
    every: list[Columns] = []
    for group in groups.values():
        scored, labels = held_out_in_common(group), [_label(data) for data in group]
        scored.insert(0, at_the_centre(scored[0]))
        labels.insert(0, labels[0] | {"file": None, "method": "centre", "inputs": None})
        rows += [MethodScore(**row) for row in compare(scored, labels)]
        every += scored
    result = Evaluation(rmse=rows)
    named = zip(result.labelled, every, strict=True)
    result._residuals = {label: line_residuals(_thinned(one)) for label, one in named if "line_angle_rad" in one}
    if output is not None:
        from psloc.analyses.locate.page import evaluation_page

        evaluation_page(result).write(output, result, force)
    return result


def _label(data: Dataset) -> dict[str, Any]:
    settings = data.provenance.history[-1].settings if data.provenance.history else {}
    made_by = {key: settings.get(key) for key in ("method", "cut", "inputs")}
    return {"file": data.label, "source": str(data.provenance.source or ""), **made_by}


def _thinned(columns: Columns) -> Columns:
    step = math.ceil(len(columns["x_mm"]) / DRAWN_EVENTS)
    return {name: values[::step] for name, values in columns.items()}
