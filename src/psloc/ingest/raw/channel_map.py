"""Which digitiser channel reads which end of which crystal."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from psloc.core.description import Description
from psloc.core.errors import InputError
from psloc.core.options import channels_per_board
from psloc.data.arguments import checked
from psloc.data.output import PathLike, whole_file
from psloc.geometry.crystals import CrystalTable
from psloc.geometry.lattice import NO_CRYSTAL
from psloc.ingest.formats.text import NUMBER, Delimited
from psloc.ingest.tally import Tally
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike, load_detector

COLUMNS = ("board", "channel", "crystal", "end")
MAX_MAP_BYTES, MAX_BOARDS = 10_000_000, 1 << 16
# The highest board's number times the highest channel's, which is the size of the table that looks records up.
MAX_PLACES = 1 << 24
_ENDS: dict[str | float, str] = {0: "low", 1: "high", "": "cap", "only": "cap"}
_ENDS |= {sign + axis: end for sign, end in (("-", "low"), ("+", "high")) for axis in "xyz"}


class Channel(Description):
    """`low` and `high` are the − and + ends of a bar's measured axis, and `cap` is any crystal's only sensor.

    The trigger and an unused channel have no crystal.
    """

    board: int
    channel: int
    crystal: int | None = None
    end: Literal["low", "high", "cap", "trigger", "unused"]

    @property
    def is_bar_end(self) -> bool:
        return self.end in ("low", "high")


def template_columns(detector: Detector) -> dict[str, np.ndarray]:
    """The bars' ends in the order of their crystals, then the crystals with one sensor, then the trigger."""
    geometry, has_film = detector.geometry, bool(detector.film_half_mm)
    bars, others = (np.flatnonzero(geometry.exists & (geometry.sensors == count)) for count in (2, 1))
    crystal = np.concatenate([bars.repeat(2), others, np.full(int(has_film), NO_CRYSTAL)])
    end = np.array(["low", "high"] * len(bars) + ["cap"] * len(others) + ["trigger"] * has_film)
    board, channel = np.divmod(np.arange(len(end)), channels_per_board(len(end)))
    return {"board": board, "channel": channel, "crystal": crystal, "end": end}


def _cells(columns: Mapping[str, np.ndarray]) -> dict[str, list[Any]]:
    cells = {name: values.tolist() for name, values in columns.items()}
    return cells | {"crystal": [None if number == NO_CRYSTAL else number for number in cells["crystal"]]}


def template(detector: Detector) -> list[Channel]:
    rows = zip(*_cells(template_columns(detector)).values(), strict=True)
    return [Channel(**dict(zip(COLUMNS, row, strict=True))) for row in rows]


def map_text(columns: Mapping[str, np.ndarray]) -> str:
    """CSV."""
    texts = [["" if cell is None else str(cell) for cell in cells] for cells in _cells(columns).values()]
    return "".join(",".join(row) + "\n" for row in (columns, *zip(*texts, strict=True)))


@checked
def channel_map(output: PathLike | None = None, *, detector: DetectorLike = "kapae", force: bool = False) -> str:
    """The CSV of a detector's default channel map, to edit to your cabling. It is also written to `output`."""
    text = map_text(template_columns(load_detector(detector)))
    if output is not None:
        with whole_file(output, force) as partial:
            partial.write_text(text, encoding="utf-8")
    return text


def _channel(cells: dict[str, str], where: str) -> Channel:
    plain = {name: text.lower().replace("−", "-") for name, text in cells.items()}
    row = {name: float(text.replace(",", ".")) if NUMBER.fullmatch(text) else text for name, text in plain.items()}
    crystal, end = row["crystal"], row["end"]
    if special := {"trigger", "unused"} & {crystal, end}:
        return Channel.parse(row | {"crystal": None, "end": special.pop()}, where)
    return Channel.parse(row | {"end": _ENDS.get(end, end)}, where)


def read_map(path: PathLike | None, detector: Detector) -> list[Channel]:
    """The user's map, checked against the detector, or with None the template."""
    if path is None:
        return template(detector)
    table = Delimited.find(Path(path))
    if Path(path).stat().st_size > MAX_MAP_BYTES:
        raise InputError(f"{path} is over {MAX_MAP_BYTES:,} bytes, so it is not a channel map")
    table.columns = [name.lower() for name in table.columns]
    if missing := [name for name in COLUMNS if name not in table.columns]:
        raise InputError(f"{path} lacks the column {missing[0]}: a channel map has {', '.join(COLUMNS)}")
    rows = [row for batch in table.cells(COLUMNS, Tally()) for row in batch.to_pylist()]
    channels = [_channel(row, f"{path}, the row {', '.join(row.values())}") for row in rows]
    check_map(channels, detector, str(path))
    return channels


def _check_sensor(one: Channel, geometry: CrystalTable, where: str) -> None:
    if one.end in ("trigger", "unused"):
        if one.crystal is not None:
            raise InputError(f"{where} has the end {one.end}, and so can't have a crystal")
    elif one.crystal is None or not geometry.has(one.crystal):
        raise InputError(f"{where} names crystal {one.crystal}, which the detector does not have")
    elif geometry.one_sensor[one.crystal] == one.is_bar_end:
        right = "read by one sensor, so its end is cap" if one.is_bar_end else "a bar, so its end is low or high"
        raise InputError(f"{where}: crystal {one.crystal} is {right}")


def check_map(channels: Sequence[Channel], detector: Detector, name: str) -> None:
    geometry, places, sensors = detector.geometry, set(), set()
    for one in channels:
        where, sensor = f"{name}: board {one.board}, channel {one.channel}", (one.crystal, one.end)
        if not (0 <= one.board < MAX_BOARDS and 0 <= one.channel < MAX_PLACES):
            raise InputError(f"{where} is out of range")
        if (one.board, one.channel) in places:
            raise InputError(f"{where} is listed twice")
        if sensor in sensors and one.end != "unused":
            what = "the trigger" if one.crystal is None else f"crystal {one.crystal}, {one.end}"
            raise InputError(f"{where} is a second channel for {what}")
        _check_sensor(one, geometry, where)
        places.add((one.board, one.channel))
        sensors.add(sensor)
    if not places:
        raise InputError(f"{name} has no channels")
    if math.prod(max(numbers) + 1 for numbers in zip(*places, strict=True)) > MAX_PLACES:
        raise InputError(f"{name}: the highest board times the highest channel is over {MAX_PLACES:,}")
    if ((None, "trigger") in sensors) != bool(detector.film_half_mm):
        raise InputError(f"{name} must have a row whose end is trigger if, and only if, the detector has a film")
