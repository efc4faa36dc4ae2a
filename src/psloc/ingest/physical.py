"""The check for events that no decay can have made, whatever file they came from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from math import sqrt

import numpy as np
import pyarrow as pa

from psloc.core.columns import numbers, true_positions
from psloc.core.errors import InputError
from psloc.core.options import Level
from psloc.ingest.tally import Tally
from psloc.physics.constants import ELECTRON_KEV
from psloc.physics.nuclides import nuclides
from psloc.readout.building import LONGEST_WINDOW_NS
from psloc.setup.detector import Annihilation, Detector
from psloc.setup.load_source import Source

# An event may exceed a decay's energy by so many standard deviations of the resolution. Deposits get some too, since a
# table that is imported as deposits may have been smeared.
SIGMAS = {"deposits": 3.0, "events": 5.0}
# How far a measured event's gains may be off.
GAIN_ERROR = 0.05
# So many decays can pile up in an event that was built from time stamps, without a second trigger to show it. At high
# rates, it is as many again for each event that comes within a gate or window, which are about this long.
PILED_UP, GATE_PS = 3, 1e6
# The shortest default window. It limits the rate that is believed.
SHORTEST_GAP_PS = 5e4
# One positron in 10¹³ outlives 30 lifetimes. The floor leaves room for a delayed window.
LIFETIMES, LEAST_DELAY_NS = 30, 10_000.0
# A decay's energy in MeV, read as keV, is less than this.
FAINT_KEV = 5.0
# Cosmic rays and pile-up make fewer impossible events than this share. Past it, the rest are wrong too.
RARE = 0.05
# So many events show whether they are rare, without reading on.
ENOUGH_EVENTS = 100_000
# So many true positions show where they typically lie.
LEAST_TRUTHS = 20
# Leaves room for a position that was rounded.
ROUNDING_MM = 1.0
# A damaged value is cut off here, so that it overflows no float32 and swamps no running sum.
ABSURD = 1e12

_ENERGY, _TIME = "events with more energy than decays release", "events whose hits are too far apart in time"
_PLACE = "events with a hit beyond the ends of the bars"
_MERGED = "different decays were merged, because event numbers repeat or nothing separates the events"


def released_kev(source: Source | None) -> float:
    """The most that one decay of the source's nuclide releases, or of any that psloc knows."""
    schemes = [nuclides()[source.nuclide]] if source else nuclides().values()
    return max(
        sum(branch.photons_kev) + (0 if branch.endpoint_kev is None else branch.endpoint_kev + 2 * ELECTRON_KEV)
        for scheme in schemes
        for branch in scheme.branches
    )


def longest_delay_ns(detector: Detector) -> float:
    """Hits that are further apart than this are not of one decay."""
    media = [medium for _, medium in detector.positronium if isinstance(medium, Annihilation)]
    return max(LEAST_DELAY_NS, *(LIFETIMES * max(one.direct_lifetime_ns, one.ortho_lifetime_ns) for one in media))


def _most_kev(level: Level, detector: Detector, source: Source | None, decays: float) -> float:
    kev = decays * released_kev(source)
    gain = 1 + GAIN_ERROR + detector.readout.gain_spread if level == "events" else 1
    return gain * kev + SIGMAS[level] * detector.peak_sigma_kev * sqrt(kev / ELECTRON_KEV)


def _sums(lists: pa.ListArray, values: np.ndarray) -> np.ndarray:
    """Each event's sum of one value for each hit."""
    offsets = lists.offsets.to_numpy()
    return np.diff(
        np.cumulative_sum(np.minimum(values, ABSURD), dtype=float, include_initial=True)[offsets - offsets[0]]
    )


def _most_decays(chunk: pa.RecordBatch) -> float:
    """How many may be in one event."""
    if "time_ps" not in chunk.schema.names:
        return 1
    gaps = abs(np.diff(numbers(chunk["time_ps"][:1000].drop_null())))
    return PILED_UP * (1 + GATE_PS / max(float(np.median(gaps)), SHORTEST_GAP_PS)) if len(gaps) else PILED_UP


class _Check:
    def __init__(self, level: Level, detector: Detector, source: Source | None) -> None:
        self.source, self.delay_ns = source, longest_delay_ns(detector)
        self.most_z_mm = detector.geometry.length_mm / 2 + SIGMAS["events"] * detector.readout.z_sigma_mm + ROUNDING_MM
        self.world_half_mm = detector.world_half_mm
        self.most_kev = partial(_most_kev, level, detector, source)
        self.impossible: Counter[str] = Counter()
        self.examples: dict[str, float] = {}
        self.events = self.lit = self.faint = 0

    def faults(self, chunk: pa.RecordBatch) -> dict[str, np.ndarray]:
        """The events that are impossible for each reason. One that is flagged as pile-up may have any energy."""
        names, energy = chunk.schema.names, chunk["energy_kev"]
        in_crystals = _sums(energy, numbers(energy.flatten()))
        total = in_crystals + numbers(chunk["trigger_kev"])
        found = {_ENERGY: total > self.most_kev(_most_decays(chunk))}
        if "pile_up" in names:
            found[_ENERGY] &= ~numbers(chunk["pile_up"].fill_null(False))
        if found[_ENERGY].any():
            self.examples[_ENERGY] = float(np.median(total[found[_ENERGY]]))
        if "time_ns" in names:
            time = abs(numbers(chunk["time_ns"].flatten()))
            late = time > self.delay_ns + (LONGEST_WINDOW_NS if "time_ps" in names else 0)
            if late.any():
                found[_TIME], self.examples[_TIME] = _sums(energy, late) > 0, float(np.median(time[late]))
                found[_ENERGY] &= ~found[_TIME]
        z = abs(numbers(chunk["z_mm"].flatten()))
        if (beyond := z > self.most_z_mm).any():
            found[_PLACE] = (_sums(energy, beyond) > 0) & ~np.logical_or.reduce(list(found.values()))
            self.examples[_PLACE] = float(np.median(z[beyond]))
        self._require_truth_inside(chunk)
        self.events, self.lit = self.events + len(chunk), self.lit + int(np.count_nonzero(in_crystals))
        self.faint += int(np.count_nonzero((in_crystals > 0) & (in_crystals < FAINT_KEV)))
        self.impossible.update({reason: int(mask.sum()) for reason, mask in found.items()})
        return found

    def _require_truth_inside(self, chunk: pa.RecordBatch) -> None:
        """A positron can escape, but not most of them."""
        reach = np.fmax.reduce(abs(true_positions(chunk.slice(0, 1000))), axis=1)
        if len(reach := reach[np.isfinite(reach)]) >= LEAST_TRUTHS and np.median(reach) > self.world_half_mm:
            raise InputError(
                f"the true annihilation points lie typically {np.median(reach):,.0f} mm from the centre, far outside "
                "the detector: check their unit and origin"
            )

    def require_rare(self) -> None:
        if self.faint > (1 - RARE) * self.lit:
            raise InputError(
                f"{self.faint:,} of {self.lit:,} events leave under {FAINT_KEV:g} keV in the crystals, though a photon "
                "from an annihilation has 511. Check the energy's unit: are these MeV?"
            )
        count = self.impossible.total()
        if not count or (count <= max(RARE * self.events, 1) and count < self.events):
            return
        reason, share = self.impossible.most_common(1)[0][0], f"{count:,} of {self.events:,} events"
        if reason == _PLACE:
            raise InputError(
                f"{share} have a hit beyond the ends of the bars, typically at z = ±{self.examples[_PLACE]:,.0f} mm: "
                "check --detector, and the unit and origin of z"
            )
        if reason == _TIME:
            raise InputError(
                f"{share} have hits too far apart in time to be of one decay, typically by "
                f"{self.examples[_TIME] / 1e9:.2g} s. Either the time's unit is wrong, or {_MERGED}. For several "
                "runs in one table, name their column with --column run=NAME"
            )
        kev, released = self.examples[_ENERGY], released_kev(self.source)
        nuclide = self.source.nuclide if self.source else "any nuclide that psloc knows"
        causes = "the energy's unit is wrong" if kev > 10 * released else "the --source is another, hits count twice"
        raise InputError(
            f"{share} have more energy than a decay releases: typically {kev:,.0f} keV, and {nuclide} gives at most "
            f"{released:,.0f}. Either {causes}, or {_MERGED}"
        )


def physical_events(
    chunks: Iterable[pa.RecordBatch], level: Level, detector: Detector, source: Source | None, tally: Tally
) -> Iterator[pa.RecordBatch]:
    """Deposits or events, without the rare ones that are impossible. If those are many, it is an error."""
    check = _Check(level, detector, source)
    for chunk in chunks:
        faults = check.faults(chunk)
        for reason, mask in faults.items():
            tally.drop(reason, np.count_nonzero(mask))
        if check.events >= ENOUGH_EVENTS:
            check.require_rare()
        impossible = np.logical_or.reduce(list(faults.values()))
        yield chunk.filter(~impossible) if impossible.any() else chunk
    check.require_rare()
