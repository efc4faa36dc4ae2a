"""`asymmetry`: the CPT-odd coefficient, with its controls."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np

from psloc.analyses.positronium.asymmetry.observable import Observer, Totals, summed
from psloc.analyses.positronium.asymmetry.result import Asymmetry, Coefficient, Control
from psloc.analyses.positronium.asymmetry.simulations import Simulations
from psloc.analyses.positronium.selection import Selection
from psloc.core.errors import FitError, InputError
from psloc.core.options import Scheduler, resolve_seed, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.kept import cut_failure, kept
from psloc.data.output import PathLike, check_report
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import results_of
from psloc.engines.experiment import MAX_CPT
from psloc.models.card import Model
from psloc.readout.building import Window
from psloc.setup.detector import Detector
from psloc.setup.source import require_point

# A response must differ from zero, and a C from the physical range, by this many standard errors to count as different.
SIGNIFICANT = 4
# Fewer candidates give no usable error.
LEAST_SELECTED = 10
# A film's rough efficiency. It only sets the rate of randoms, on which the response depends weakly.
TRIGGERS_PER_DECAY = 0.8


def blinding_offset(key: str) -> float:
    """Between −0.5 and 0.5, and always the same for one key."""
    return int.from_bytes(hashlib.sha256(f"psloc blind {key}".encode()).digest()[:6], "little") / 2**48 - 0.5


def failure_of(value: float, error: float, scale_error: float) -> str | None:
    """Why a measured C can't be quoted, if it can't. `scale_error` is relative. It does not give a blinded C away."""
    if not (np.isfinite(value) and 0 < error < np.inf):
        return "the measurement of C failed, as the selected events give it no value and error"
    if abs(value) <= MAX_CPT + SIGNIFICANT * np.hypot(error, MAX_CPT * scale_error):
        return None
    return (
        f"the measurement of C failed: it lies more than {SIGNIFICANT} standard errors outside ±{MAX_CPT}, beyond "
        "which a decay rate would be negative. The simulated response does not hold for these events: undo any "
        "selection, and check the detector's description and its channel map"
    )


def _require_spin(detector: Detector, position_mm: tuple[float, float, float]) -> None:
    if not detector.has_net_spin(position_mm):
        raise InputError(
            f"the layout of {detector.name!r} is the same along +z and −z, so its positronium has no net spin and "
            "there is no asymmetry to measure: put aerogel on one side, as in the preset kapae-cpt"
        )
    if not detector.positronium.spin_retained or not detector.film_half_mm:
        raise InputError("an asymmetry needs a film trigger, and positronium.spin_retained above 0 for a net spin")


def _own_activity(selection: Selection, totals: Totals) -> float:
    """A run's rough rate of decays: 1 − exp(−trigger rate × window) of its windows hold a second trigger."""
    window_s = 1e-12 * Window.of(selection.detector, selection.window_ns, triggered=True).after
    return float(-np.log(1 - min(totals.piled_up / totals.triggers, 0.99)) / window_s / TRIGGERS_PER_DECAY)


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
) -> Asymmetry:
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
    data.provenance.detector.square_array("asymmetry")
    if (summed_over := data.provenance.detector.readout.sum) != "crystal":
        raise InputError(f"an asymmetry needs each photon's own hits, which readout.sum = {summed_over} makes into one")
    if data.provenance.source:
        _require_spin(data.provenance.detector, require_point(data.provenance.source, "asymmetry").position_mm)
    check_report(output, force, [events, model])
    if check and (cut := cut_failure(data, kept(data), "asymmetry")):
        raise InputError(cut)
    selection = Selection(data, model, timing)
    decays = whole_number("decays", decays, 100_000, 10**10 if output is None else 10**8)
    observer, execution = Observer(selection), Execution(threads, scheduler)
    job = partial(selection.over, observer.totals, check)
    totals = Totals(*summed(results_of(job, data, execution, "Classifying")))
    if totals.selected < LEAST_SELECTED:
        raise InputError(f"{data.name} has {totals.selected} three-photon candidates, which is too few")
    simulations = Simulations(observer, decays, seed, execution)
    response, photons_response, purity = simulations.responses(_own_activity(selection, totals))
    if not abs(response.value) > SIGNIFICANT * response.error:
        raise FitError(
            f"{decays:,} simulated decays show no net spin in the selected events: simulate more, or use a layout "
            "with more aerogel on one side, like kapae-cpt"
        )

    found, ranked = totals.network.mean(response.value), totals.photons.mean(photons_response.value)
    null = Control(control="Mean n̂·ẑ of this file's two-photon events", expected=0, **totals.null.mean()._asdict())
    offset, scale_error = 0.0 if blind is None else blinding_offset(blind), abs(response.error / response.value)
    result = Asymmetry(
        failure=failure_of(found.value, found.error, np.hypot(polarisation_error, scale_error)),
        coefficient=found.value + offset,
        error=found.error,
        blinded=blind is not None,
        polarisation_scale_error=polarisation_error,
        simulation_scale_error=scale_error,
        from_ranked_photons=Coefficient(coefficient=ranked.value + offset, error=ranked.error),
        events=totals.network.count,
        selected=totals.selected,
        purity=purity.value,
        response=response.value,
        timing=selection.timed,
        masked_crystals=observer.masked_crystals,
        seed=seed,
        controls=[null],
        normal_counts=totals.normal_counts.tolist() if blind is None else None,
    )
    if output is not None:
        from psloc.analyses.positronium.asymmetry.page import asymmetry_page

        result.controls += [simulations.control(response.value, reverse) for reverse in (False, True)]
        result.false_asymmetries = simulations.false_asymmetries(response.value)
        result.activity_bq, result.days = activity_bq, simulations.running_days(activity_bq)
        asymmetry_page(selection.description, result).write(output, result, force)
    if result.failure:
        raise FitError(result.failure, result)
    return result
