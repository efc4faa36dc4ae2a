"""`info`: what a file is and holds."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from psloc.core.columns import numbers
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Parts
from psloc.data.provenance import Provenance
from psloc.ingest.formats.detect import open_files
from psloc.models.card import Model
from psloc.setup.load_detector import PRESETS, load_detector
from psloc.setup.load_source import is_nifti, is_phantom_file, load_phantom


def _is_model(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[5:] == b'\0\0\0{"'


def _decay_counts(parts: Parts, level: str) -> dict[str, int]:
    """Decays, positrons and triggers are different numbers, so each has its own name."""
    counts = {"decays" if level == "deposits" else "triggers": parts.rows}
    if level != "deposits" and None not in parts.simulated:
        counts["decays_simulated"] = sum(len(span) for span in parts.simulated if span)
    if "true_photons" in parts.columns:
        chunks = parts.chunks(["true_photons"])
        counts["positrons"] = sum(int(np.count_nonzero(numbers(chunk["true_photons"]) > 0)) for chunk in chunks)
    return counts


def _conditions(provenance: Provenance, rows: int) -> dict[str, Any]:
    """`kept_share` is the table's rows over the events that its runs had when they were made."""
    counted = [run for run in provenance.conditions.runs if run.stretches]
    shown = {"name", "first_event", "last_event", "shift"}
    runs = [run.model_dump(include=shown) | {"events": run.events, "live_s": run.live_s} for run in counted]
    kept_share = rows / sum(run.events for run in counted) if counted else None
    return provenance.conditions.model_dump(exclude={"runs"}) | {"kept_share": kept_share, "runs": runs}


def _volume(path: Path) -> dict[str, Any]:
    from psloc.data.nifti import read_volume

    values, affine = read_volume(path, "value")
    voxel_mm = np.linalg.norm(affine[:3, :3], axis=0).round(4).tolist()
    return {
        "format": "NIfTI volume",
        "tables": {},
        "shape": values.shape,
        "voxel_mm": voxel_mm,
        "affine": affine.tolist(),
    }


@checked
def info(subject: Data | Model, *, layout: str | None = None) -> dict[str, Any]:
    """Describe any file that psloc reads: a table, another program's file, a model, a detector, a phantom or a volume.

    `tables` maps each table's name to its number of rows.
    """
    path = Path(subject) if isinstance(subject, str | os.PathLike) else None
    if isinstance(subject, Model) or (path and _is_model(path)):
        model = subject if isinstance(subject, Model) else Model.load(subject)
        weights = sum(values.size for values in model.part("network.").values())
        return {"format": "psloc model", "tables": {}, "weights": weights, **model.card.model_dump(mode="json")}
    if path and is_nifti(path):
        return _volume(path)
    if path and is_phantom_file(path):
        return {"format": "psloc phantom", "tables": {}, "source": load_phantom(path).model_dump(mode="json")}
    if path and (path.suffix.lower() == ".toml" or str(subject).lower() in PRESETS):
        detector = load_detector(subject)
        sizes = {"crystals": int(detector.geometry.exists.sum()), "energy_fwhm": detector.energy_fwhm}
        return {"format": "psloc detector", "tables": {}, **sizes, "detector": detector.model_dump(mode="json")}

    (file,) = open_files([subject], layout)
    provenance = file.parts and file.parts.stored
    sheets = {provenance.level: next(iter(file.sheets.values()))} if provenance else file.sheets
    found: dict[str, Any] = {
        "format": "psloc table" if provenance else file.format,
        "tables": {name: sheet.rows() for name, sheet in sheets.items()},
        "columns": {name: list(sheet.shape or sheet.columns) for name, sheet in sheets.items()},
    }
    if file.notes:
        found["notes"] = list(file.notes)
    if file.parts and provenance:
        found |= provenance.model_dump(mode="json")
        if "event" in file.parts.columns:
            found["conditions"] = _conditions(provenance, file.parts.rows)
            found["counts"] = _decay_counts(file.parts, provenance.level)
        if counts := file.parts.import_counts():
            found["import"] = counts
    return found
