"""The rule by which all interrupted work resumes: a folder of parts, a study's steps, and a training.

Each stores its settings with its work. The same command resumes it, with the seed that was drawn. Other settings are
refused, unless `force` is given, and then the work starts again. So a forced command can be repeated too.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from psloc.core.errors import InputError
from psloc.core.options import as_json, resolve_seed
from psloc.data.output import PathLike

_CHANGES_SHOWN = 3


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
