"""`calibrate`: a source run to a calibration file, a detector file and a page of fits."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import tomli_w

from psloc.calibration.measure import MAX_CRYSTALS, Calibrator
from psloc.detector.load import DetectorLike
from psloc.errors import InputError, OutputError
from psloc.intake.singles import Run
from psloc.io.channel_map import read_map
from psloc.io.dataset import Data
from psloc.io.formats.detect import open_files
from psloc.io.output import PathLike, check_output, check_report
from psloc.io.tally import Tally
from psloc.options import as_list
from psloc.readout.building import Window
from psloc.readout.calibration import Calibration
from psloc.simulation.experiment import Experiment
from psloc.sources.load import require_point


def calibrate(
    files: Data | Sequence[Data],
    output: PathLike | None = None,
    *,
    source: str,
    detector: DetectorLike = "kapae",
    position: Sequence[float] | None = None,
    channel_map: PathLike | None = None,
    tables: str | Sequence[str] = (),
    layout: str | None = None,
    window_ns: float | None = None,
    threads: int | None = None,
    force: bool = False,
) -> Calibration:
    """Fit each channel of a digitiser's run with the simulated spectrum of `source` in `detector`.

    The folder `output` gets `calibration.json` for `psloc.read`, `detector.toml` to train on, and `report.html`.
    Without a `channel_map`, the cabling is that of `psloc.channel_map`.
    """
    experiment = Experiment.of(detector, source, position)
    require_point(experiment.source, "calibration")
    if experiment.detector.layout.exists.sum() > MAX_CRYSTALS:
        raise InputError(f"calibrate takes at most {MAX_CRYSTALS:,} crystals")
    check_report(output, force)
    if output is not None and Path(output).suffix.lower() == ".html":
        raise OutputError(f"calibrate writes a folder, so {output} should not end in .html")
    if output is not None and Path(output).is_dir():
        for name in ("calibration.json", "detector.toml"):
            check_output(Path(output) / name, force)
    channels, opened, tally = read_map(channel_map, experiment.detector), open_files(as_list(files), layout), Tally()
    if strangers := [file for file in opened if file.kind != "singles"]:
        raise InputError(f"{strangers[0].path} has {strangers[0].kind}, and calibrate needs a digitiser's run")
    window = Window.of(experiment.detector, window_ns, bool(experiment.detector.film_half_mm))
    with closing(Run(opened, channels, (), tally, None if output is None else Path(output).parent)) as run:
        measured = Calibrator(run, channels, experiment, window, threads).result()
    calibration = measured.calibration
    if output is not None:
        from psloc.report.calibration import calibration_page

        page = calibration_page(measured)
        page.files["calibration.json"] = calibration.model_dump_json(indent=1).encode()
        page.files["detector.toml"] = tomli_w.dumps(calibration.detector.model_dump(exclude_none=True)).encode()
        page.write(output, {"records": tally.summary(), "readout": calibration.detector.readout.model_dump()}, force)
    return calibration
