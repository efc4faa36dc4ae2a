"""`asymmetry`: the CPT-odd coefficient, with its controls."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from psloc.analyses.positronium.asymmetry.analysis import Analysis, Totals, coefficient, failure_of, mean_and_error
from psloc.analyses.positronium.selection import Selection
from psloc.core.errors import FitError, InputError
from psloc.core.options import resolve_seed, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.kept import cut_failure, kept
from psloc.data.output import PathLike, check_report
from psloc.data.running.cluster import Scheduler
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import results_of
from psloc.models.card import Model
from psloc.readout.building import Window
from psloc.setup.load_source import require_point

INJECTED = 0.5
# Near enough for a film, since randoms change the response by far less than they are in number.
TRIGGERS_PER_DECAY = 0.8


def blinding_offset(key: str) -> float:
    """Between −0.5 and 0.5, and always the same for one key."""
    return int.from_bytes(hashlib.sha256(f"psloc blind {key}".encode()).digest()[:6], "little") / 2**48 - 0.5


def _own_activity(data: Dataset, flagged: float) -> float:
    """A run's rate of decays, roughly, from the share of its windows that held a second trigger."""
    window = Window.of(data.provenance.detector, data.provenance.conditions.window_ns, triggered=True)
    return float(-np.log(1 - min(flagged, 0.99)) / (1e-12 * window.after) / TRIGGERS_PER_DECAY)


@checked
def asymmetry(
    events: Data,
    output: PathLike | None = None,
    *,
    model: str | Path | Model | None = None,
    timing: bool | None = None,
    blind: str | None = None,
    activity_bq: float = 1e4,
    polarisation_error: float = 0.1,
    decays: float = 3e6,
    check: bool = True,
    seed: int | None = None,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Measure C in dΓ ∝ 1 + C·P·n̂, corrected by a simulation of `decays` decays.

    `blind` is a secret key, which adds an offset to C and hides all that would give it away. `polarisation_error` is
    the assumed relative error on the polarisation. `output` gets a report, for which the controls, the false
    asymmetries and the days of running at `activity_bq` are simulated too.
    """
    data, seed = Dataset(events, "events"), resolve_seed(seed)
    if not 1 <= activity_bq <= 1e7 or not 0 <= polarisation_error <= 1:
        raise InputError("the activity must be from 1 to 10,000,000 Bq, and the polarisation's error from 0 to 1")
    if blind is not None and not blind.strip():
        raise InputError("the blinding key is empty")
    if data.provenance.source:
        Analysis.require_spin(data.provenance.detector, require_point(data.provenance.source, "asymmetry").position_mm)
    check_report(output, force, [events, model])
    if check and (cut := cut_failure(data, kept(data), "asymmetry")):
        raise InputError(cut)
    selection = Selection(data, model, timing)
    analysis = Analysis(
        selection, whole_number("decays", decays, 100_000, 10**10 if output is None else 10**8), seed, threads
    )
    totals = Totals.of(
        results_of(partial(selection.over, analysis.totals, check), data, Execution(threads, scheduler), "Classifying")
    )
    if totals.counts[-1] < 10:
        raise InputError(f"{data.name} has {totals.counts[-1]} three-photon candidates, which is too few")
    responses, purity = analysis.responses(_own_activity(data, totals.windows[1] / totals.windows[0]), scheduler)
    response, offset = responses[0, 0], 0.0 if blind is None else blinding_offset(blind)
    (value, error), (plain, plain_error) = map(coefficient, totals.observables, responses[:, 0])
    null, null_error = mean_and_error(totals.null)
    failure = failure_of(value, error, np.hypot(polarisation_error, responses[0, 1] / response))
    results: dict[str, Any] = {
        "failure": failure,
        "coefficient": value + offset,
        "error": error,
        "blinded": blind is not None,
        "polarisation_scale_error": polarisation_error,
        "simulation_scale_error": abs(responses[0, 1] / response),
        "from_ranked_photons": {"coefficient": plain + offset, "error": plain_error},
        "events": int(totals.observables[0, 0]),
        "selected": int(totals.counts[-1]),
        "purity": purity,
        "response": response,
        "timing": selection.timed,
        "masked_crystals": analysis.masked,
        "seed": seed,
        "controls": [
            {"control": "Mean n̂·ẑ of this file's two-photon events", "expected": 0, "value": null, "error": null_error}
        ],
    }
    if blind is None:
        results["normal_counts"] = totals.counts[:-1].tolist()
    if output is not None:
        from psloc.analyses.positronium.classify.page import asymmetry_page

        for name, sign in ((f"Simulated C = {INJECTED}", 1), ("The same with the spin reversed", -1)):
            value, error = analysis.injected(INJECTED, sign < 0, response)
            results["controls"].append({"control": name, "expected": sign * INJECTED, "value": value, "error": error})
        results["false_asymmetries"] = analysis.false_asymmetries(response)
        results |= {"activity_bq": activity_bq, "days": analysis.running_days(activity_bq)}
        page = asymmetry_page(f"{data.label}: {selection.source} in {selection.detector.name}", results)
        page.failed(failure)
        page.write(output, results, force)
    if failure:
        raise FitError(failure, results)
    return results
