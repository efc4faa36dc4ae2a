"""The folder in which a long study keeps its steps, so that it can go on after an interruption."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from psloc.errors import InputError, OutputError
from psloc.io.output import check_report, replacing, writing
from psloc.io.ownership import is_ours
from psloc.options import as_json, resolve_seed
from psloc.version import __version__

# The steps of `scan` and of `reproduce`.
_STEP_NAMES = re.compile(r"\d+\.json|(Na22|F18)-[\w+-]+\.(parquet|safetensors(\.checkpoint)?)")
# It is there while the report in the folder is still that of an earlier run.
_MARKER = "REPORT-IS-OLD"
_REPORT_FILES = ("results.csv", "counts.csv")


def write_step(path: Path, fields: dict[str, Any]) -> None:
    """A JSON file in the work folder, with psloc's mark."""
    if path.exists() and not is_ours(path):
        raise OutputError(f"{path} is in the way, and psloc did not write it: move it away")
    with replacing(path) as partial:
        partial.write_text(as_json({"psloc": __version__} | fields))


def read_step(path: Path) -> dict[str, Any] | None:
    """None unless psloc wrote the file."""
    try:
        fields = dict(json.loads(path.read_bytes())) if is_ours(path) else {}
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged: remove it, or start again with --force") from None
    return fields if fields.pop("psloc", None) else None


def open_work(folder: Path, settings: dict[str, Any], force: bool) -> dict[str, Any]:
    """Make the folder of intermediate files, or take up the one that is there. Returns the settings with their seed.

    An earlier report stays until the new one replaces it, after which the caller calls `close_work`.
    """
    if folder.suffix.lower() == ".html":
        raise OutputError(f"this command writes a folder, so {folder} should not end in .html")
    work, settings = folder / "work", json.loads(json.dumps(settings))
    stored, report = work / "settings.json", folder / "report.html"
    if not is_ours(stored) and work.exists() and (not work.is_dir() or any(work.iterdir())):
        raise OutputError(f"{work} exists, and is not this psloc's: choose another folder, or remove it yourself")
    if not force and (before := read_step(stored)):
        if report.exists() and not (work / _MARKER).exists():
            raise OutputError(f"{report} is already finished: open it, or start again with --force")
        if changed := [key for key, value in settings.items() if value is not None and before.get(key) != value]:
            was = ", ".join(f"{key} = {before.get(key)!s:.80}" for key in changed)
            raise InputError(f"{folder} holds an unfinished run with {was}: repeat that, or start again with --force")
        logging.getLogger("psloc").info("Resuming the run in %s", folder)
        return before
    check_report(folder, force, also=_REPORT_FILES)
    if (folder / "figures").exists() and not force:
        raise OutputError(f"{folder / 'figures'} exists: choose another folder, or write into it with --force")
    with writing(work):
        work.mkdir(parents=True, exist_ok=True)
        for path in work.iterdir():
            if _STEP_NAMES.fullmatch(path.name) and is_ours(path):
                path.unlink()
        if report.exists():
            (work / _MARKER).touch()
    settings = settings | {"seed": resolve_seed(settings["seed"])}
    write_step(stored, settings)
    return settings


def close_work(folder: Path) -> None:
    (folder / "work" / _MARKER).unlink(missing_ok=True)
