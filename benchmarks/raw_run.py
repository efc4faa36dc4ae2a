"""A rehearsed raw run, calibrated and imported: python -m benchmarks.raw_run [DECAYS]. 3e7 needs 20 GB of disk."""

import csv
import importlib.util
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import psloc
from benchmarks.measure import command
from psloc.ingest.raw.calibration import Calibration


def _gains(calibration: Calibration, channels: Path) -> None:
    with channels.open() as file:
        true = [float(row["true_gain"]) for row in csv.DictReader(file)]
    pairs = [(one, gain) for one, gain in zip(calibration.channels, true, strict=True) if one.gain]
    miss, error = np.array([(np.log(one.gain / gain), one.gain_error) for one, gain in pairs]).T
    ring = np.array(
        [abs(calibration.detector.geometry.centre_mm[one.crystal or 0, :2]).max() for one, _ in pairs]
    ).round()
    bias = max(abs(miss[ring == value].mean()) for value in set(ring))
    print(f"gains: {np.sqrt(np.mean(miss**2)):.2%} RMS, the worst ring off by {bias:.2%}", end=", ")
    print(f"pulls {np.mean(miss / error):.2f} ± {np.std(miss / error):.2f}")
    print("dead channels found:", [one.status == "dead" for one in calibration.channels] == [not gain for gain in true])


def _peer_rate(folder: Path, raw: Path) -> float:
    """legend-daq2lh5's records a second, with no event building. It reads only records that have a waveform field."""
    from daq2lh5.compass.compass_streamer import CompassStreamer

    from psloc.ingest.formats.compass import CompassLayout
    from psloc.ingest.raw.rehearsal import RECORD

    given, records = (
        np.fromfile(raw, RECORD, 100_000, offset=2),
        np.zeros(100_000, [*CompassLayout(13).head.descr, ("wave", "<u2", 1)]),
    )
    records["time_ps"], records["energy"], records["samples"] = given["time_ps"], given["energy"], 1
    (folder / "peer.BIN").write_bytes(b"\xed\xca" + records.tobytes())
    streamer, started = CompassStreamer(), time.perf_counter()
    streamer.open_stream(str(folder / "peer.BIN"))
    while buffers := streamer.read_chunk():
        for buffer in buffers:
            buffer.loc = 0
    return len(records) / (time.perf_counter() - started)


def main(folder: Path, decays: float) -> None:
    raw, events = folder / "run.BIN", folder / "events"
    command("simulate", "--source", "Na22", "--events", decays, "--seed", 1, "-o", folder / "deposits")
    command(
        "export",
        folder / "deposits",
        "-o",
        raw,
        "--gain-spread",
        0.15,
        "--dead-channels",
        5,
        "--dark-hz",
        10,
        "--seed",
        1,
    )
    print(
        "calibrate: {:.0f} s and {:.2f} GB".format(*command("calibrate", raw, "--source", "Na22", "-o", folder / "cal"))
    )
    seconds, peak = command("import", raw, "--calibration", folder / "cal", "-o", events, cores=1)
    rate = psloc.info(events)["import"]["read"] / seconds
    print(f"import of {raw.stat().st_size / 1e9:.1f} GB on one core: {rate:,.0f} records a second, in {peak:.2f} GB")
    if importlib.util.find_spec("daq2lh5"):
        print(f"that is {rate / _peer_rate(folder, raw):.0f} times legend-daq2lh5")
    calibration = Calibration.load(folder / "cal")
    _gains(calibration, folder / "run.channels.csv")

    # The same first million decays, by the detour and without it.
    deposits = next(pq.ParquetFile(folder / "deposits").iter_batches(1_000_000))
    truth = next(pq.ParquetFile(folder / "run.truth.parquet").iter_batches(1_000_000))
    last = truth["time_ps"][int(np.searchsorted(truth["event"], len(deposits))) - 1].as_py()
    measured = next(pq.ParquetFile(events).iter_batches(1_000_000))
    measured = measured.filter(measured["time_ps"].to_numpy() <= last)
    rows = np.searchsorted(truth["time_ps"], measured["time_ps"])
    measured = measured.filter(known := truth["time_ps"].to_numpy()[rows] == measured["time_ps"].to_numpy())
    for name in ("true_x_mm", "true_y_mm", "true_z_mm"):
        measured = measured.append_column(name, truth[name].take(rows[known]))
    dead = {"readout": {"dead_crystals": calibration.detector.readout.dead_crystals}}
    for name, table in (("detour", measured), ("direct", psloc.digitize(deposits, detector=dead, seed=1))):
        row = psloc.evaluate(psloc.locate(table))["rmse"][1]
        print(
            name,
            "{rmse_mm:.3f} ± {error_mm:.3f} mm, covers {region68_covered:.1%} of {region68_claimed:.1%}".format(**row),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), float(sys.argv[1]) if sys.argv[1:] else 3e7)
