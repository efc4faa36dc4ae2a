"""What a table says about itself, in its schema's metadata."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from pydantic import Field

from psloc.description import Description
from psloc.detector.description import Detector
from psloc.errors import InputError
from psloc.options import Decay, Level
from psloc.sources.load import Source
from psloc.version import __version__

FORMAT_VERSION = 1
METADATA_KEY = "psloc"
# An import's count of rows, which is only known at its end.
COUNTS_KEY = "psloc.counts"


class Step(Description):
    """One command in a table's history."""

    command: str
    program: str = __version__
    seed: int | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    inputs: tuple[str, ...] = ()


class Provenance(Description):
    format_version: int = FORMAT_VERSION
    level: Level
    detector: Detector
    source: Source | None = None
    decay: Decay | None = None
    # Columns that the original data lacked, and that hold a filler.
    unmeasured: tuple[str, ...] = ()
    history: tuple[Step, ...] = ()

    def then(self, level: Level, step: Step, **changes: Any) -> "Provenance":
        """The provenance of what `step` makes from this table."""
        return self.model_copy(update={"level": level, "history": (*self.history, step), **changes})

    def stamp(self, schema: pa.Schema) -> pa.Schema:
        return schema.with_metadata({METADATA_KEY: self.model_dump_json()})

    @property
    def origin(self) -> str:
        """The same for two tables in which equal event numbers mean the same decay."""
        first = self.history[0] if self.history else Step(command="")
        settings = {
            key: value
            for key, value in first.settings.items()
            if key not in ("events", "first_event", "device", "options_digest")
        }
        # Models store this, so a key that a later version adds must not change it.
        described = [
            item and item.model_dump(exclude_defaults=True) for item in (self.detector.hardware(), self.source)
        ]
        identity = json.dumps([described, self.decay, first.seed, settings, first.inputs], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    @property
    def simulated_events(self) -> range | None:
        settings = self.history[0].settings if self.history else {}
        first = settings.get("first_event")
        return None if first is None else range(first, first + settings["events"])

    @property
    def window_ns(self) -> float | None:
        """The coincidence window that the user chose on import, if any."""
        return next((step.settings["window_ns"] for step in self.history if step.settings.get("window_ns")), None)

    def require(self, levels: Iterable[str], name: str) -> None:
        """Refuse a table of another level, and say how to get the right one."""
        if self.level in levels:
            return
        advice = {
            "singles": "run psloc calibrate on it, and import it again with --calibration",
            "deposits": "run psloc digitize on it first (or, if it was measured, import it with --level events)",
            "events": "it has already been digitised" if "deposits" in levels else "run psloc locate on it first",
        }.get(self.level, "give the file that it was made from")
        raise InputError(f"{name} holds {self.level}, not {' or '.join(levels)}: {advice}")


def read_versioned(text: str | bytes, name: str, newest: int) -> dict[str, Any]:
    """Parse psloc's metadata, and refuse a format from the future before looking at its keys."""
    try:
        fields = json.loads(text)
        too_new = fields["format_version"] > newest
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{name} has damaged psloc metadata") from None
    if too_new:
        raise InputError(
            f"{name} has format version {fields['format_version']}, which is newer than this psloc reads ({newest}): "
            "upgrade psloc"
        )
    return fields


def read_provenance(schema: pa.Schema, name: str) -> Provenance | None:
    text = (schema.metadata or {}).get(METADATA_KEY.encode())
    return None if text is None else Provenance.parse(read_versioned(text, name, FORMAT_VERSION), name)
