"""`info`: what a file is and holds."""

import os
from pathlib import Path

import numpy as np

from psloc.browse.file_info import ConditionsInfo, DecayCounts, Info, RunInfo
from psloc.core.columns import numbers
from psloc.core.errors import InputError
from psloc.data.arguments import checked
from psloc.data.calibration_file import FILE_NAME
from psloc.data.dataset import Data, Parts, first_bytes
from psloc.data.provenance import Provenance
from psloc.ingest.formats.base import Opened
from psloc.ingest.formats.detect import open_files
from psloc.ingest.raw.calibration import Calibration
from psloc.models.card import Model
from psloc.models.matching import SHIPPED_MODELS
from psloc.physics.nuclides import nuclides
from psloc.setup.detector import Detector
from psloc.setup.load_detector import PRESETS, load_detector
from psloc.setup.source import is_nifti, is_phantom_file, load_phantom


def _is_model(path: Path) -> bool:
    """A safetensors file begins with the length of its JSON header, in eight bytes."""
    return path.is_file() and first_bytes(path, 10)[5:] == b'\0\0\0{"'


def _decay_counts(parts: Parts, level: str) -> DecayCounts:
    counts = DecayCounts(decays=parts.rows) if level == "deposits" else DecayCounts(triggers=parts.rows)
    if level != "deposits" and None not in parts.simulated:
        counts.decays_simulated = sum(len(span) for span in parts.simulated if span)
    if "true_photons" in parts.columns:
        chunks = parts.chunks(["true_photons"])
        counts.positrons = sum(int(np.count_nonzero(numbers(chunk["true_photons"]) > 0)) for chunk in chunks)
    return counts


def _conditions(provenance: Provenance, rows: int) -> ConditionsInfo:
    counted = [run for run in provenance.conditions.runs if run.stretches]
    runs = [RunInfo(**{name: getattr(run, name) for name in RunInfo.entries}) for run in counted]
    kept_share = rows / sum(run.events for run in runs) if runs else None
    return ConditionsInfo(**provenance.conditions.model_dump(exclude={"runs"}), kept_share=kept_share, runs=runs)


def _volume(path: Path) -> Info:
    from psloc.data.nifti import read_volume

    values, affine = read_volume(path, "value")
    voxel_mm = np.linalg.norm(affine[:3, :3], axis=0).round(4).tolist()
    return Info(format="NIfTI volume", tables={}, shape=values.shape, voxel_mm=voxel_mm, affine=affine.tolist())


def _detector(detector: Detector) -> Info:
    found = Info(format="psloc detector", tables={}, crystals=len(detector.geometry.numbers))
    found.energy_fwhm, found.detector = detector.energy_fwhm, detector.model_dump(mode="json")
    if any(nuclides()["Lu176"].z in material.atoms_per_mm3 for material in detector.geometry.materials):
        from psloc.engines.intrinsic import intrinsic_solids

        found.intrinsic_bq = intrinsic_solids(detector).activity_bq
    return found


def _model(model: Model) -> Info:
    found = Info(format="psloc model", tables={}, weights=sum(one.size for one in model.part("network.").values()))
    found.update(model.card.model_dump(mode="json"))
    return found


def _calibration(path: Path) -> Info:
    try:
        calibration = Calibration.load(path)
    except InputError as error:
        raise InputError(f"info describes a JSON file only if it is a calibration. Read as one, {error}") from None
    found = Info(format="psloc calibration", tables={}, file_notes=calibration.notes())
    found.update(calibration.model_dump(mode="json", include={"format_version", "detector", "source"}))
    return found


def _tables(file: Opened) -> Info:
    provenance = file.parts and file.parts.stored
    sheets = {provenance.level: next(iter(file.sheets.values()))} if provenance else file.sheets
    found = Info(
        format="psloc table" if provenance else file.format,
        tables={name: sheet.rows() for name, sheet in sheets.items()},
        columns={name: list(sheet.shape or sheet.columns) for name, sheet in sheets.items()},
        file_notes=list(file.notes) or None,
    )
    if file.parts and provenance:
        found.update(provenance.model_dump(mode="json"))
        if "event" in file.parts.columns:
            found.conditions = _conditions(provenance, file.parts.rows)
            found.counts = _decay_counts(file.parts, provenance.level)
        found.imported = file.parts.import_counts() or None
    return found


@checked
def info(subject: Data | Model | Detector, *, layout: str | None = None) -> Info:
    """Describe any file that psloc reads: a table, another program's file, a model, a calibration, a detector, a
    phantom or a volume. A preset or a shipped model goes by its name.

    `tables` maps each table's name to its number of rows.
    """
    if isinstance(subject, Detector):
        return _detector(subject)
    if not isinstance(subject, str | os.PathLike):
        return _model(subject) if isinstance(subject, Model) else _tables(*open_files([subject], layout))
    path = SHIPPED_MODELS.get(str(subject), Path(subject))
    if _is_model(path):
        return _model(Model.load(path))
    if is_nifti(path):
        return _volume(path)
    if is_phantom_file(path):
        return Info(format="psloc phantom", tables={}, source=load_phantom(path).model_dump(mode="json"))
    if path.suffix.lower() == ".toml" or str(subject).lower() in PRESETS:
        return _detector(load_detector(subject))
    if (path.suffix.lower() == ".json" and path.is_file()) or (path / FILE_NAME).is_file():
        return _calibration(path)
    return _tables(*open_files([subject], layout))
