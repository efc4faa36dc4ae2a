"""Simulated decays as a digitiser would record them, so that an analysis can be rehearsed before there is data."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from psloc.core.columns import TRUTH, Hits, hit_xy, numbers
from psloc.core.description import Description
from psloc.core.errors import InputError
from psloc.core.options import MOST_BOARDS, MOST_PER_BOARD
from psloc.data.dataset import Dataset
from psloc.data.ownership import voucher_for
from psloc.data.provenance import Provenance
from psloc.data.running.chunks import run
from psloc.data.runs import decay_numbers
from psloc.ingest.formats.compass import ENERGY, MAGIC, CompassLayout
from psloc.ingest.raw.channel_map import map_text, template_columns
from psloc.ingest.raw.sensors import Bars, crystal_by_crystal, isomers_apart
from psloc.readout.digitiser import Digitiser
from psloc.readout.intrinsic import has_intrinsic, intrinsic_engine

HEADER = (MAGIC | ENERGY).to_bytes(2, "little")
RECORD = CompassLayout(ENERGY).head
# All assumed: ADC counts per keV, each bar's λ in bar lengths and its spread, and the mean size of a dark count.
GAIN, FILM_GAIN = 4.0, 20.0
Z_LENGTHS, Z_LENGTH_SPREAD = 1.5, 0.1
DARK_KEV = 2.0
START_PS = 10**9
# The clock must fit in 64 bits with room to spare. Dark counts and lutetium's decays are limited for each of the
# source's, and so many of them are made at a time.
LONGEST_PS, MOST_PER_DECAY, AT_A_TIME = 2**61, 200, 1 << 18
# By default the source has this activity, or so many times that of the crystals' lutetium if that is more.
ACTIVITY_BQ, OVER_LUTETIUM = 1e4, 5
# Lutetium's decays are numbered from here, so that they share no noise with the source's.
FIRST_OF_LUTETIUM = 1 << 40

# Channels, times and energies.
Signals = tuple[np.ndarray, np.ndarray, np.ndarray]


class Flaws(Description):
    """`drift` is the change in the crystals' gain from the run's start to its end."""

    activity_bq: float | None = Field(None, ge=1, le=1e9)
    gain_spread: float = Field(0, ge=0, le=0.4)
    dark_hz: float = Field(0, ge=0, le=1e6)
    dead_channels: int = Field(0, ge=0)
    drift: float = Field(0, ge=-0.5, le=0.5)


class _Recorder:
    """Takes a table chunk by chunk, in the order of its numbers. `decays` is the length of the whole run."""

    def __init__(self, made: Provenance, is_laid_out: bool, flaws: Flaws, decays: int, seed: int) -> None:
        self.detector = detector = crystal_by_crystal(made.detector)
        self.flaws, self.map, self.bars = flaws, template_columns(detector), Bars.of(detector.geometry)
        self.random = random = np.random.default_rng([seed, 6])
        is_trigger, channels = self.map["end"] == "trigger", len(self.map["end"])
        if channels > MOST_BOARDS * MOST_PER_BOARD:
            raise InputError(
                f"the detector has {channels:,} channels, and a CoMPASS run at most {MOST_BOARDS * MOST_PER_BOARD:,}"
            )
        self.gain = np.where(is_trigger, FILM_GAIN, GAIN) * np.exp(random.normal(0, flaws.gain_spread, channels))
        if flaws.dead_channels >= np.count_nonzero(~is_trigger):
            raise InputError(f"the detector has only {channels} channels")
        self.gain[random.choice(np.flatnonzero(~is_trigger), flaws.dead_channels, replace=False)] = 0
        bar_mm = self.bars.length_mm
        self.z_length_mm = Z_LENGTHS * bar_mm * np.exp(random.normal(0, Z_LENGTH_SPREAD, len(bar_mm)))
        # Each crystal's channel, which for a bar is followed by that of its high end.
        self.first, firsts = np.zeros(len(bar_mm), int), np.flatnonzero(np.isin(self.map["end"], ("low", "cap")))
        self.first[self.map["crystal"][firsts]] = firsts

        self.measure, self.is_true = Digitiser(detector, seed, triggered=False), made.level == "deposits"
        lutetium = intrinsic_engine(detector, seed) if has_intrinsic(detector, None) else None
        own_bq = (lutetium and lutetium.experiment.activity_bq) or 0.0
        is_source = not has_intrinsic(detector, made.source)
        self.bq = flaws.activity_bq or (is_source and own_bq) or max(ACTIVITY_BQ, OVER_LUTETIUM * own_bq)
        # Events that were laid out in time have their lutetium already.
        self.lutetium, self.lutetium_bq = (None, 0.0) if is_source or is_laid_out else (lutetium, own_bq)
        self.lutetium_made = FIRST_OF_LUTETIUM
        self.now_ps, self.event, self.run_ps = START_PS, None, 1e12 * decays / self.bq
        if self.run_ps > LONGEST_PS or flaws.dark_hz * channels / self.bq > MOST_PER_DECAY:
            raise InputError(
                f"at that activity the run would last over 26 days, or have over {MOST_PER_DECAY} dark counts for "
                "each decay"
            )
        if self.lutetium_bq > MOST_PER_DECAY * self.bq:
            raise InputError(
                f"the crystals' own lutetium has {own_bq:,.0f} Bq, over {MOST_PER_DECAY} times the source's "
                f"{self.bq:,.0f}: raise --activity-bq, or simulate with intrinsic = false in [readout]"
            )

    def map_text(self) -> str:
        lengths = np.where(np.isin(self.map["end"], ("low", "high")), self.z_length_mm[self.map["crystal"]], 0)
        return map_text(self.map | {"true_gain": self.gain, "true_z_length_mm": lengths})

    def _signals(self, events: pa.RecordBatch, time: np.ndarray) -> list[Signals]:
        """Of the low ends and only sensors, the high ends, and the trigger."""
        hits, film = Hits.of(events), numbers(events["trigger_kev"])
        delay = numbers(events["time_ns"].flatten()) if "time_ns" in events.schema.names else np.zeros(1)
        when = time[hits.row] + np.rint(1e3 * delay).astype(np.int64)
        is_bar = ~self.detector.geometry.one_sensor[hits.crystal]
        energy = hits.energy_kev * (1 + self.flaws.drift * ((when - START_PS) / self.run_ps - 0.5))
        tilt = np.exp(self.bars.along_mm(hits.crystal, hits.z_mm, hit_xy(events)) / self.z_length_mm[hits.crystal])
        first, fired = self.first[hits.crystal], self._fire_film(events)
        return [
            (first, when, energy / tilt),
            (first[is_bar] + 1, when[is_bar], (energy * tilt)[is_bar]),
            (np.full(fired.sum(), len(self.gain) - 1), time[fired], film[fired]),
        ]

    def _fire_film(self, events: pa.RecordBatch) -> np.ndarray:
        return (numbers(events["trigger_kev"]) > self.detector.trigger.threshold_kev) & bool(self.detector.film_half_mm)

    def _since(self, start_ps: int, count: int) -> np.ndarray:
        return np.sort(self.random.integers(start_ps, self.now_ps + 1, count))

    def _unrelated(self, isomers: Sequence[pa.RecordBatch], start_ps: int) -> Iterator[Signals]:
        """Dark counts and lutetium since that time. Isomers, in equilibrium with their parents, come at random too."""
        random, seconds = self.random, (self.now_ps - start_ps) / 1e12
        dark = random.poisson(self.flaws.dark_hz * len(self.gain) * seconds)
        channel = random.integers(len(self.gain), size=dark)
        yield channel, self._since(start_ps, dark), random.exponential(DARK_KEV, dark)
        others = list(isomers)
        if self.lutetium:
            decays = range(self.lutetium_made, self.lutetium_made + random.poisson(self.lutetium_bq * seconds))
            others, self.lutetium_made = [*others, self.lutetium(decays)], decays.stop
        for events in map(self.measure, others):
            yield from self._signals(events, self._since(start_ps, len(events)))

    def _records(self, signals: Sequence[Signals]) -> np.ndarray:
        """In the order of their channels and then their times, as a digitiser's buffers are."""
        channel, stamp, kev = map(np.concatenate, zip(*signals, strict=True))
        counts = np.rint(kev * self.gain[channel]).clip(0, 0xFFFF)
        kept = np.flatnonzero(counts)
        kept = kept[np.argsort(stamp[kept], kind="stable")]
        kept = kept[np.argsort(channel[kept].astype(np.min_scalar_type(len(self.gain))), kind="stable")]
        records = np.zeros(len(kept), RECORD)
        records["board"], records["channel"] = self.map["board"][channel[kept]], self.map["channel"][channel[kept]]
        records["time_ps"], records["energy"] = stamp[kept].clip(0), counts[kept]
        return records

    def _decays(self, chunk: pa.RecordBatch) -> np.ndarray:
        return numbers(chunk["event"]) if self.is_true else decay_numbers(numbers(chunk["event"]))

    def stretches(self, chunk: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Cut so that the lutetium of each fits in memory."""
        decays = int(np.ptp(self._decays(chunk))) + 1 if len(chunk) else 0
        rows = max(int(len(chunk) / max(decays * self.lutetium_bq / self.bq / AT_A_TIME, 1)), 1)
        return (chunk.slice(start, rows) for start in range(0, len(chunk), rows))

    def __call__(self, chunk: pa.RecordBatch) -> tuple[np.ndarray, pa.RecordBatch]:
        """The records, and the truth of the decays that fire the film or, with none, a crystal."""
        prompt, *isomers = isomers_apart(chunk) if self.is_true else [chunk]
        events = self.measure(prompt) if self.is_true else prompt
        event = self._decays(events)
        is_extra = event != numbers(events["event"])
        # Decays that the table skips take their time too.
        skipped = np.diff(event, prepend=event[:1] - 1 if self.event is None else self.event)
        if (skipped < ~is_extra).any():
            raise InputError("a raw run needs the events in the order of their numbers")
        time = self.now_ps + np.cumsum(self.random.gamma(skipped, 1e12 / self.bq).astype(np.int64))
        start, self.now_ps, self.event = self.now_ps, int(time[-1]), event[-1]
        # An isomer's or lutetium's event has no decay of its own to take its time from.
        time[is_extra] = self._since(start, is_extra.sum())
        records = self._records([*self._signals(events, time), *self._unrelated(isomers, start)])
        known = {name: events[name] for name in TRUTH if name in events.schema.names}
        seen = self._fire_film(events) if self.detector.film_half_mm else np.diff(Hits.of(events).offsets) > 0
        return records, pa.record_batch({"event": events["event"], "time_ps": time} | known).filter(seen)


def write_run(data: Dataset, flaws: Flaws, seed: int, raw: Path, channels: Path, truth: Path) -> None:
    """Deposits are smeared first, each crystal by itself, and decays that do not trigger stay in."""
    ends = [numbers(chunk["event"])[[0, -1]] for chunk in data.chunks(["event"]) if len(chunk)]
    if not ends:
        raise InputError(f"{data.name} has no rows")
    decays = np.array(ends) if data.provenance.level == "deposits" else decay_numbers(np.array(ends))
    recorder = _Recorder(data.provenance, "time_ps" in data.columns, flaws, int(np.ptp(decays)) + 1, seed)
    channels.write_text(recorder.map_text())
    stretches = (part for chunk in data.chunks() for part in recorder.stretches(chunk))
    with raw.open("wb") as file, ExitStack() as stack:
        file.write(HEADER)
        writer = None
        for records, known in run(recorder, stretches, data.rows, 1, "Recording"):
            file.write(records.view(np.uint8).data)
            schema = known.schema.with_metadata({"seed": str(seed)})
            writer = writer or stack.enter_context(pq.ParquetWriter(truth, schema))
            writer.write_batch(known)
        file.flush()
        if writer:
            writer.add_key_value_metadata({"psloc.rehearsal": voucher_for([raw, channels])})
