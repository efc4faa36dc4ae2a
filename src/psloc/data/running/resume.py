"""The rule by which all interrupted work resumes: a folder of parts, a study's steps, and a training.

Each stores its settings with its work. The same command resumes it, with the seed that was drawn. Other settings are
refused, unless `force` is given, and then the work starts again. So a forced command can be repeated too.
"""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from psloc.core.errors import InputError, OutputError
from psloc.core.options import as_json, resolve_seed
from psloc.data.output import PathLike, check_report, replacing, writing
from psloc.data.ownership import is_ours

_CHANGES_SHOWN = 3
_SETTINGS = "settings.json"
# It is there while the report in the folder is still that of an earlier run.
_MARKER = "REPORT-IS-OLD"
# Far more than any settings or step, so that a user's large file is not read.
_MOST_JSON_BYTES = 10**7


class Unfinished(NamedTuple):
    """What an interrupted command left at `path`. `kind` names it in messages, as in "data set"."""

    kind: str
    path: PathLike
    settings: Mapping[str, Any]
    seed: int | None


def seed_to_use(earlier: Unfinished | None, seed: int | None) -> int:
    """The user's seed, or else that of the unfinished work, or else a fresh one."""
    return resolve_seed(earlier.seed if earlier and seed is None else seed)


def resumes(earlier: Unfinished | None, settings: Mapping[str, Any], force: bool) -> bool:
    """Whether to go on with the `earlier` work. If not, the caller starts from nothing."""
    if earlier is None:
        return False
    changes = list(_changes(earlier.settings, json.loads(as_json(settings)), "settings"))
    if changes and not force:
        raise InputError(
            f"{earlier.path} holds an unfinished {earlier.kind} with {'; '.join(changes[:_CHANGES_SHOWN])}: "
            "repeat the command that began it, or start again with --force"
        )
    if not changes:
        logging.getLogger("psloc").info("Resuming the %s in %s", earlier.kind, earlier.path)
    return not changes


def _changes(was: Any, now: Any, key: str) -> Iterator[str]:
    """Each difference between two JSON values, under its innermost key."""
    if isinstance(was, dict) and isinstance(now, dict):
        for name in was | now:
            yield from _changes(was.get(name), now.get(name), name)
    elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        for pair in zip(was, now, strict=True):
            yield from _changes(*pair, key)
    elif was != now:
        yield f"{key} = {was!s:.60}, not {now!s:.60}"


class Study(NamedTuple):
    """How a study's files are told from a user's. JSON files have no mark, so they are known by some of their keys."""

    kind: str
    settings_keys: Set[str]
    # A regular expression.
    step_names: str
    # What the report has besides report.html, results.json and figures/.
    report_files: Sequence[str]
    step_keys: Set[str] | None = None


def _read(path: Path, keys: Set[str] | None) -> dict[str, Any] | None:
    """A JSON file, or None unless it has these keys."""
    if not keys or not path.is_file() or path.stat().st_size >= _MOST_JSON_BYTES:
        return None
    try:
        fields = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        return None
    return fields if keys <= fields.keys() else None


class Work:
    """A study's output folder: its report, and in `work/` the settings and finished steps from which it resumes.

    `settings["seed"]` may be None, and `self.settings` has the seed. An earlier report stays until it is replaced.
    """

    def __init__(self, study: Study, output: PathLike, settings: Mapping[str, Any], force: bool) -> None:
        folder = Path(output)
        if folder.suffix.lower() == ".html":
            raise OutputError(f"this command writes a folder, so {folder} should not end in .html")
        self.study, self.folder, self.path, report = study, folder, folder / "work", folder / "report.html"
        stored = _read(self.path / _SETTINGS, study.settings_keys)
        if not stored and self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise OutputError(f"{self.path} exists, and is not psloc's work on a {study.kind}: choose another folder")
        is_finished = report.exists() and not (self.path / _MARKER).exists()
        if stored and is_finished and not force:
            raise OutputError(f"{report} is already finished: open it, or start again with --force")
        earlier = Unfinished(study.kind, folder, stored, stored["seed"]) if stored and not is_finished else None
        settings = {**settings, "seed": seed_to_use(earlier, settings["seed"])}
        check_report(folder, force or earlier is not None, also=study.report_files)
        if not resumes(earlier, settings, force):
            if (folder / "figures").exists() and not force:
                raise OutputError(f"{folder / 'figures'} exists: choose another folder, or write into it with --force")
            self._start(settings, is_replacing=report.exists())
        self.settings: dict[str, Any] = json.loads((self.path / _SETTINGS).read_bytes())

    def _start(self, settings: Mapping[str, Any], is_replacing: bool) -> None:
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            for path in self.path.iterdir():
                if self._is_step(path):
                    path.unlink()
            if is_replacing:
                (self.path / _MARKER).touch()
        with replacing(self.path / _SETTINGS) as partial:
            partial.write_text(as_json(settings))

    def _is_step(self, path: Path) -> bool:
        if not re.fullmatch(self.study.step_names, path.name):
            return False
        return bool(self.read(path.name)) if path.suffix == ".json" else is_ours(path)

    def read(self, name: str) -> dict[str, Any] | None:
        """A step that is kept as JSON, or None if it is not done."""
        return _read(self.path / name, self.study.step_keys)

    def write(self, name: str, step: Mapping[str, Any]) -> None:
        if (self.path / name).exists() and not self.read(name):
            raise OutputError(f"{self.path / name} is in the way, and psloc did not write it: move it away")
        with replacing(self.path / name) as partial:
            partial.write_text(as_json(step))

    def finish(self) -> Path:
        """Call this once the new report is written. Returns its page."""
        (self.path / _MARKER).unlink(missing_ok=True)
        return self.folder / "report.html"
