"""Simulated decays as a digitiser would record them, so that an analysis can be rehearsed before there is data."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from psloc.core.columns import TRUTH, Hits, numbers
from psloc.core.description import Description
from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.data.ownership import voucher_for
from psloc.data.running.chunks import run
from psloc.ingest.formats.compass import ENERGY, MAGIC, CompassLayout
from psloc.ingest.raw.channel_map import map_text, template
from psloc.readout.digitiser import Digitiser
from psloc.setup.detector import Detector

HEADER = (MAGIC | ENERGY).to_bytes(2, "little")
RECORD = CompassLayout(ENERGY).head
# All assumed: ADC counts per keV, each bar's λ in bar lengths and its spread, and the mean size of a dark count.
GAIN, FILM_GAIN = 4.0, 20.0
Z_LENGTHS, Z_LENGTH_SPREAD = 1.5, 0.1
DARK_KEV = 2.0
START_PS = 10**9
# The clock must fit in 64 bits with room to spare, and a chunk's dark counts in memory.
LONGEST_PS, MOST_DARK_PER_DECAY = 2**61, 200


class Flaws(Description):
    """`drift` is the change in the crystals' gain from the run's start to its end."""

    activity_bq: float = Field(1e4, ge=1, le=1e9)
    gain_spread: float = Field(0, ge=0, le=0.4)
    dark_hz: float = Field(0, ge=0, le=1e6)
    dead_channels: int = Field(0, ge=0)
    drift: float = Field(0, ge=-0.5, le=0.5)


class _Recorder:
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
        bar_mm = detector.geometry.extent_mm[:, 2]
        self.z_length_mm = Z_LENGTHS * bar_mm * np.exp(random.normal(0, Z_LENGTH_SPREAD, len(bar_mm)))
        # Each crystal's channel, which for a bar is followed by that of its high end.
        self.first = np.zeros(len(bar_mm), int)
        for index, one in enumerate(self.channels):
            if one.end in ("low", "cap"):
                self.first[one.crystal] = index
        self.now_ps, self.event, self.run_ps = START_PS, None, 1e12 * decays / flaws.activity_bq
        if self.run_ps > LONGEST_PS or flaws.dark_hz * len(self.channels) / flaws.activity_bq > MOST_DARK_PER_DECAY:
            raise InputError(
                f"at that activity the run would last over 26 days, or have over {MOST_DARK_PER_DECAY} dark counts for "
                "each decay"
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
        when, geometry = time[hits.row] + np.rint(1e3 * delay).astype(np.int64), self.detector.geometry
        is_bar, z_mm = ~geometry.one_sensor[hits.crystal], hits.z_mm - geometry.centre_mm[hits.crystal, 2]
        energy = hits.energy_kev * (1 + self.flaws.drift * ((when - START_PS) / self.run_ps - 0.5))
        tilt, first = np.exp(np.where(is_bar, z_mm, 0) / self.z_length_mm[hits.crystal]), self.first[hits.crystal]
        film = numbers(events["trigger_kev"])
        fired = (film > self.detector.trigger.threshold_kev) & bool(self.detector.film_half_mm)
        dark = random.poisson(self.flaws.dark_hz * len(self.gain) * (self.now_ps - start) / 1e12)
        dark_channel = random.integers(len(self.gain), size=dark)
        # Channels, times and energies: of the low ends and caps, the high ends, the trigger, and the dark counts.
        parts = [
            (first, when, energy / tilt),
            (first[is_bar] + 1, when[is_bar], (energy * tilt)[is_bar]),
            (np.full(fired.sum(), len(self.gain) - 1), time[fired], film[fired]),
            (dark_channel, np.sort(random.integers(start, self.now_ps + 1, dark)), random.exponential(DARK_KEV, dark)),
        ]
        channel, stamp, kev = map(np.concatenate, zip(*parts, strict=True))
        counts = np.rint(kev * self.gain[channel]).clip(0, 0xFFFF)
        kept = np.flatnonzero(counts)
        kept = kept[np.argsort(channel[kept].astype(np.uint16), kind="stable")]
        records = np.zeros(len(kept), RECORD)
        records["board"], records["channel"] = self.boards[channel[kept]], self.numbers[channel[kept]]
        records["time_ps"], records["energy"] = stamp[kept].clip(0), counts[kept]
        known = {name: events[name] for name in TRUTH if name in events.schema.names}
        truth = pa.record_batch({"event": event, "time_ps": time} | known)
        return records, truth.filter(fired) if self.detector.film_half_mm else truth


def write_run(data: Dataset, flaws: Flaws, seed: int, raw: Path, channels: Path, truth: Path) -> None:
    """Deposits are smeared first, as `digitize` with that seed would, but decays that do not trigger stay in."""
    detector = data.provenance.detector
    ends = [numbers(chunk["event"])[[0, -1]] for chunk in data.chunks(["event"]) if len(chunk)]
    if not ends:
        raise InputError(f"{data.name} has no rows")
    recorder = _Recorder(detector, flaws, int(np.ptp(ends)) + 1, seed)
    lengths = [float(recorder.z_length_mm[one.crystal]) if one.is_bar_end else 0 for one in recorder.channels]
    channels.write_text(map_text(recorder.channels, true_gain=recorder.gain.tolist(), true_z_length_mm=lengths))
    smear = Digitiser(detector, seed, triggered=False) if data.provenance.level == "deposits" else lambda chunk: chunk
    with raw.open("wb") as file, ExitStack() as stack:
        file.write(HEADER)
        writer = None
        for records, known in map(recorder, run(smear, data.chunks(), data.rows, 1, "Recording")):
            file.write(records.view(np.uint8).data)
            schema = known.schema.with_metadata({"seed": str(seed)})
            writer = writer or stack.enter_context(pq.ParquetWriter(truth, schema))
            writer.write_batch(known)
        file.flush()
        if writer:
            writer.add_key_value_metadata({"psloc.rehearsal": voucher_for([raw, channels])})
