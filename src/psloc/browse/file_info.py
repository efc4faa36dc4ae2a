"""What `info` returns."""

import reprlib
from collections.abc import Iterator
from typing import Any

from psloc.report.result import Result, Row, TextRows, entry
from psloc.report.words import becquerels, parts_in_words, regions_in_words
from psloc.setup.detector import Detector
from psloc.setup.source import Intrinsic, Phantom

_RUNS_SHOWN = 10
_SHOWN_AS_THEY_ARE = ("kind", "cut", "inputs", "weights", "crystals", "decay", "seed", "shape", "voxel_mm")

# A label and its text. A sentence has no label.
Line = tuple[str, str]


class RunInfo(Row):
    name: str = entry("The file that it was joined from, if any")
    first_event: int = entry("Its lowest event number in the table")
    last_event: int = entry("Its highest")
    shift: int = entry("What was added to its own event numbers")
    events: int = entry("How many it had when it was made")
    live_s: float | None = entry("The time during which it took data, if it has a clock", "s")

    def line(self) -> Line:
        text = f"{self.events:,} events, numbered {self.first_event} to {self.last_event}"
        if self.shift:
            text += f" (its own numbers plus {self.shift})"
        return f"run {self.name}" if self.name else "run", f"{text}, in {self.live_s:.4g} s" if self.live_s else text


class ConditionsInfo(Row):
    """The meanings of the flags are also the sentences that are shown for them."""

    window_ns: float | None = entry("The coincidence window, if it was not the default", "ns")
    calibrated: bool = entry("from a raw run, through a calibration")
    source_assumed: bool = entry("the source is that of the calibration, and was not stated for this run")
    delayed: bool = entry("the hits are those of the delayed window")
    clocks_moved: bool = entry("the clocks of several runs were laid end to end")
    steady: bool = entry("the activity was held steady")
    intrinsic: bool = entry("the crystals' own decays joined the source's")
    activity_bq: float | None = entry("A simulated phantom's activity", "Bq")
    kept_before: float | None = entry("The share of the decays that selections kept before the runs were counted")
    kept_share: float | None = entry("The table's rows over the events that its runs had when they were made")
    runs: list[RunInfo] = entry("Those that were counted, in the order of their event numbers")

    def lines(self) -> Iterator[Line]:
        if self.window_ns:
            yield "coincidence window", f"{self.window_ns:g} ns"
        yield from (("", self.meanings[key]) for key, value in self.items() if value is True)
        yield from (run.line() for run in self.runs[:_RUNS_SHOWN])
        if len(self.runs) > _RUNS_SHOWN:
            yield "", f"and {len(self.runs) - _RUNS_SHOWN:,} more runs"
        if self.kept_share and self.kept_share < 1:
            yield "kept by selections", f"{self.kept_share:.2%} of those events"


class DecayCounts(Row):
    decays: int | None = entry("The rows of a table of deposits", default=None)
    triggers: int | None = entry("The rows of any later table", default=None)
    decays_simulated: int | None = entry("The decays that those triggers came from", default=None)
    positrons: int | None = entry("The rows in which a positron annihilated", default=None)


class Info(Result):
    """An entry that this kind of file lacks has no key, and is None as an attribute."""

    format: str = entry("The format's name")
    tables: dict[str, int] = entry("Each table's rows, by its name")
    columns: dict[str, list[Any]] | None = entry("Each table's columns, or the shape of an array's row", default=None)
    file_notes: list[str] | None = entry("What the reader noticed in the file", key="notes", default=None)
    # psloc's tables, and in part its models, detectors and phantoms.
    format_version: int | None = entry("The version of psloc's format", default=None)
    level: str | None = entry("What the rows are, such as deposits or events", default=None)
    detector: dict[str, Any] | None = entry("The detector, with the keys of its file", default=None)
    source: dict[str, Any] | None = entry("The point source or phantom", default=None)
    decay: str | None = entry("The simulation's decay mode", default=None)
    unmeasured: list[str] | None = entry("Columns that the original data lacked", default=None)
    history: list[dict[str, Any]] | None = entry("Each step's command, seed, settings and inputs", default=None)
    conditions: ConditionsInfo | None = entry("The conditions under which the events were taken", default=None)
    counts: DecayCounts | None = entry("The numbers of decays, triggers and positrons", default=None)
    imported: dict[str, Any] | None = entry("The rows that an import read and dropped", key="import", default=None)
    # Models.
    weights: int | None = entry("The number of the network's weights", default=None)
    program: str | None = entry("The version of psloc that trained it", default=None)
    kind: str | None = entry("The kind of model", default=None)
    cut: str | None = entry("The energy cut of its input", default=None)
    inputs: str | None = entry("What it sees of an event", default=None)
    seed: int | None = entry("The seed of its training", default=None)
    untimed: bool | None = entry("Whether it was trained on a file without the times that it reads", default=None)
    seen: dict[str, Any] | None = entry("The events of a file that it was trained on", default=None)
    times_from_hits: bool | None = entry("Whether its times count from an event's own hits", default=None)
    training: dict[str, Any] | None = entry("Its recipe, cost and loss curve", default=None)
    # Detectors.
    crystals: int | None = entry("The number of crystals", default=None)
    energy_fwhm: float | None = entry("The relative energy resolution at 511 keV, in the first array", default=None)
    intrinsic_bq: float | None = entry("The activity of the crystals' own ¹⁷⁶Lu", "Bq", default=None)
    # Volumes.
    shape: tuple[int, ...] | None = entry("The number of voxels along each axis", default=None)
    voxel_mm: list[float] | None = entry("A voxel's size along each", "mm", default=None)
    affine: list[list[float]] | None = entry("The matrix from a voxel's indices to its place", "mm", default=None)

    def _lines(self) -> Iterator[Line]:
        yield "format", self.format if self.format_version is None else f"{self.format}, version {self.format_version}"
        for name, columns in (self.columns or {}).items():
            yield name, f"{self.tables[name]:,} rows of {', '.join(map(str, columns))}"
        yield from ((key, str(self[key])) for key in _SHOWN_AS_THEY_ARE if self.get(key))
        if self.detector:
            detector = Detector.model_validate(self.detector)
            yield "detector", f"{detector.name} ({detector.in_words()})"
            if detector.arrays or detector.solids or self.crystals:
                yield from parts_in_words(detector)
        if self.intrinsic_bq:
            yield "own activity", f"{becquerels(self.intrinsic_bq)} of Lu176"
        if self.source and self.source["kind"] == "point":
            yield "source", "{} at ({:g}, {:g}, {:g}) mm".format(self.source["nuclide"], *self.source["position_mm"])
        elif self.source and self.source["kind"] == "intrinsic":
            yield "source", str(Intrinsic())
        elif self.source:
            yield "source", str(phantom := Phantom.model_validate(self.source))
            yield from regions_in_words("region", phantom.regions)
        yield from ((name.replace("_", " "), f"{count:,}") for name, count in (self.counts or {}).items())
        yield from self.conditions.lines() if self.conditions else ()
        yield from (("", note) for note in self.file_notes or ())
        if self.training:
            yield "", "trained on {examples:,} examples in {seconds:.0f} s".format(**self.training)
        for step in self.history or ():
            details = {"seed": step["seed"], **step["settings"], "from": " ".join(step["inputs"]) or None}
            stated = ", ".join(f"{key} {value}" for key, value in details.items() if value is not None)
            yield "history", f"{step['command']} {stated}"

    def table(self) -> TextRows:
        return [{"Entry": label, "Value": text} for label, text in self._lines() if label]

    def notes(self) -> list[str]:
        return [text for label, text in self._lines() if not label]

    def _text(self) -> str:
        (_, title), *lines = self._lines()
        return "\n".join([title, *(f"{label}: {text}" if label else text for label, text in lines)])

    def __repr__(self) -> str:
        return f"Info(format={self.format!r}, tables={reprlib.repr(self.tables)})"
