"""The folder in which a long study keeps its steps, so that it can go on after an interruption."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

from psloc.errors import InputError, OutputError
from psloc.io.output import check_report, write_text, writing
from psloc.options import resolve_seed


def open_work(folder: Path, settings: dict[str, Any], force: bool) -> dict[str, Any]:
    """Make the folder of intermediate files, or take up the one that is there. Returns the settings with their seed."""
    if folder.suffix.lower() == ".html":
        raise OutputError(f"this command writes a folder, so {folder} should not end in .html")
    work, settings = folder / "work", json.loads(json.dumps(settings))
    stored = work / "settings.json"
    if stored.exists() and not force:
        if (folder / "report.html").exists():
            raise OutputError(f"{folder / 'report.html'} is already finished: open it, or start again with --force")
        try:
            before = dict(json.loads(stored.read_text()))
        except (ValueError, TypeError):
            raise InputError(f"{stored} is damaged: start again with --force") from None
        if changed := [key for key, value in settings.items() if value is not None and before.get(key) != value]:
            was = ", ".join(f"{key} = {before.get(key)!s:.80}" for key in changed)
            raise InputError(f"{folder} holds an unfinished run with {was}: repeat that, or start again with --force")
        logging.getLogger("psloc").info("Resuming the run in %s", folder)
        return before
    check_report(folder, force)
    if stored.exists():
        shutil.rmtree(work)
        (folder / "report.html").unlink(missing_ok=True)
    elif work.exists() and any(work.iterdir()):
        raise OutputError(f"{work} exists, and is not psloc's: choose another folder")
    elif not force and (
        taken := [name for name in ("results.csv", "counts.csv", "figures") if (folder / name).exists()]
    ):
        raise OutputError(f"{folder / taken[0]} exists: choose another folder, or replace it with --force")
    with writing(work):
        work.mkdir(parents=True, exist_ok=True)
    settings = settings | {"seed": resolve_seed(settings["seed"])}
    write_text(stored, json.dumps(settings), force=False)
    return settings
