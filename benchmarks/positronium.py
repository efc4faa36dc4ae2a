"""The three-photon analyses: python -m benchmarks.positronium [selection|injection|pulls|null|days]."""

import sys

import numpy as np

import psloc
from psloc.analyses.positronium import baselines
from psloc.analyses.positronium.asymmetry.observable import Observer, Totals, summed
from psloc.analyses.positronium.asymmetry.simulations import Simulations
from psloc.analyses.positronium.classify import share
from psloc.analyses.positronium.lifetime import events as lifetime
from psloc.analyses.positronium.lifetime.model import LifetimeModel
from psloc.analyses.positronium.selection import Selection
from psloc.core.columns import numbers
from psloc.data.dataset import Dataset
from psloc.data.running.execution import Execution
from psloc.engines.experiment import Experiment

SAMPLES = 200
HERE = Execution()


def selection() -> None:
    """On Geant4 events of the physical mixture in kapae-aerogel."""
    deposits = psloc.simulate("Na22", 200_000, detector="kapae-aerogel", engine="geant4", seed=1)
    # A table that does not say it is the physical mixture is judged by its photons alone.
    unlabelled = psloc.read(deposits.replace_schema_metadata(), detector="kapae-aerogel", source="Na22")
    cases = [(deposits, threshold, timing) for timing in (False, True) for threshold in (0, 30)]
    for table, threshold, timing in (*cases, (unlabelled, 0, False)):
        readout = psloc.load_detector("kapae-aerogel").with_readout(threshold_kev=threshold)
        events = psloc.digitize(table, detector=readout, seed=1)
        found = psloc.classify(events, timing=timing)
        photons, p = numbers(found["true_photons"]), numbers(found["log_likelihood_ratio"])
        known, levels = (photons > 0) & np.isfinite(p), np.array([0.5, 0.8])
        cells = baselines.box_cell(events.combine_chunks().to_batches()[0], readout, timing)[known]
        learned, box = (
            baselines.passing(p[known], photons[known] == 3, levels),
            baselines.box_curve(cells, photons[known] == 3, levels),
        )
        print(
            f"threshold {threshold}, timing {timing}: {learned.round(5)} pass, box cuts {box[1].round(4)} at "
            f"{box[0].round(2)}",
            flush=True,
        )


def injection() -> None:
    """Into Geant4's events, corrected with the fast engine."""
    for seed, cpt in enumerate((0.5, -0.5)):
        deposits = psloc.simulate("Na22", 300_000, detector="kapae-cpt", engine="geant4", cpt=cpt, seed=seed)
        found = psloc.asymmetry(psloc.digitize(deposits, seed=seed), seed=seed)
        print(f"injected {cpt}: {found.coefficient:.3f} ± {found.error:.3f}", flush=True)


def _selection_for(detector: str, timing: bool) -> Selection:
    return Selection(Dataset(psloc.digitize(psloc.simulate("Na22", 100, detector=detector, seed=1))), None, timing)


def _summary(name: str, pulls: list[float]) -> None:
    print(f"{name}: {len(pulls)} pulls, mean {np.mean(pulls):.2f}, width {np.std(pulls):.2f}", flush=True)


def pulls() -> None:
    """Each sample is one chunk of 65,536 decays. The lifetime's truth is the aerogel's 130 ns."""
    plain, edges = _selection_for("kapae-aerogel", False), lifetime.time_edges(2, -50, 1000)

    def counts(events: object) -> tuple:
        ratio, photons = plain.ratio(events), numbers(events["true_photons"])
        return (
            share.binned(ratio),
            share.binned(ratio[photons == 2]),
            share.binned(ratio[photons == 3]),
            lifetime.spectrum(events, edges, psloc.load_detector("kapae-aerogel")),
        )

    samples = plain.on_simulation(counts, SAMPLES << 16, 1, HERE)
    long = [lifetime.fit_events(sample[3], edges, 2, LifetimeModel(2, prompt=True)).components[1] for sample in samples]
    _summary("lifetime", [(one.lifetime_ns - 130) / one.lifetime_ns_error for one in long])
    # Each sample's templates are four other samples, as classify simulates four times a file's size.
    truth = sum(sample[2].sum() for sample in samples) / sum(sample[0].sum() for sample in samples)
    templates = [[sum(samples[i - j][part] for j in range(1, 5)) for part in (1, 2)] for i in range(SAMPLES)]
    fits = [share.fit_share(sample[0], *pair) for sample, pair in zip(samples, templates, strict=True)]
    _summary("three-photon share", [(fit.share - truth) / fit.error for fit in fits])

    timed = _selection_for("kapae-cpt", True)
    observer = Observer(timed)
    response = Simulations(observer, 3_000_000, 1, HERE).responses(0)[0].value
    totals = timed.on_simulation(observer.totals, SAMPLES << 16, 2, HERE, Experiment.of("kapae-cpt", "Na22", cpt=0.5))
    found = [one.network.mean(response) for one in totals]
    _summary("CPT coefficient", [(value - 0.5) / error for value, error in found])


def null() -> None:
    """Ten million selected events with no violation. Forcing three photons gets them sooner."""
    plain, forced = _selection_for("kapae-cpt", False), Experiment.of("kapae-cpt", "Na22", decay="3gamma")
    totals = Totals(*summed(plain.on_simulation(Observer(plain).totals, 25_000_000, 3, HERE, forced)))
    mean, error = totals.network.mean()
    print(f"{totals.selected:,} selected: the mean of O is {mean / error:.2f} standard errors from zero", flush=True)


def days() -> None:
    for timing, activity in ((False, 1e4), (True, 1e4), (True, 3e5)):
        found = Simulations(Observer(_selection_for("kapae-cpt", timing)), 3_000_000, 1, HERE).running_days(activity)
        print(
            f"timing {timing} at {activity:g} Bq:",
            {name: round(float(value), 2) for name, value in found.items()},
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (selection, injection, pulls, null, days)}
    for name in sys.argv[1:] or parts:
        parts[name]()
