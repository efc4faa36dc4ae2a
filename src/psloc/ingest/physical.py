"""Checks of imported events against what a decay can do, whatever file they came from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import log, sqrt

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, hit_xy, numbers, true_positions
from psloc.core.errors import InputError
from psloc.core.options import Level
from psloc.geometry.shapes import FARTHEST_MM
from psloc.ingest.tally import Tally
from psloc.physics.annihilation import Annihilation
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.physics.nuclides import nuclides
from psloc.readout.building import LONGEST_WINDOW_NS
from psloc.readout.intrinsic import has_intrinsic
from psloc.setup.detector import WORLD_MARGIN_MM, Detector
from psloc.setup.source import Intrinsic, Source

# An event may exceed a decay's energy by so many standard deviations of the resolution. Deposits get some too, since a
# table that is imported as deposits may have been smeared.
SIGMAS = {"deposits": 3.0, "events": 5.0}
# The assumed relative error of a measured event's gains.
GAIN_ERROR = 0.05
# An event that was built from time stamps may hold PILED_UP × (1 + GATE_PS / gap) decays with no second trigger to show
# it. The gap is the median time between events, and GATE_PS is about the length of a gate or window.
PILED_UP, GATE_PS = 3, 1e6
# The gap is taken to be at least the shortest default window.
SHORTEST_GAP_PS = 5e4
# One positron in 10¹³ outlives 30 lifetimes. The floor leaves room for a delayed window.
LIFETIMES, LEAST_DELAY_NS = 30, 10_000.0
# A decay's energy in MeV, read as keV, is less than this.
FAINT_KEV = 5.0
# Cosmic rays and pile-up make a smaller share of events impossible. A larger one means that the rest are wrong too.
RARE = 0.05
# That share is judged once so many events have been read, so that a wrong file is refused early.
ENOUGH_EVENTS = 100_000
# Medians are taken over a chunk's first rows, and that of the true positions needs at least so many.
SAMPLE_ROWS, LEAST_TRUTHS = 1000, 20
# Leaves room for a position that was rounded.
ROUNDING_MM = 1.0
# True deposits have a line at 511 keV that only the Doppler shift widens. Of the hits within the wide band around it,
# most lie within the narrow one. After smearing by 3% FWHM or more, under a third do. Fewer hits do not show which.
NARROW_KEV, WIDE_KEV, LINE_SHARE, LEAST_HITS = 2.5, 40.0, 0.35, 30

_ENERGY, _TIME = "events with more energy than decays release", "events whose hits are too far apart in time"
_PLACE = "events with a hit that lies outside its crystal"
_MERGED = "different decays were merged, because event numbers repeat or nothing separates the events"


def released_kev(source: Source | None) -> float:
    """The most that one decay of the source's nuclide releases, or of any that psloc knows."""
    schemes = [nuclides()[source.nuclide]] if source else nuclides().values()
    return max(
        sum(branch.photons_kev)
        + (branch.endpoint_kev or 0)
        + 2 * ELECTRON_KEV * (branch.endpoint_kev is not None and not branch.is_minus)
        for scheme in schemes
        for branch in scheme.branches
    )


def isomer_life_ns(source: Source | None) -> float:
    """The longest mean life in the cascades of the source's nuclide."""
    transitions = nuclides()[source.nuclide].transitions if source else ()
    return max((1e9 * one.half_life_s / log(2) for one in transitions), default=0.0)


def longest_delay_ns(detector: Detector) -> float:
    """Hits that are further apart than this are not of one decay."""
    media = [medium for _, medium in detector.positronium if isinstance(medium, Annihilation)]
    return max(LEAST_DELAY_NS, *(LIFETIMES * max(one.direct_lifetime_ns, one.ortho_lifetime_ns) for one in media))


def _most_decays_in_an_event(chunk: pa.RecordBatch) -> float:
    if "time_ps" not in chunk.schema.names:
        return 1
    gaps = abs(np.diff(numbers(chunk["time_ps"][:SAMPLE_ROWS].drop_null())))
    return PILED_UP * (1 + GATE_PS / max(float(np.median(gaps)), SHORTEST_GAP_PS)) if len(gaps) else PILED_UP


def _require_truth_inside(chunk: pa.RecordBatch, detector: Detector, source: Source | None) -> None:
    """Few positrons escape from a square array. From a bare source among arrays they fly metres through the air."""
    most_mm = detector.world_half_mm if detector.crystals and not detector.solids else FARTHEST_MM
    if source and source.kind == "phantom" and all(one.shape != "voxels" for one in source.regions):
        reach_mm = max((np.abs(one.centre_mm) + one.extent_mm / 2).max() for one in source.regions)
        is_bare = all(one.shape == "point" for one in source.regions)
        most_mm = max(most_mm if is_bare else detector.world_half_mm, reach_mm + WORLD_MARGIN_MM)
    reach = np.fmax.reduce(abs(true_positions(chunk.slice(0, SAMPLE_ROWS))), axis=1)
    reach = reach[np.isfinite(reach)]
    if len(reach) >= LEAST_TRUTHS and np.median(reach) > most_mm:
        raise InputError(
            f"the true annihilation points lie typically {np.median(reach):,.0f} mm from the centre, far outside "
            "the detector: check their unit and origin"
        )


def _leeway_mm(detector: Detector, level: Level) -> np.ndarray:
    """By array and axis: how far from its crystal's centre a hit can be put, by blurring or as a sum's centroid."""
    found = []
    for lattice, readout in zip(detector.geometry.lattices, detector.readouts, strict=True):
        half_mm = np.divide(lattice.crystal_mm, 2)
        if level == "events":
            gaps_mm = np.subtract(lattice.block_pitch_mm, np.multiply(lattice.count, lattice.pitch_mm))
            half_mm = gaps_mm + lattice.pitch_mm if readout.sum == "crystal" else 2 * lattice.half_size_mm
        found.append(half_mm + SIGMAS["events"] * np.nan_to_num(readout.sigmas_mm, posinf=0) + ROUNDING_MM)
    return np.array(found)


class _ImpossibleEvents:
    """Finds and counts them. `typical` has the median energy, time or distance of the latest that were found."""

    def __init__(self, level: Level, detector: Detector, source: Source | None) -> None:
        self.level, self.detector, self.source, self.leeway_mm = level, detector, source, _leeway_mm(detector, level)
        self.delay_ns = max(longest_delay_ns(detector), LIFETIMES * isomer_life_ns(source))
        self.released_kev = max(released_kev(source), released_kev(Intrinsic()) * has_intrinsic(detector, source))
        self.impossible: Counter[str] = Counter()
        self.typical: dict[str, float] = {}
        self.events = self.lit = self.faint = 0

    def _most_kev(self, decays: float) -> float:
        """gain × E + n σ(E), for the energy E that the decays release, where σ(E) = σ(511 keV) √(E / 511 keV)."""
        kev, readouts = decays * self.released_kev, self.detector.readouts
        gain = 1 + GAIN_ERROR + max(one.gain_spread for one in readouts) if self.level == "events" else 1
        sigma_kev = max(one.energy_fwhm or 0 for one in readouts) * ELECTRON_KEV / FWHM_PER_SIGMA
        return gain * kev + SIGMAS[self.level] * sigma_kev * sqrt(kev / ELECTRON_KEV)

    def _beyond(self, hits: Hits, xy_mm: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Which hits are too far out, and how far they are: from a square array's middle, or else their crystal's."""
        geometry = self.detector.geometry
        if self.detector.crystals:
            most_mm = geometry.length_mm / 2 + SIGMAS["events"] * self.detector.readout.z_sigma_mm + ROUNDING_MM
            return abs(hits.z_mm) > most_mm, abs(hits.z_mm)
        offset = geometry.hit_points(hits.crystal, hits.z_mm, xy_mm) - geometry.centre_mm[hits.crystal]
        own = abs(np.einsum("nij,nj->ni", geometry.module_axes[geometry.module[hits.crystal]], offset))
        beyond = own > self.leeway_mm[geometry.array[hits.crystal]]
        return beyond[:, 0] | beyond[:, 1] | beyond[:, 2], np.maximum(np.maximum(own[:, 0], own[:, 1]), own[:, 2])

    def among(self, chunk: pa.RecordBatch, tally: Tally) -> np.ndarray:
        """Each is counted under one reason. An event that is flagged as pile-up may have any energy."""
        names, hits = chunk.schema.names, Hits.of(chunk)
        in_crystals = hits.sum(hits.energy_kev)
        total = in_crystals + numbers(chunk["trigger_kev"])
        found = {_ENERGY: total > self._most_kev(_most_decays_in_an_event(chunk))}
        if "pile_up" in names:
            found[_ENERGY] &= ~numbers(chunk["pile_up"].fill_null(False))
        if found[_ENERGY].any():
            self.typical[_ENERGY] = float(np.median(total[found[_ENERGY]]))
        if "time_ns" in names:
            time = abs(numbers(chunk["time_ns"].flatten()))
            late = time > self.delay_ns + (LONGEST_WINDOW_NS if "time_ps" in names else 0)
            if late.any():
                found[_TIME], self.typical[_TIME] = hits.sum(late) > 0, float(np.median(time[late]))
                found[_ENERGY] &= ~found[_TIME]
        beyond, distance_mm = self._beyond(hits, hit_xy(chunk))
        if beyond.any():
            found[_PLACE] = (hits.sum(beyond) > 0) & ~np.logical_or.reduce(list(found.values()))
            self.typical[_PLACE] = float(np.median(distance_mm[beyond]))
        self.events, self.lit = self.events + len(chunk), self.lit + int(np.count_nonzero(in_crystals))
        self.faint += int(np.count_nonzero((in_crystals > 0) & (in_crystals < FAINT_KEV)))
        for reason, mask in found.items():
            self.impossible[reason] += int(mask.sum())
            tally.drop(reason, mask.sum())
        return np.logical_or.reduce(list(found.values()))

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
        if reason == _PLACE and self.detector.arrays:
            raise InputError(
                f"{share} have a hit that lies outside its crystal, typically {self.typical[_PLACE]:,.0f} mm from its "
                "centre: check --detector, the crystals' numbers, and the unit and origin of the positions"
            )
        if reason == _PLACE:
            raise InputError(
                f"{share} have a hit beyond the ends of the bars, typically at z = ±{self.typical[_PLACE]:,.0f} mm: "
                "check --detector, and the unit and origin of z"
            )
        if reason == _TIME:
            raise InputError(
                f"{share} have hits too far apart in time to be of one decay, typically by "
                f"{self.typical[_TIME] / 1e9:.2g} s. Either the time's unit is wrong, or {_MERGED}. For several "
                "runs in one table, name their column with --column run=NAME. A nuclide with an isomer needs --source"
            )
        kev, released = self.typical[_ENERGY], released_kev(self.source)
        nuclide = self.source.nuclide if self.source else "any nuclide that psloc knows"
        # Ten times too much is more than pile-up or another nuclide explains.
        causes = "the energy's unit is wrong" if kev > 10 * released else "the --source is another, hits count twice"
        raise InputError(
            f"{share} have more energy than a decay releases: typically {kev:,.0f} keV, and {nuclide} gives at most "
            f"{released:,.0f}. Either {causes}, or {_MERGED}"
        )


def physical_events(
    chunks: Iterable[pa.RecordBatch], level: Level, detector: Detector, source: Source | None, tally: Tally
) -> Iterator[pa.RecordBatch]:
    """Deposits or events, without the rare ones that are impossible. If those are many, it is an error."""
    check = _ImpossibleEvents(level, detector, source)
    for chunk in chunks:
        _require_truth_inside(chunk, detector, source)
        impossible = check.among(chunk, tally)
        if check.events >= ENOUGH_EVENTS:
            check.require_rare()
        yield chunk.filter(~impossible) if impossible.any() else chunk
    check.require_rare()


def require_true_deposits(first: pa.RecordBatch, name: str) -> None:
    """Data whose level nobody stated is taken as deposits, unless it is plainly measured: it would be smeared twice."""
    hits = Hits.of(first)
    offset = abs(hits.energy_kev - ELECTRON_KEV)
    near = offset[offset < WIDE_KEV]
    # The data tells which trigger it had, since the detector may have been left unstated too.
    in_film = numbers(first["trigger_kev"]) > 0
    all_trigger = in_film.all() if in_film.any() else (np.diff(hits.offsets) >= 2).all()
    is_smeared = len(near) >= LEAST_HITS and (near < NARROW_KEV).mean() < LINE_SHARE
    if "true_overlap" in first.schema.names or (all_trigger and is_smeared):
        raise InputError(
            f"{name} looks like measured events and not like true deposits, and does not say which it holds. If it was "
            "made from one of psloc's tables, name that with --like. Otherwise give --level events or --level deposits"
        )
