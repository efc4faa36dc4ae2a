"""`export`: a table as CSV, a ROOT tree or a raw CoMPASS run, or a model as ONNX."""

from pathlib import Path
from typing import Any

from psloc.core.errors import InputError
from psloc.core.options import resolve_seed
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_files, whole_files
from psloc.ingest.export.readers import side_file
from psloc.ingest.export.writers import write_csv, write_root
from psloc.models.card import Model
from psloc.models.matching import SHIPPED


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
    with whole_files(_with_companions(path), force) as partials:
        if ending == ".onnx":
            _write_onnx(subject, *partials)
        elif ending == ".bin":
            from psloc.ingest.raw.rehearsal import Flaws, write_run

            data = Dataset(subject, "deposits", "events")
            write_run(data, Flaws.parse(flaws, "the run"), resolve_seed(seed), *partials)
        elif ending == ".csv":
            write_csv(Dataset(subject), *partials)
        else:
            write_root(Dataset(subject), *partials)
    return path
