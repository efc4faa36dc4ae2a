"""The scanner's response, measured by simulating it.

A blank scan of the whole bore gives the sensitivity of each voxel. A twin of the scan itself, with a first image as its
source, the user's body map and the observed rate, gives what attenuation and dead time take, and the halo that scatter
and random coincidences add.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.pet.lines import Lines, squared_misses
from psloc.analyses.pet.mlem import ByClass, System
from psloc.analyses.pet.resolution import Classes, Resolution
from psloc.analyses.pet.smooth import SmoothMaps
from psloc.analyses.pet.store import packed
from psloc.core.columns import true_positions
from psloc.core.errors import InputError
from psloc.data.running.chunks import run, split
from psloc.engines.fast.engine import FastEngine
from psloc.models.fingerprint import Fingerprint
from psloc.readout.digitiser import Digitiser
from psloc.readout.timeline import MAX_ACTIVITY_BQ, Activity
from psloc.setup.detector import Detector

Finder = Callable[[pa.RecordBatch], Lines]


class Simulated(NamedTuple):
    """The lines of a simulated scan, how they miss the true points, and the sums by which events are compared."""

    decays: int
    lines: Lines
    misses_mm2: np.ndarray
    fingerprint: Fingerprint

    def by_class(self, classes: Classes, detector: Detector) -> ByClass:
        return packed(self.lines.ends, classes.number(self.lines), detector)

    def resolution(self, classes: Classes) -> Resolution:
        return Resolution.fitted(classes.number(self.lines), self.misses_mm2)


def simulated(engine: FastEngine, digitiser: Digitiser, find: Finder, decays: int, threads: int | None) -> Simulated:
    def of_chunk(numbered: range) -> tuple[np.ndarray, ...]:
        events = digitiser(engine(numbered))
        lines = find(events)
        misses_mm2 = np.column_stack(
            squared_misses(lines.ends[:, :3], lines.ends[:, 3:], true_positions(events)[lines.row])
        )
        return *lines, misses_mm2, *(np.asarray(sums)[None] for sums in Fingerprint.of(events, digitiser.detector))

    chunks = run(of_chunk, split(range(decays), engine.chunk_events // 2), decays, threads, "Simulating corrections")
    row, ends, sigma_mm, misses_mm2, *sums = map(np.concatenate, zip(*chunks, strict=True))
    if len(row) < 1000:
        raise InputError(
            f"only {len(row)} of {decays:,} simulated decays give a line, so this method can't make an image"
        )
    return Simulated(decays, Lines(row, ends, sigma_mm), misses_mm2, Fingerprint(*(part.sum(axis=0) for part in sums)))


def _symmetrised(image: np.ndarray, detector: Detector) -> np.ndarray:
    images = []
    for matrix in detector.symmetries():
        axes = abs(matrix).argmax(axis=1)
        images.append(np.flip(image.transpose(axes), tuple(np.flatnonzero(matrix.sum(axis=1) < 0))))
    return np.mean(images, axis=0)


def blank_sensitivity(system: System, lines: ByClass, decays: int, detector: Detector) -> np.ndarray:
    """Lines for each decay in a voxel, such that the blank scan would reconstruct as flat.

    It thus holds the ripple that the bars' pitch leaves in the lines. That changes slowly along z, so its noise can be
    smoothed away there.
    """
    grid, bore = system.grid, system.grid.share_within(detector.geometry.cavity_half_size_mm)
    found = _symmetrised(system.ratio(bore * (decays / bore.sum()), lines), detector)
    along = found.mean(axis=(0, 1))
    smoothing = grid.blurs((0, detector.geometry.length_mm / 6))[2]
    return (along * (found @ smoothing) / (along @ smoothing)).clip(1e-3 * along.max())


def body_factor(system: System, lines: ByClass, source: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """What a twin scan of `source`, in decays per voxel, gets of the blank sensitivity.

    With it the twin would reconstruct as its own source, so it also undoes what the Gaussian blurs get wrong.
    """
    smooth = SmoothMaps(system.grid, system.resolution.typical_mm)
    return smooth.factor(source * system.ratio(source, lines), source * blank, rounds=3)


def activity_at_rate(engine: FastEngine, digitiser: Callable[[Activity], Digitiser], events_per_s: float) -> float:
    """The activity at which the twin triggers as often as the scan did."""
    deposits, bq = engine(range(engine.chunk_events)), events_per_s
    for _ in range(12):
        bq, before = events_per_s * len(deposits) / max(len(digitiser(Activity(bq))(deposits)), 1), bq
        if bq > MAX_ACTIVITY_BQ:
            break
        if abs(bq / before - 1) < 0.01:
            return bq
    raise InputError(f"{events_per_s:,.0f} events a second saturate this detector, so its losses can't be corrected")
