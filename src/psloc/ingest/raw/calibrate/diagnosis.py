"""Faulty channels, whether a calibration has failed, and the likeliest cause."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.stats import theilslopes

from psloc.ingest.raw.calibrate.spectra import LEAST_COUNTS, STEP
from psloc.ingest.raw.calibration import CalibratedChannel, Calibration
from psloc.ingest.raw.channel_map import Channel
from psloc.ingest.raw.run import OVER_THRESHOLD, SATURATED, RawRun
from psloc.readout.building import FILM

# A spectrum's tail ends in single counts, so this many at a channel's largest amplitude are the ADC's limit.
LEAST_AT_LIMIT = 4
# Clipping is the cause if it shows in this share of the channels, or the digitiser flags this share of the records.
CLIPPED_CHANNELS, SATURATED_RECORDS = 0.25, 0.002
# Crystals that pass in spite of clipping have gains that are too low, by two or three times the share of clipped
# records. So the calibration fails once this share is clipped, if that has already spoilt this share of the crystals.
HEAVY_CLIPPING, SPOILT_CRYSTALS = 0.01, 0.02
# A spectrum's width is the logarithm of the ratio of these quantiles. Another isotope changes it by some tens of
# percent, and a time over threshold, which grows as the logarithm of the energy, shrinks it to under this share.
QUANTILES, COMPRESSED = (0.25, 0.9), 0.55
# Assumed. A channel is dead with under this share of the records due, if enough were due to tell. It is hot with this
# many times those due, and so many standard errors more.
DEAD_SHARE, LEAST_DUE, HOT_FACTOR, HOT_ERRORS = 0.05, 10, 2.5, 6
# The Theil–Sen slope needs some points, and takes time as their square. It is at most so many times that from 0.
LEAST_POINTS, MOST_POINTS, STEEPEST = 8, 1000, 1.1


def dead_and_hot(run: RawRun, simulated_hits: np.ndarray) -> tuple[set[Channel], set[Channel]]:
    """A channel's records are due as a·(its crystal's simulated hits) + b, where b is from dark counts."""
    read = [index for index, one in enumerate(run.channels) if one.crystal is not None]
    hits, seen = simulated_hits[run.crystal[read]], run.counts[read]
    some = slice(None, None, 1 + len(seen) // MOST_POINTS)
    # Dark counts only add, which bounds a slope that nearly equal crystals would leave to chance.
    slope = np.median(seen) / max(np.median(hits), 1e-9)
    if len(seen) > LEAST_POINTS and np.ptp(hits[some]):
        slope = min(max(theilslopes(seen[some], hits[some]).slope, 0), STEEPEST * slope)
    due = np.maximum(slope * hits + max(np.median(seen - slope * hits), 0), 1)
    dead, hot = (seen < DEAD_SHARE * due) & (due > LEAST_DUE), seen > HOT_FACTOR * due + HOT_ERRORS * np.sqrt(due)
    channels = [run.channels[index] for index in read]
    return set(compress(channels, dead)), set(compress(channels, hot))


def _widths(spectra: np.ndarray) -> np.ndarray:
    running = np.cumsum(spectra, axis=1)
    low, high = (np.argmax(running >= share * running[:, -1:], axis=1) for share in QUANTILES)
    return STEP * (high - low)


def relative_width(spectra: np.ndarray, templates: np.ndarray) -> float:
    """That of a typical crystal's spectrum, over that of its template."""
    measured, expected = _widths(spectra), _widths(templates)
    usable = (spectra.sum(axis=1) >= LEAST_COUNTS) & (expected > 0)
    return float(np.median(measured[usable] / expected[usable])) if usable.any() else 1.0


class _Clipping(NamedTuple):
    share: float
    text: str


def _clipping(run: RawRun, of_trigger: bool) -> _Clipping | None:
    if (share := run.tally.figures[SATURATED] / run.tally.read) > SATURATED_RECORDS:
        return _Clipping(share, f"The ADC clips, and the digitiser flags {share:.1%} of the records as saturated")
    rows = next(iter(run.rows))
    rows = rows[(rows["crystal"] == FILM) == of_trigger]
    amplitude, is_high_end = rows["first"] + rows["second"], rows["second"] > 0
    sensors, sensor = np.unique_inverse(2 * rows["crystal"].astype(int) + is_high_end)
    largest = np.zeros(len(sensors), np.float32)
    np.maximum.at(largest, sensor, amplitude)
    at_limit = np.bincount(sensor, amplitude == largest[sensor])
    clipped = at_limit >= LEAST_AT_LIMIT
    if not clipped.any() or clipped.mean() < CLIPPED_CHANNELS:
        return None
    where = "the trigger's amplitudes" if of_trigger else f"in {clipped.sum()} channels the amplitudes"
    text = f"The ADC seems to clip, since {where} pile up at {np.median(largest[clipped]):.5g}"
    return _Clipping(at_limit[clipped].sum() / len(rows), text)


def _cause(run: RawRun, channels: Sequence[CalibratedChannel], width: float, only_trigger: bool) -> str:
    if clipping := _clipping(run, of_trigger=only_trigger):
        return f"{clipping.text}: lower the gain or widen its range, and take the run again"
    if width < COMPRESSED:
        return f"The spectra are squeezed, as they are in time-over-threshold mode. But {OVER_THRESHOLD}"
    if only_trigger:
        return "The crystals fit, so check the source, the film's thickness and threshold, and the trigger's channel"
    lost = Counter(
        one.status if one.records else "dead" for one in channels if not one.gain and one.crystal is not None
    )
    if lost["dead"] + lost["other end dead"] > lost.total() / 2:
        return "Most have an end with no records: check the channel map, and that all the run's files were given"
    if lost["few counts"] > lost["failed"]:
        return "Most have too few counts: take a longer run"
    advice = "check the source, the detector and the map"
    if any(file.format.startswith("PETsys") for file in run.reader.files):
        return f"The run may be in time-over-threshold mode, but {OVER_THRESHOLD}. If it is in charge mode, {advice}"
    return f"The spectra have another shape, as with another isotope, an energy window or a high threshold: {advice}"


def caution(run: RawRun) -> str | None:
    """For a calibration that has passed."""
    clipping = _clipping(run, of_trigger=False)
    return f"{clipping.text}. The fit allows for none, so the gains may be too low." if clipping else None


def failure(run: RawRun, calibration: Calibration, width: float) -> str | None:
    """`width` is the spectra's `relative_width`."""
    live, crystals = len(calibration.live_crystals), len(calibration.detector.geometry.numbers)
    faults = ["the trigger's spectrum does not fit"] if calibration.trigger_failed else []
    if not (only_trigger := live > crystals / 2):
        faults.append(f"only {live} of {crystals} crystals fit" if live else "no crystal fits")
    spoilt = len({one.crystal for one in calibration.channels if one.status == "failed"} - {None})
    clipping = _clipping(run, of_trigger=False) if only_trigger and spoilt > SPOILT_CRYSTALS * crystals else None
    if clipping and clipping.share > HEAVY_CLIPPING:
        faults.append(f"{spoilt} of {crystals} crystals do not fit, and the others' gains would be too low")
        only_trigger = False
    if not faults:
        return None
    cause = _cause(run, calibration.channels, width, only_trigger)
    return f"the calibration with {calibration.source} failed: {', and '.join(faults)}. {cause}"
