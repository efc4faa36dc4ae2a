"""What a table says about itself, in its schema's metadata: its history, and the conditions of its events."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Self

import pyarrow as pa
from pydantic import Field

from psloc.core.description import Description
from psloc.core.errors import InputError
from psloc.core.options import MAX_EVENTS, Decay, Level
from psloc.data.runs import Run
from psloc.setup.detector import Detector
from psloc.setup.source import Source
from psloc.version import __version__

FORMAT_VERSION = 1
METADATA_KEY, CONDITIONS_KEY = "psloc", "psloc.conditions"
# An import's count of rows, which is only known at its end.
COUNTS_KEY = "psloc.counts"
LUTETIUM = 71


class Conditions(Description):
    """How the events were taken, which every step carries on. The detector, source and decay are in `Provenance`."""

    # The coincidence window that events were built with, if it was not the default.
    window_ns: float | None = Field(None, gt=0, le=1e6)
    # Whether the hits are those of the delayed window.
    delayed: bool = False
    # Whether the events are a digitiser's, through a calibration.
    calibrated: bool = False
    # Whether nobody stated the source, so that it is only that of the calibration run.
    source_assumed: bool = False
    # A simulated phantom's own activity, for `digitize`. It is truth, and no analysis reads it.
    activity_bq: float | None = Field(None, ge=0)
    # Whether the activity was held steady, in place of decaying.
    steady: bool = False
    # Whether the crystals' own decays joined the source's in a simulation.
    intrinsic: bool = False
    # Whether an import laid the clocks of several runs end to end, so that the time between them is not known.
    clocks_moved: bool = False
    # The share of the decays that selections had kept before the runs were counted, or None if that is not known.
    kept_before: float | None = Field(1.0, gt=0)
    # In the order of their event numbers.
    runs: tuple[Run, ...] = ()

    @classmethod
    def from_settings(cls, steps: Iterable[Mapping[str, Any]], where: str) -> Self:
        """For a table of psloc 0.1.0, which has its conditions only among the settings of its steps."""
        found = {key: value for step in steps for key, value in step.items() if key in cls.model_fields and value}
        return cls.parse(found | {"source_assumed": found.get("calibrated", False)}, where)

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


class Step(Description):
    """One command in a table's history."""

    command: str
    program: str = __version__
    seed: int | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    inputs: tuple[str, ...] = ()


@lru_cache(maxsize=4)
def _described(detector: Detector, source: Source | None) -> list[Any]:
    """Models store a table's origin, so a key that a later version adds must not change this."""
    return [item and item.model_dump(exclude_defaults=True) for item in (detector.hardware(), source)]


class Provenance(Description):
    format_version: int = FORMAT_VERSION
    level: Level
    detector: Detector
    source: Source | None = None
    decay: Decay | None = None
    # Columns that the original data lacked, and that hold a filler.
    unmeasured: tuple[str, ...] = ()
    history: tuple[Step, ...] = ()
    # Stored under a key of their own, which psloc 0.1.0 passes over.
    conditions: Conditions = Field(Conditions(), exclude=True)

    def then(self, level: Level, step: Step, **changes: Any) -> "Provenance":
        """The provenance of what `step` makes from this table."""
        return self.model_copy(update={"level": level, "history": (*self.history, step), **changes})

    def under(self, **conditions: Any) -> "Provenance":
        """With some of its conditions changed."""
        return self.model_copy(update={"conditions": self.conditions.changed(**conditions)})

    def texts(self) -> dict[str, str]:
        return {METADATA_KEY: self.model_dump_json(), CONDITIONS_KEY: self.conditions.model_dump_json()}

    def metadata(self) -> dict[str, str]:
        """`texts`, and the same where pandas looks for a data frame's `attrs`, in a file and in an Arrow table."""
        texts = self.texts()
        pandas = {"index_columns": [], "columns": [], "attributes": texts}
        return texts | {"PANDAS_ATTRS": json.dumps(texts), "pandas": json.dumps(pandas)}

    def stamp(self, schema: pa.Schema) -> pa.Schema:
        return schema.with_metadata(self.metadata())

    @property
    def has_hits(self) -> bool:
        return self.level in ("deposits", "events")

    @property
    def runs(self) -> tuple[Run, ...]:
        """A table that has no record of its runs is one run, which has not been counted."""
        return self.conditions.runs or (Run(origin=self.origin),)

    @property
    def origin(self) -> str:
        """The same for two tables in which equal event numbers mean the same decay."""
        return self._origin_without()

    @property
    def origins(self) -> set[str]:
        """With the one that psloc 0.1.0 gave the same import, and that its models store. It made no digest."""
        return {self.origin, self._origin_without("digest")}

    def _origin_without(self, *keys: str) -> str:
        first = self.history[0] if self.history else Step(command="")
        ignored = ("events", "first_event", "device", "options_digest", *keys)
        settings = {key: value for key, value in first.settings.items() if key not in ignored}
        identity = [_described(self.detector, self.source), self.decay, first.seed, settings, first.inputs]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def simulated_events(self) -> range | None:
        """The numbers of the decays in the one simulation that the table is from, if it is from one."""
        settings = self.history[0].settings if self.history else {}
        first, count = settings.get("first_event"), settings.get("events")
        if not (isinstance(first, int) and isinstance(count, int) and 0 < count <= MAX_EVENTS):
            return None
        span = range(first, first + count)
        return span if all(run.first_event in span and run.last_event in span for run in self.conditions.runs) else None

    def require(self, levels: Iterable[str], name: str) -> None:
        """Refuse a table of another level, and say how to get the right one."""
        if self.level in levels:
            return
        advice = {
            "spectra": "give the original spectrum to psloc lifetime",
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
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{name} has damaged psloc metadata") from None
    if too_new:
        raise InputError(
            f"{name} has format version {fields['format_version']}, which is newer than this psloc reads ({newest}): "
            "upgrade psloc"
        )
    return fields


@lru_cache(maxsize=4)
def _parsed(text: str | bytes, name: str) -> Provenance:
    """The parts of a folder all have the same text."""
    return Provenance.parse(read_versioned(text, name, FORMAT_VERSION), name)


def _as_digitised(provenance: Provenance, conditions: Conditions) -> Detector:
    """psloc 0.1.0 laid decays out in time without lutetium's own, so simulations of those tables must not have them."""
    detector, source = provenance.detector, provenance.source
    in_time = any(step.command == "digitize" and "activity_bq" in step.settings for step in provenance.history)
    if not (in_time and detector.crystals) or conditions.intrinsic or (source and source.kind == "intrinsic"):
        return detector
    return detector.with_readout(intrinsic=False) if LUTETIUM in detector.crystals.substance.atoms_per_mm3 else detector


def from_texts(texts: Mapping[str, Any], name: str) -> Provenance | None:
    """The inverse of `Provenance.texts`, or None if they are not there."""
    text, stated = texts.get(METADATA_KEY), texts.get(CONDITIONS_KEY)
    if text is None:
        return None
    try:
        provenance = _parsed(text, name)
        if stated is None:
            conditions = Conditions.from_settings((step.settings for step in provenance.history), name)
        else:
            conditions = Conditions.parse(json.loads(stated), name)
    except (json.JSONDecodeError, UnicodeDecodeError, TypeError, RecursionError):
        raise InputError(f"{name} has damaged psloc metadata") from None
    return provenance.model_copy(update={"conditions": conditions, "detector": _as_digitised(provenance, conditions)})


def read_provenance(schema: pa.Schema, name: str) -> Provenance | None:
    """From psloc's own keys or, in what pandas wrote, from the data frame's `attrs`."""
    metadata = {key.decode(errors="replace"): value for key, value in (schema.metadata or {}).items()}
    if METADATA_KEY in metadata:
        return from_texts(metadata, name)
    try:
        attrs = json.loads(metadata.get("PANDAS_ATTRS", "{}")) or (schema.pandas_metadata or {}).get("attributes", {})
        texts = dict(attrs)
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{name} has damaged pandas metadata") from None
    return from_texts(texts, name)
