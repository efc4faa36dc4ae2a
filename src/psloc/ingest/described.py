"""What imported data is of: its detector, source and level, from the user, a calibration, or the files themselves."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, numbers
from psloc.core.description import differences
from psloc.core.errors import InputError
from psloc.data.pieces import readout_conflicts
from psloc.data.provenance import Provenance
from psloc.ingest.raw.calibration import Calibration
from psloc.physics.constants import ELECTRON_KEV
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike, load_detector
from psloc.setup.load_source import Source, SourceLike, load_source

# True deposits have a line at 511 keV that only the Doppler shift widens. Of the hits within the wide band around it,
# most lie within the narrow one. After smearing by 3% FWHM or more, under a third do.
_NARROW_KEV, _WIDE_KEV, _LINE_SHARE = 2.5, 40.0, 0.35
_LEAST_HITS = 30


def with_detector(calibration: Calibration, detector: DetectorLike | None) -> Calibration:
    """The calibration, with the user's detector in all that it did not measure or rely on."""
    if detector is None:
        return calibration
    stated, measured = load_detector(detector), calibration.detector
    if changed := differences(stated.hardware(), measured.hardware()):
        raise InputError(
            f"the calibration is for the detector {measured.name!r}, but in --detector {'; '.join(changed)}"
        )
    ours, theirs = stated.readout, measured.readout
    # A key that is left at its default states nothing.
    merged = stated.with_readout(
        energy_fwhm=ours.energy_fwhm or theirs.energy_fwhm,
        threshold_kev=ours.threshold_kev or theirs.threshold_kev,
        gain_spread=ours.gain_spread or theirs.gain_spread,
        dead_crystals=tuple(sorted({*ours.dead_crystals, *theirs.dead_crystals})),
    )
    fitted = ("readout.energy_fwhm", "readout.threshold_kev", "readout.z_sigma_mm")
    if conflicts := [text for text in readout_conflicts(merged, measured) if text.startswith(fitted)]:
        raise InputError(
            f"--detector contradicts what the calibration measured or relied on: {'; '.join(conflicts)}. Leave those "
            "keys as the calibration's own detector.toml has them, or calibrate again with this detector"
        )
    return calibration.model_copy(update={"detector": merged})


def detector_and_source(
    detector: DetectorLike | None,
    source: SourceLike | None,
    position: Sequence[float] | None,
    stored: Provenance | None,
    calibration: Calibration | None,
) -> tuple[Detector, Source | None]:
    """The user's, or else those that the files themselves or a calibration state."""
    if calibration:
        described = calibration.detector
    else:
        described = stored.detector if stored and detector is None else load_detector(detector or "kapae")
    named = source or (stored and stored.source) or (calibration and calibration.source)
    if position is not None and not named:
        raise InputError("a position needs a --source")
    return described, load_source(named, position, described.geometry.half_size_mm) if named else None


def require_true_deposits(first: pa.RecordBatch, name: str) -> None:
    """Data whose level nobody stated is taken as deposits, unless it is plainly measured: it would be smeared twice."""
    hits = Hits.of(first)
    offset = abs(hits.energy_kev - ELECTRON_KEV)
    near = offset[offset < _WIDE_KEV]
    # The data tells which trigger it had, since the detector may have been left unstated too.
    in_film = numbers(first["trigger_kev"]) > 0
    all_trigger = in_film.all() if in_film.any() else (np.diff(hits.offsets) >= 2).all()
    is_smeared = len(near) >= _LEAST_HITS and (near < _NARROW_KEV).mean() < _LINE_SHARE
    if "true_overlap" in first.schema.names or (all_trigger and is_smeared):
        raise InputError(
            f"{name} looks like measured events and not like true deposits, and does not say which it holds. If it was "
            "made from one of psloc's tables, name that with --like. Otherwise give --level events or --level deposits"
        )
