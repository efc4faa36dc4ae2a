"""What lies between a spectrum and a sample's own intensities, found by simulating the stated bench.

The simulation tells where positrons stop and which photons are seen. The sample's positronium plays no part in either.
"""

from typing import NamedTuple

import numpy as np

from psloc.analyses.positronium.lifetime.clock import NO_HIT, PromptClock, hit_points
from psloc.core.columns import Hits, true_positions
from psloc.core.options import Decay, private_seed
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.matter import Matter
from psloc.engines.media import GAS
from psloc.engines.solids import Solids
from psloc.geometry.shapes import BALL, BOX
from psloc.readout.digitiser import Digitiser
from psloc.readout.logic import logic_of
from psloc.setup.detector import Trigger

_SEED = private_seed(0, "lifetime")
# As many decays are simulated as the spectrum has counts, within these. That adds 1% or less to an intensity's error.
_LEAST_DECAYS, _MOST_DECAYS = 1 << 15, 1 << 21
# Decays of either kind, for the efficiency of three photons, and the fewest stops by two that it rests on.
_EFFICIENCY_DECAYS, _LEAST_STOPS = 1 << 17, 30
# Matter in which fewer positrons stop is passed over.
_LEAST_SHARE = 0.001


class Surroundings(NamedTuple):
    """`source` has the lifetime in each foil or holder that forms no positronium, and its share of the annihilations.

    The sample is the matter in which most positrons stop. `elsewhere` is the share that stop in neither.
    """

    source: tuple[tuple[float, float], ...]
    elsewhere: float


def _media_at(solids: Solids, points_mm: np.ndarray) -> np.ndarray:
    """None of the solids is a voxel map."""
    media = np.full(len(points_mm), GAS, np.int64)
    for solid in solids.members:
        unit = (points_mm - solid.body.centre_mm) / solid.body.half_mm
        across = (unit[:, : 3 if solid.shape == BALL else 2] ** 2).sum(axis=1)
        within = (solid.shape == BOX) | ((solid.hole**2 <= across) & (across < 1))
        media[within & (abs(unit).max(axis=1) < 1)] = solids.media_of(solid)[0]
    return media


def surroundings(experiment: Experiment, counts: int) -> Surroundings:
    engine, solids = Engine(experiment._replace(decay="2gamma"), _SEED), Matter(experiment).solids
    decays, stopped = range(min(max(counts, _LEAST_DECAYS), _MOST_DECAYS)), np.zeros(len(solids.media))
    for first in decays[:: engine.chunk_events]:
        points = true_positions(engine(decays[first : first + engine.chunk_events]))
        stopped += np.bincount(_media_at(solids, points[np.isfinite(points[:, 0])]), minlength=len(stopped))
    shares, source = stopped / max(stopped.sum(), 1), dict[float, float]()
    # Crystals and their cans count as gas here. Positrons that get so far are seen too differently to be subtracted.
    near = np.where(np.arange(len(shares)) == GAS, 0, shares)
    for medium in np.argsort(-near)[1:]:
        fate = solids.media[medium].annihilation
        if near[medium] >= _LEAST_SHARE and fate and not fate.para_fraction + fate.ortho_fraction:
            source[fate.direct_lifetime_ns] = source.get(fate.direct_lifetime_ns, 0) + round(float(near[medium]), 4)
    return Surroundings(tuple(source.items()), float(1 - near.max() - sum(source.values())))


def hits_in_integration(experiment: Experiment) -> float:
    """For the busiest sum of crystals at 1 Bq: how many hits it has within its integration time."""
    detector, decays = experiment.detector, Engine(experiment, _SEED)(range(_LEAST_DECAYS))
    sums = logic_of(detector).sum_of[Hits.of(decays).crystal]
    integration_s = detector.geometry.by_lattice([1e-9 * readout.integration_ns for readout in detector.readouts])
    return float((np.bincount(sums, minlength=len(integration_s)) * integration_s).max() / _LEAST_DECAYS)


def three_photon_efficiency(experiment: Experiment, clock: PromptClock) -> float | None:
    """The chance that three photons stop the clock, over the chance that two do, if enough are seen to tell."""
    # With no prompt photon and no trigger, every hit in the stop window is a stop.
    detector = clock.detector.model_copy(update={"trigger": Trigger(kind="single")})
    source, digitise = (
        experiment.source.model_copy(update={"nuclide": "F18"}),
        Digitiser(detector, _SEED),
    )

    def stopped(decay: Decay) -> int:
        engine = Engine(experiment._replace(source=source, decay=decay, at_rest=True), _SEED)
        events = digitise(engine(range(_EFFICIENCY_DECAYS)))
        hits = Hits.of(events)
        return int((np.array(clock.stops(hits, hit_points(events, hits, detector))) != NO_HIT).all(axis=0).sum())

    return stopped("3gamma") / two if (two := stopped("2gamma")) >= _LEAST_STOPS else None
