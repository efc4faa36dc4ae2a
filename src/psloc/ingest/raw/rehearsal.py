"""Simulated decays as a digitiser would record them, so that an analysis can be rehearsed before there is data."""

import numpy as np
import pyarrow as pa
from pydantic import Field

from psloc.core.columns import TRUTH, Hits, numbers
from psloc.core.description import Description
from psloc.core.errors import InputError
from psloc.ingest.formats.compass import ENERGY, MAGIC, Layout
from psloc.ingest.raw.channel_map import template
from psloc.setup.detector import Detector

HEADER = (MAGIC | ENERGY).to_bytes(2, "little")
RECORD = Layout(ENERGY).head
# All assumed: ADC counts per keV, each bar's λ in bar lengths and its spread, and the mean size of a dark count.
GAIN, FILM_GAIN = 4.0, 20.0
Z_LENGTHS, Z_LENGTH_SPREAD = 1.5, 0.1
DARK_KEV = 2.0
START_PS = 10**9


class Flaws(Description):
    """`drift` is the change in the crystals' gain from the run's start to its end."""

    activity_bq: float = Field(1e4, ge=1, le=1e9)
    gain_spread: float = Field(0, ge=0, le=0.4)
    dark_hz: float = Field(0, ge=0, le=1e6)
    dead_channels: int = Field(0, ge=0)
    drift: float = Field(0, ge=-0.5, le=0.5)


class Recorder:
    """Takes measured events chunk by chunk, in the order of their numbers. `decays` is the length of the whole run."""

    def __init__(self, detector: Detector, flaws: Flaws, decays: int, seed: int) -> None:
        self.detector, self.flaws, self.channels = detector, flaws, template(detector)
        self.random = random = np.random.default_rng([seed, 6])
        self.boards, self.numbers = np.array([(one.board, one.channel) for one in self.channels]).T
        is_trigger = np.array([one.end == "trigger" for one in self.channels])
        self.gain = np.where(is_trigger, FILM_GAIN, GAIN) * np.exp(random.normal(0, flaws.gain_spread, len(is_trigger)))
        if flaws.dead_channels >= len(self.channels) - 1:
            raise InputError(f"the detector has only {len(self.channels)} channels")
        self.gain[random.choice(np.flatnonzero(~is_trigger), flaws.dead_channels, replace=False)] = 0
        places = len(detector.geometry)
        self.length_mm = Z_LENGTHS * detector.geometry.length_mm * np.exp(random.normal(0, Z_LENGTH_SPREAD, places))
        # Each crystal's channel, which for a bar is followed by that of its high end.
        self.first = np.zeros(places, int)
        for index, one in enumerate(self.channels):
            if one.end in ("low", "cap"):
                self.first[one.crystal] = index
        self.now_ps, self.event, self.run_ps = START_PS, None, 1e12 * decays / flaws.activity_bq
        if self.run_ps > 2**61 or flaws.dark_hz * len(self.channels) / flaws.activity_bq > 200:
            raise InputError(
                "at that activity the run would last over 26 days, or have over 200 dark counts for each decay"
            )

    def __call__(self, events: pa.RecordBatch) -> tuple[np.ndarray, pa.RecordBatch]:
        """The records, in the order of their channels as a digitiser's buffers are, and the triggers' truth."""
        random, hits, event = self.random, Hits.of(events), numbers(events["event"])
        # Decays that the table skips take their time too.
        skipped = np.diff(event, prepend=event[:1] - 1 if self.event is None else self.event)
        if (skipped <= 0).any():
            raise InputError("a raw run needs the events in the order of their numbers")
        time = self.now_ps + np.cumsum(random.gamma(skipped, 1e12 / self.flaws.activity_bq).astype(np.int64))
        start, self.now_ps, self.event = self.now_ps, int(time[-1]), event[-1]

        delay = numbers(events["time_ns"].flatten()) if "time_ns" in events.schema.names else np.zeros(1)
        when, is_bar = (
            time[hits.row] + np.rint(1e3 * delay).astype(np.int64),
            ~self.detector.geometry.one_sensor[hits.crystal],
        )
        energy = hits.energy_kev * (1 + self.flaws.drift * ((when - START_PS) / self.run_ps - 0.5))
        tilt, first = np.exp(is_bar * hits.z_mm / self.length_mm[hits.crystal]), self.first[hits.crystal]
        film = numbers(events["trigger_kev"])
        fired = (film > self.detector.trigger.threshold_kev) & bool(self.detector.film_half_mm)
        dark = random.poisson(self.flaws.dark_hz * len(self.gain) * (self.now_ps - start) / 1e12)
        parts = [
            (first, when, energy / tilt),
            (first[is_bar] + 1, when[is_bar], (energy * tilt)[is_bar]),
            (np.full(fired.sum(), len(self.gain) - 1), time[fired], film[fired]),
            (
                random.integers(len(self.gain), size=dark),
                np.sort(random.integers(start, self.now_ps + 1, dark)),
                random.exponential(DARK_KEV, dark),
            ),
        ]
        channel, stamp, kev = map(np.concatenate, zip(*parts, strict=True))
        counts = np.rint(kev * self.gain[channel]).clip(0, 0xFFFF)
        kept = np.flatnonzero(counts)
        kept = kept[np.argsort(channel[kept].astype(np.uint16), kind="stable")]
        records = np.zeros(len(kept), RECORD)
        records["board"], records["channel"] = self.boards[channel[kept]], self.numbers[channel[kept]]
        records["time_ps"], records["energy"] = stamp[kept].clip(0), counts[kept]
        truth = pa.record_batch(
            {"event": event, "time_ps": time} | {n: events[n] for n in TRUTH if n in events.schema.names}
        )
        return records, truth.filter(fired) if self.detector.film_half_mm else truth
