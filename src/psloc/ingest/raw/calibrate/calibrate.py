"""`calibrate`: a source run to a calibration file, a detector file and a page of fits."""

import itertools
import logging
import math
import os
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import tomli_w

from psloc.core.errors import FitError, InputError, OutputError
from psloc.core.options import as_list
from psloc.data.arguments import checked
from psloc.data.calibration_file import FILE_NAME
from psloc.data.dataset import Data
from psloc.data.output import PathLike, check_report, writing
from psloc.engines.experiment import Experiment
from psloc.ingest.formats.detect import open_files
from psloc.ingest.raw.calibrate.measure import Attempt, Calibrator
from psloc.ingest.raw.calibration import Calibration
from psloc.ingest.raw.channel_map import read_map
from psloc.ingest.raw.run import RawRun
from psloc.ingest.raw.sensors import crystal_by_crystal
from psloc.ingest.tally import Tally
from psloc.readout.building import Window
from psloc.report.result import Row, entry
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike
from psloc.setup.source import SourceLike

DETECTOR_FILE = "detector.toml"
PRODUCTS = (FILE_NAME, DETECTOR_FILE)
MAX_CRYSTALS = 1 << 15


class CalibrationSummary(Row):
    records: dict[str, Any] = entry("The records read, used and dropped")
    readout: dict[str, Any] | None = entry("The detector file's [readout], as measured", default=None)
    failure: str | None = entry("Why the calibration failed", default=None)
    channels: dict[str, int] | None = entry("After a failure, how many channels have each status", default=None)


def _set_aside(path: Path) -> None:
    """An earlier calibration must not pass for the one in the new report, and must not be lost to a failed one."""
    if path.exists():
        names = (path.with_name(f"{path.name}.old{number}") for number in itertools.count(1))
        with writing(path):
            path.rename(next(name for name in names if not os.path.lexists(name)))


def _for_toml(value: Any) -> Any:
    """In a list, None is an axis that is not measured."""
    if isinstance(value, dict):
        return {key: _for_toml(inner) for key, inner in value.items()}
    return [math.inf if one is None else _for_toml(one) for one in value] if isinstance(value, tuple | list) else value


def as_toml(detector: Detector) -> str:
    return tomli_w.dumps(_for_toml(detector.model_dump(exclude_none=True)))


def _write(attempt: Attempt, summary: CalibrationSummary, output: PathLike, force: bool) -> None:
    from psloc.ingest.raw.calibrate.page import calibration_page

    page, calibration = calibration_page(attempt), attempt.calibration
    if attempt.failure:
        for name in PRODUCTS:
            _set_aside(Path(output) / name)
    else:
        page.files[FILE_NAME] = calibration.model_dump_json(indent=1).encode()
        page.files[DETECTOR_FILE] = as_toml(calibration.detector).encode()
    page.write(output, summary, force)


@checked
def calibrate(
    files: Data | Sequence[Data],
    output: PathLike | None = None,
    *,
    source: SourceLike,
    detector: DetectorLike = "kapae",
    position: Collection[float] | None = None,
    channel_map: PathLike | None = None,
    tables: str | Sequence[str] = (),
    layout: str | None = None,
    window_ns: float | None = None,
    threads: int | None = None,
    force: bool = False,
) -> Calibration:
    """Fit each channel of a digitiser's run with the simulated spectrum of `source` in `detector`.

    The folder `output` gets `calibration.json` for `psloc.read`, `detector.toml` to train on, and `report.html`.
    Without a `channel_map`, the cabling is that of `psloc.channel_map`. `tables` chooses a scan's step. If the trigger
    or most crystals do not fit, it writes only the report, and raises `FitError`.
    """
    experiment = Experiment.of(detector, source, position)
    described = experiment.detector
    if (crystals := len(described.geometry.numbers)) > MAX_CRYSTALS:
        raise InputError(f"calibrate takes at most {MAX_CRYSTALS:,} crystals, and {described.name!r} has {crystals:,}")
    check_report(output, force, [files, channel_map, detector, source], also=PRODUCTS)
    if output is not None and Path(output).suffix.lower() == ".html":
        raise OutputError(f"calibrate writes a folder, so {output} should not end in .html")
    channels, opened, tally = read_map(channel_map, described), open_files(as_list(files), layout), Tally()
    if strangers := [file for file in opened if file.kind != "singles"]:
        raise InputError(f"{strangers[0].path} has {strangers[0].kind}, and calibrate needs a digitiser's run")
    # The window must hold the delays, which are still in the times.
    window = Window.of(crystal_by_crystal(described), window_ns, bool(described.film_half_mm))
    scratch = None if output is None else Path(output).parent
    with closing(RawRun(opened, as_list(tables), channels, (), tally, scratch)) as run:
        attempt = Calibrator(run, experiment, window, threads).result()
    summary = CalibrationSummary(records=tally.summary())
    if attempt.failure:
        summary.failure, summary.channels = attempt.failure, attempt.calibration.statuses
    else:
        summary.readout = attempt.calibration.detector.readout.model_dump()
    if output is not None:
        _write(attempt, summary, output, force)
    if attempt.failure:
        where = "" if output is None else f". The spectra and their fits are in {Path(output) / 'report.html'}"
        raise FitError(attempt.failure + where, summary)
    for note in filter(None, [*tally.notes, attempt.caution]):
        logging.getLogger("psloc").warning("%s", note)
    return attempt.calibration
