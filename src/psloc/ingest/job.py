"""An import's options, its opened files with their detector, source and level, and what they are converted to."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from psloc.core.description import differences
from psloc.core.errors import InputError
from psloc.core.options import Level
from psloc.data.dataset import Data
from psloc.data.ownership import identity
from psloc.data.pieces import readout_conflicts, require_alike
from psloc.data.provenance import Provenance
from psloc.ingest.export.readers import as_exported, provenance_of
from psloc.ingest.formats.base import Opened
from psloc.ingest.formats.detect import SEPARATE_RUNS, open_files
from psloc.ingest.raw.calibration import Calibration
from psloc.ingest.raw.sensors import as_recorded, in_each_array
from psloc.ingest.tally import Tally
from psloc.setup.detector import Detector
from psloc.setup.load_detector import load_detector
from psloc.setup.source import SourceLike, load_source

_RELIED_ON = ("readout.energy_fwhm", "readout.threshold_kev", "readout.z_sigma_mm")


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What the user stated, as `read` explains it. `specs` are its `columns`, by role."""

    files: list[Data]
    detector: Detector | None
    source: SourceLike | None
    position: Collection[float] | None
    level: Level | None
    like: Data | None
    calibration: Calibration | None
    specs: dict[str, str]
    tables: list[str]
    layout: str | None
    truth: list[Data] | None
    window_ns: float | None
    delayed: bool
    same_run: bool

    @property
    def separate_runs(self) -> bool:
        return (self.layout or "").lower() == SEPARATE_RUNS


@dataclass
class Converted:
    """The files' rows as chunks of one of psloc's tables."""

    level: Level
    chunks: Iterator[pa.RecordBatch]
    # Whether the files had event numbers, so that no events were built by time.
    is_numbered: bool = False
    unmeasured: tuple[str, ...] = ()
    # Whether the clocks of several runs were laid end to end.
    clocks_moved: bool = False
    # Whether a digitiser's run is the one that its calibration was made from.
    is_calibration_run: bool = False


def _opened(options: ImportOptions) -> list[Opened]:
    is_described = bool(options.level) or options.like is not None
    files = open_files([as_exported(one, is_described) for one in options.files], options.layout)
    if len({file.kind for file in files}) != 1:
        kinds = ", ".join(f"{file.path} has {file.kind}" for file in files)
        raise InputError(f"give files of one kind: {kinds or 'none was given'}")
    first_place: dict[tuple[int, int], int] = {}
    for place, one in enumerate(options.files):
        if isinstance(one, str | os.PathLike) and first_place.setdefault(identity(Path(one)), place) != place:
            raise InputError(f"{one} is given twice, so its events would count twice")
    return files


def _stored(files: Sequence[Opened], options: ImportOptions) -> Provenance | None:
    """What the files say of themselves, if they are psloc's own, or what the table that they are `like` does."""
    tables = [file.parts for file in files if file.parts]
    if options.like is not None:
        if files[0].kind not in ("events", "hits"):
            raise InputError(f"--like is for deposits and events, but {files[0].path} has {files[0].kind}")
        original = provenance_of(options.like, tables if files[0].kind == "events" else ())
        original.require(("deposits", "events"), "the table given to --like")
        for table in tables:
            table.stored = original
        return original
    named = [(table.name, table.stored) for table in tables if table.stored]
    if named:
        require_alike(named, with_readout=options.detector is None)
    return named[0][1] if named else None


def _stated_fwhm(detector: Detector, part: int) -> float | None:
    own = detector.arrays[part].readout if detector.arrays else None
    return (own.model_dump() if own else {}).get("energy_fwhm", detector.readout.energy_fwhm)


def _with_detector(calibration: Calibration, stated: Detector) -> Calibration:
    """The calibration, with the user's detector in all that it did not measure or rely on."""
    measured = calibration.detector
    if changed := differences(stated.hardware(), measured.hardware()):
        raise InputError(
            f"the calibration is for the detector {measured.name!r}, but in --detector {'; '.join(changed)}"
        )
    stated, keys, conflicts = as_recorded(stated), [], []
    for index, (ours, theirs) in enumerate(zip(stated.readouts, measured.readouts, strict=True)):
        # A key that is left at its default states nothing.
        fwhm = _stated_fwhm(stated, index) or _stated_fwhm(measured, index)
        keys.append({"energy_fwhm": fwhm, "threshold_kev": ours.threshold_kev or theirs.threshold_kev})
        ours = ours.changed(keys[-1] | {"energy_fwhm": fwhm or ours.energy_fwhm})
        alone = (load_detector().model_copy(update={"readout": one}) for one in (ours, theirs))
        where = f" in array {index + 1}" if len(stated.parts) > 1 else ""
        conflicts += [text + where for text in readout_conflicts(*alone) if text.startswith(_RELIED_ON)]
        if ours.sigmas_mm != theirs.sigmas_mm and ours.z_sigma_mm == theirs.z_sigma_mm:
            conflicts.append(f"readout.position_sigma_mm is {ours.sigmas_mm}, not {theirs.sigmas_mm}{where}")
    merged = in_each_array(stated, keys).with_readout(
        gain_spread=stated.readout.gain_spread or measured.readout.gain_spread,
        dead_crystals=tuple(sorted({*stated.readout.dead_crystals, *measured.readout.dead_crystals})),
    )
    if conflicts:
        raise InputError(
            f"--detector contradicts what the calibration measured or relied on: {'; '.join(conflicts)}. Leave those "
            "keys as the calibration's own detector.toml has them, or calibrate again with this detector"
        )
    return calibration.model_copy(update={"detector": merged})


class ImportJob:
    """The opened files, and what they are of: by the options, or else by a calibration or what is `stored` in them."""

    def __init__(self, options: ImportOptions, scratch: Path | None) -> None:
        """What does not fit in memory is sorted in the folder `scratch`. `stack` is closed when the import ends."""
        self.options, self.scratch, self.stack, self.tally = options, scratch, ExitStack(), Tally()
        self.files = files = _opened(options)
        self.stored = stored = _stored(files, options)
        path, kind, calibration = files[0].path, files[0].kind, options.calibration
        self.tally.note_all(note for file in files for note in file.notes)

        if calibration and options.detector:
            calibration = _with_detector(calibration, options.detector)
        if calibration and kind != "singles":
            raise InputError(f"a calibration is for a digitiser's run, but {path} has {kind}")
        stated = options.detector or (stored.detector if stored else None)
        self.calibration, self.detector = calibration, calibration.detector if calibration else load_detector(stated)
        if not stated and kind in ("hits", "events", "images"):
            self.tally.note("The detector is taken to be kapae. Name another with --detector.")

        self.level = options.level
        if stored and stored.level != "singles":
            if not stored.has_hits or self.level not in (None, stored.level):
                raise InputError(f"{path} holds {stored.level}, and can't be imported as {self.level or 'events'}")
            self.level = stored.level

        named = options.source or (stored and stored.source) or (calibration and calibration.source)
        if options.position is not None and not named:
            raise InputError("a position needs a --source")
        self.source = load_source(named, options.position, self.detector.source_limits_mm) if named else None
