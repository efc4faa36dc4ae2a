"""`export`: a table as CSV, a ROOT tree or a raw CoMPASS run, or a model as ONNX."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from psloc.core.columns import numbers
from psloc.core.errors import InputError
from psloc.core.options import resolve_seed
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_files, whole_files
from psloc.data.ownership import voucher_for
from psloc.data.running.chunks import run
from psloc.ingest.export.readers import side_file
from psloc.ingest.export.writers import write_csv, write_root
from psloc.ingest.raw.channel_map import map_text
from psloc.ingest.raw.rehearsal import HEADER, Flaws, Recorder
from psloc.models.card import Model
from psloc.models.guard import SHIPPED


def _with_companions(path: Path) -> list[Path]:
    """All the files of one export."""
    if path.suffix.lower() == ".bin":
        return [path, path.with_suffix(".channels.csv"), path.with_suffix(".truth.parquet")]
    return [path, side_file(path)] if path.suffix.lower() == ".csv" else [path]


def _write_onnx(given: Any, path: Path) -> None:
    from psloc.models.onnx import onnx_bytes

    shipped = {file.stem: file for file in SHIPPED.glob("*.safetensors")}
    if not isinstance(given, Model) and str(given) not in shipped and not Path(given).is_file():
        raise InputError(f"{given} is neither a model file nor a shipped model ({', '.join(sorted(shipped))})")
    model = given if isinstance(given, Model) else Model.load(shipped.get(str(given), given))
    path.write_bytes(onnx_bytes(model))


def _write_run(data: Dataset, output: Path, flaws: Flaws, seed: int, force: bool) -> None:
    """Deposits are smeared first, as `digitize` with that seed would, but decays that do not trigger stay in."""
    from psloc.readout.digitiser import Digitiser

    detector = data.provenance.detector
    ends = [numbers(chunk["event"])[[0, -1]] for chunk in data.chunks(["event"]) if len(chunk)]
    if not ends:
        raise InputError(f"{data.name} has no rows")
    recorder = Recorder(detector, flaws, int(np.ptp(ends)) + 1, seed)
    smear = Digitiser(detector, seed, triggered=False) if data.provenance.level == "deposits" else lambda chunk: chunk
    with ExitStack() as stack:
        raw, channels, truth = stack.enter_context(whole_files(_with_companions(output), force))
        file, writer = stack.enter_context(raw.open("wb")), None
        file.write(HEADER)
        for events in run(smear, data.chunks(), data.rows, 1, "Recording"):
            records, known = recorder(events)
            file.write(records.view(np.uint8).data)
            writer = writer or stack.enter_context(
                pq.ParquetWriter(truth, known.schema.with_metadata({"seed": str(seed)}))
            )
            writer.write_batch(known)
        lengths = [
            float(recorder.length_mm[one.crystal or 0]) if one.end in ("low", "high") else 0
            for one in recorder.channels
        ]
        channels.write_text(map_text(recorder.channels, true_gain=recorder.gain.tolist(), true_z_length_mm=lengths))
        file.flush()
        if writer:
            writer.add_key_value_metadata({"psloc.rehearsal": voucher_for([raw, channels])})


@checked
def export(
    subject: Data | Model,
    output: PathLike,
    *,
    activity_bq: float | None = None,
    gain_spread: float | None = None,
    dark_hz: float | None = None,
    dead_channels: int | None = None,
    drift: float | None = None,
    seed: int | None = None,
    force: bool = False,
) -> Path:
    """Write a table as .csv, .root or .bin, or a model as .onnx, by the ending of `output`.

    A .csv file gets its metadata beside it, so that `read` gives the same table back. A .bin file is a raw CoMPASS
    run of simulated deposits or events, at `activity_bq` (10 kBq by default) and with the flaws given. Beside it go its
    truth, and its channel map with the true gains.
    """
    path = Path(output)
    ending = path.suffix.lower()
    given = {
        "activity_bq": activity_bq,
        "gain_spread": gain_spread,
        "dark_hz": dark_hz,
        "dead_channels": dead_channels,
        "drift": drift,
    }
    flaws = {name: value for name, value in given.items() if value is not None}
    if ending not in (".csv", ".root", ".bin", ".onnx"):
        raise InputError(f"{path} should end in .csv, .root or .bin for a table, or in .onnx for a model")
    if flaws and ending != ".bin":
        raise InputError(f"{next(iter(flaws))} is for a raw run, whose name ends in .bin")
    check_files(_with_companions(path), force, subject)
    if ending == ".bin":
        _write_run(
            Dataset(subject, "deposits", "events"), path, Flaws.parse(flaws, "the run"), resolve_seed(seed), force
        )
        return path
    with whole_files(_with_companions(path), force) as partials:
        if ending == ".onnx":
            _write_onnx(subject, *partials)
        elif ending == ".csv":
            write_csv(Dataset(subject), *partials)
        else:
            write_root(Dataset(subject), *partials)
    return path
