"""A data set as a folder of parts, which are written one by one, by any process, and can be resumed.

`_plan.json` says what the whole is to be, and `_summary.json` how many parts it came to. Until every part is there, the
folder also holds a file UNFINISHED. Its name has no underscore on purpose: readers such as pandas then fail on it, and
can't take some of the parts for the whole.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from psloc.core.errors import InputError, OutputError
from psloc.data.output import Chunks, PathLike, check_output, real_path, replacing, write_table, writing
from psloc.data.ownership import is_ours, remove_ours, spare_inputs
from psloc.data.provenance import Provenance
from psloc.data.running.resume import Unfinished, resumes, seed_to_use

PLAN, SUMMARY, MARKER = "_plan.json", "_summary.json", "UNFINISHED"
_PART = r"part-\d{6,}\.parquet"
# What writers that were killed leave behind.
_PARTIAL = re.compile(rf"\.({_PART}|{PLAN}|{SUMMARY})\.[0-9a-f]{{8}}\.partial")
_OWN_NAMES = re.compile(rf"{_PART}|{PLAN}|{SUMMARY}|{MARKER}|{_PARTIAL.pattern}")
_NOTICE = "psloc has not finished this data set. Run the same command again to complete it.\n"


class _Note(BaseModel):
    parts: int
    history: tuple[dict[str, Any], ...] = ()


def read_note(path: Path) -> dict[str, Any]:
    """A folder's plan or summary, which has no parts if the file is not there."""
    try:
        note = json.loads(path.read_bytes()) if path.is_file() else {"parts": 0}
        return note | {"parts": _Note.model_validate(note).parts}
    except ValueError:
        raise InputError(f"{path} is damaged: delete it to use the parts that are there") from None


def is_unfinished(output: PathLike | None) -> bool:
    return output is not None and (Path(output) / MARKER).is_file()


def part_paths(path: Path) -> list[Path]:
    """The files of a folder that is to be read."""
    if is_unfinished(path):
        raise InputError(f"{path} is an unfinished data set: repeat the command that began it, which completes it")
    parts, due = sorted(one for one in path.iterdir() if one.name[0] not in "_."), read_note(path / SUMMARY)["parts"]
    if not parts:
        raise InputError(f"the folder {path} has no Parquet files")
    if inner := next((one for one in parts if one.is_dir()), None):
        raise InputError(
            f"{path} holds the folder {inner.name}, and a data set has only files: give psloc import those"
        )
    if len(parts) < due:
        raise InputError(f"{path} has only {len(parts)} of its {due} parts: delete {SUMMARY} to read just those")
    if 0 < due < len(parts):
        strays = [one.name for one in parts if not re.fullmatch(_PART, one.name)] or [parts[-1].name]
        raise InputError(f"{path} has {len(parts)} files where psloc wrote {due} parts: move {strays[0]} away")
    return parts


def _begun(output: PathLike | None) -> Unfinished | None:
    if output is None or not is_unfinished(output) or not (Path(output) / PLAN).is_file():
        return None
    plan = read_note(Path(output) / PLAN)
    seeds = [step["seed"] for step in plan.get("history", ()) if step.get("seed") is not None]
    return Unfinished("data set", output, plan, seeds[-1] if seeds else None)


def seed_for(output: PathLike | None, seed: int | None) -> int:
    """The seed of a command that writes a data set to `output`."""
    return seed_to_use(_begun(output), seed)


def _has_our_plan(path: Path) -> bool:
    try:
        return {"format_version", "detector", "parts"} <= read_note(path / PLAN).keys()
    except InputError:
        return is_unfinished(path)


def check_folder(output: PathLike, force: bool, inputs: Any = ()) -> None:
    """Fail now if parts can't go to `output`. Hidden files, such as .git, may be there, and stay as they are."""
    path = Path(output)
    if not path.is_dir():
        check_output(path, force, inputs)
        return
    ours = [one for one in path.iterdir() if _OWN_NAMES.fullmatch(one.name)]
    strange = [one.name for one in path.iterdir() if not _OWN_NAMES.fullmatch(one.name) and one.name[0] not in "._"]
    spare_inputs(ours, inputs)
    if not _has_our_plan(path) and (strange or any(one.name != MARKER for one in ours)):
        raise OutputError(f"{path} is a folder with other files in it: name a new one")
    if ours and not is_unfinished(path) and not force:
        raise OutputError(f"{path} is already finished: choose another name, or replace it with --force")
    if strange:
        raise OutputError(f"{path} also holds {strange[0]}, which is not psloc's: move it away, or name a new folder")


class Folder(NamedTuple):
    """`token` is the plan's digest, by which a worker notices that another command has begun the folder again."""

    path: Path
    provenance: Provenance
    token: str

    @classmethod
    def begin(cls, output: PathLike, provenance: Provenance, parts: int, inputs: Any, force: bool) -> "Folder":
        """Make the folder, or take up an unfinished one. `inputs` tells the input from others of the same history."""
        check_folder(output, force)
        path, earlier = real_path(output), _begun(output)
        plan = provenance.model_dump(mode="json") | {"parts": parts, "made_from": inputs}
        if not resumes(earlier, plan, force):
            with writing(path):
                if earlier:
                    _remove(path)
                elif path.is_file() or (path / PLAN).is_file():
                    # What is replaced stays until the new data set is whole.
                    _remove(_aside(path))
                    _move(path, _aside(path))
                path.mkdir(exist_ok=True)
                (path / MARKER).write_text(_NOTICE)
                with replacing(path / PLAN) as partial:
                    partial.write_text(json.dumps(plan, indent=1))
        return cls(path, provenance, _token(path))

    def part(self, index: int) -> Path:
        return self.path / f"part-{index:06d}.parquet"

    def has(self, index: int) -> bool:
        """A part that a crash of the machine cut short does not count."""
        try:
            return bool(pq.read_metadata(self.part(index)))
        except (OSError, pa.ArrowException):
            return False

    def missing(self, parts: int) -> list[int]:
        present = set(os.listdir(self.path))  # noqa: PTH208
        wanted = [index for index in range(parts) if self.part(index).name not in present or not self.has(index)]
        if len(wanted) < parts:
            logging.getLogger("psloc").info("%d of %d parts are done", parts - len(wanted), parts)
        return wanted

    def write(self, index: int, chunks: Iterable[pa.RecordBatch]) -> None:
        def while_it_is_ours() -> Chunks:
            yield from chunks
            self._require_ours()

        self._require_ours()
        with replacing(self.part(index)) as partial:
            write_table(while_it_is_ours(), self.provenance, partial)

    def _require_ours(self) -> None:
        if not _token(self.path):
            raise OutputError(f"a worker can't see {self.path}: it must be on a file system that all of them share")
        if _token(self.path) != self.token:
            raise OutputError(f"another command has begun {self.path} again, with other settings")

    @contextmanager
    def unless_empty(self) -> Iterator[None]:
        """An error before the first part leaves nothing behind."""
        try:
            yield
        except Exception:
            if not any(self.path.glob("part-*.parquet")) and _token(self.path) == self.token:
                self.abandon()
            raise

    def finish(self, parts: int, late_metadata: dict[str, str]) -> None:
        """The number of parts may only be known by now."""
        self._require_ours()
        with replacing(self.path / SUMMARY) as partial:
            partial.write_text(json.dumps({"parts": parts, **late_metadata}))
        with writing(self.path):
            remove_ours(self.path, _PARTIAL)
            (self.path / MARKER).unlink(missing_ok=True)
            _remove(_aside(self.path))

    def abandon(self) -> None:
        """Remove the folder, and bring back what it was to replace."""
        _remove(self.path)
        if _aside(self.path).exists():
            _move(_aside(self.path), self.path)


def _token(path: Path) -> str:
    return hashlib.sha256((path / PLAN).read_bytes()).hexdigest() if (path / PLAN).is_file() else ""


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.replaced")


def _move(old: Path, new: Path) -> None:
    """A file, or only psloc's own files of a folder. The summary goes last, so that missing parts are noticed."""
    if old.is_file():
        if new.exists():
            raise OutputError(f"{new} is in the way, and psloc did not write it: move it away")
        old.rename(new)
        return
    new.mkdir(exist_ok=True)
    for one in sorted(old.iterdir(), reverse=True):
        if _OWN_NAMES.fullmatch(one.name):
            one.rename(new / one.name)
    remove_ours(old, _OWN_NAMES)


def _remove(path: Path) -> None:
    if is_ours(path):
        path.unlink()
    remove_ours(path, _OWN_NAMES)
