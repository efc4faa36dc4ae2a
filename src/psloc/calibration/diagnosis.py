"""Whether a calibration has failed, and its likeliest cause."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from psloc.calibration.spectra import STEP
from psloc.intake.records import SATURATED
from psloc.intake.singles import OVER_THRESHOLD, Run
from psloc.readout.building import FILM
from psloc.readout.calibration import CalibratedChannel

# A spectrum's tail ends in single counts, so this many at a channel's largest amplitude are the ADC's limit.
LEAST_AT_LIMIT = 4
# Clipping is the cause if it shows in this share of the channels, or the digitiser flags this share of the records.
CLIPPED_CHANNELS, SATURATED_RECORDS = 0.25, 0.002
# A spectrum's width is the logarithm of the ratio of these quantiles. Another isotope changes it by some tens of
# percent, and a time over threshold, which grows as the logarithm of the energy, shrinks it to under this share.
QUANTILES, COMPRESSED = (0.25, 0.9), 0.55


def widths(spectra: np.ndarray) -> np.ndarray:
    """For each row of counts in bins of equal ratio."""
    running = np.cumsum(spectra, axis=1)
    low, high = (np.argmax(running >= share * running[:, -1:], axis=1) for share in QUANTILES)
    return STEP * (high - low)


def _clipping(run: Run, of_trigger: bool) -> str | None:
    if (saturated := run.tally.figures[SATURATED]) > SATURATED_RECORDS * run.tally.read:
        return f"the digitiser flags {saturated / run.tally.read:.1%} of the records as saturated"
    rows = next(iter(run.rows))
    rows = rows[(rows["crystal"] == FILM) == of_trigger]
    amplitude = rows["first"] + rows["second"]
    sensors, sensor = np.unique_inverse(2 * rows["crystal"].astype(int) + (rows["second"] > 0))
    largest = np.zeros(len(sensors), np.float32)
    np.maximum.at(largest, sensor, amplitude)
    clipped = np.bincount(sensor, amplitude == largest[sensor]) >= LEAST_AT_LIMIT
    if not clipped.any() or clipped.mean() < CLIPPED_CHANNELS:
        return None
    where = "the trigger's amplitudes" if of_trigger else f"in {clipped.sum()} channels the amplitudes"
    return f"{where} pile up at {np.median(largest[clipped]):.4g}"


def _cause(run: Run, channels: Sequence[CalibratedChannel], width: float, only_trigger: bool) -> str:
    if clipping := _clipping(run, only_trigger):
        return f"The ADC seems to clip, since {clipping}: lower the gain or widen its range, and take the run again"
    if width < COMPRESSED:
        return f"The spectra are squeezed, as they are in time-over-threshold mode. But {OVER_THRESHOLD}"
    if only_trigger:
        return "The crystals fit, so check the source, the film's thickness and threshold, and the trigger's channel"
    lost = Counter(one.status for one in channels if not one.gain and one.crystal is not None)
    if lost["few counts"] > lost.total() / 2:
        return "Most have too few counts: take a longer run"
    if lost["failed"] < lost.total() / 2:
        return "Most have an end with no records: check the channel map, and that all the run's files were given"
    advice = "The spectra have another shape, as with another isotope: check the source, the detector and the map"
    if any(file.format.startswith("PETsys") for file in run.reader.files):
        return f"{advice}, and that the run was taken in charge (QDC) mode and not in time-over-threshold mode"
    return advice


def failure(run: Run, channels: Sequence[CalibratedChannel], crystals: int, width: float, source: str) -> str | None:
    """`width` is that of a typical crystal's spectrum over that of its template."""
    live, faults = len({one.crystal for one in channels if one.gain and one.crystal is not None}), []
    if any(one.end == "trigger" and not one.gain for one in channels):
        faults.append("the trigger's spectrum does not fit")
    if live < crystals / 2:
        faults.append(f"only {live} of {crystals} crystals fit")
    if not faults:
        return None
    cause = _cause(run, channels, width, only_trigger=live >= crystals / 2)
    return f"the calibration with {source} failed: {', and '.join(faults)}. {cause}"
