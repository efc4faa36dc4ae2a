"""`evaluate`: tables of positions, scored against their truth."""

from collections.abc import Sequence
from typing import Any

from psloc.analyses.locate.scores import Columns, at_the_centre, compare, held_out_in_common, line_residuals
from psloc.core.errors import InputError
from psloc.core.options import as_list
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_report


@checked
def evaluate(*positions: Data | Sequence[Data], output: PathLike | None = None, force: bool = False) -> dict[str, Any]:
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

    rows: list[dict[str, Any]] = []
    every: list[Columns] = []
    for group in groups.values():
        scored, source = held_out_in_common(group), str(group[0].provenance.source or "")
        labels = []
        for data in group:
            settings = data.provenance.history[-1].settings if data.provenance.history else {}
            labels.append(
                {"file": data.label, "source": source} | {k: settings.get(k) for k in ("method", "cut", "inputs")}
            )
        scored.insert(0, at_the_centre(scored[0]))
        rows += compare(scored, [labels[0] | {"file": None, "method": "centre", "inputs": None}, *labels])
        every += scored
    if output is not None:
        from psloc.analyses.locate import page as scores

        named = zip(scores.labels(rows), every, strict=True)
        lines = {label: line_residuals(columns) for label, columns in named if "line_angle_rad" in columns}
        scores.evaluation_page(rows, lines).write(output, {"rmse": rows}, force)
    return {"rmse": rows}
