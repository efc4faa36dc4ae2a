"""The folder in which a long study keeps its steps, so that it can go on after an interruption."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from psloc.core.errors import InputError, OutputError
from psloc.core.options import as_json, resolve_seed
from psloc.data.output import check_report, replacing, writing
from psloc.data.ownership import is_ours

# The steps of `scan` and of `reproduce`.
_STEP_NAMES = re.compile(r"\d+\.json|(Na22|F18)-[\w+-]+\.(parquet|safetensors(\.checkpoint)?)")
# Keys by which the settings of each study, and a point of a scan, are known.
_OWN_KEYS = (
    {"paper_scale", "engine", "seed"},
    {"vary", "decays", "seed"},
    {"trigger_efficiency", "three_photon_yield"},
)
_MOST_BYTES = 10**7
# It is there while the report in the folder is still that of an earlier run.
_MARKER = "REPORT-IS-OLD"
_REPORT_FILES = ("results.csv", "counts.csv")


def read_step(path: Path) -> dict[str, Any] | None:
    """A JSON file in the work folder, or None unless psloc wrote it."""
    try:
        fields = dict(json.loads(path.read_bytes())) if path.is_file() and path.stat().st_size < _MOST_BYTES else {}
    except (ValueError, TypeError):
        return None
    return fields if any(keys <= fields.keys() for keys in _OWN_KEYS) else None


def write_step(path: Path, fields: dict[str, Any]) -> None:
    if path.exists() and not read_step(path):
        raise OutputError(f"{path} is in the way, and psloc did not write it: move it away")
    with replacing(path) as partial:
        partial.write_text(as_json(fields))


def open_work(folder: Path, settings: dict[str, Any], force: bool) -> dict[str, Any]:
    """Make the folder of intermediate files, or take up the one that is there. Returns the settings with their seed.

    An earlier report stays until the new one replaces it, after which the caller calls `close_work`.
    """
    if folder.suffix.lower() == ".html":
        raise OutputError(f"this command writes a folder, so {folder} should not end in .html")
    work, settings = folder / "work", json.loads(json.dumps(settings))
    stored, report = work / "settings.json", folder / "report.html"
    if not (before := read_step(stored)) and work.exists() and (not work.is_dir() or any(work.iterdir())):
        raise OutputError(f"{work} exists, and is not psloc's: choose another folder")
    if before and not force:
        if report.exists() and not (work / _MARKER).exists():
            raise OutputError(f"{report} is already finished: open it, or start again with --force")
        if changed := [key for key, value in settings.items() if value is not None and before.get(key) != value]:
            was = ", ".join(f"{key} = {before.get(key)!s:.80}" for key in changed)
            raise InputError(f"{folder} holds an unfinished run with {was}: repeat that, or start again with --force")
        check_report(folder, force=True, also=_REPORT_FILES)
        logging.getLogger("psloc").info("Resuming the run in %s", folder)
        return before
    check_report(folder, force, also=_REPORT_FILES)
    if (folder / "figures").exists() and not force:
        raise OutputError(f"{folder / 'figures'} exists: choose another folder, or write into it with --force")
    with writing(work):
        work.mkdir(parents=True, exist_ok=True)
        for path in work.iterdir():
            if _STEP_NAMES.fullmatch(path.name) and (read_step(path) if path.suffix == ".json" else is_ours(path)):
                path.unlink()
        if report.exists():
            (work / _MARKER).touch()
    settings = settings | {"seed": resolve_seed(settings["seed"])}
    write_step(stored, settings)
    return settings


def close_work(folder: Path) -> None:
    (folder / "work" / _MARKER).unlink(missing_ok=True)
