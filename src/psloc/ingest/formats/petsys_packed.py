"""PETsys's binary .ldat files, which do not say how they are laid out, and the .lidx index of a scan's steps."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats import petsys
from psloc.ingest.formats.base import Opened
from psloc.ingest.formats.petsys import COINCIDENCES, GROUPS, LAYOUTS, RECORD, SINGLES, PetsysLayout
from psloc.ingest.formats.records import at_bytes, head_of, is_energy, settled, unpacked

_MEMBER = np.dtype([("mh_n", "u1"), ("mh_j", "u1"), *RECORD.descr])
_PAIR = np.dtype([(name + side, _MEMBER[name]) for side in "12" for name in _MEMBER.names or ()])
_ROWS = {SINGLES: RECORD, GROUPS: _MEMBER, COINCIDENCES: _PAIR}
_SIZE_BYTES = {petsys.COMPACT_GROUPS: 1, petsys.COMPACT_COINCIDENCES: 2}
# The start of a file from which its layout is told: 3,600 coincidences.
_HEAD_BYTES = 1 << 17
# Of its records, this share must make sense. In a wrong layout, only those that happen to be aligned do.
_SANE_SHARE = 0.9
# In groups, this share of the hits must follow on from the one before, which leaves room for damage.
_IN_ORDER_SHARE = 0.99
# No coincidence window is longer.
_WINDOW_PS = 2 * 10**6
# So many groups of one hit do not fall into pairs by chance.
_LEAST_PAIRS = 8
# A compact coincidence of two full groups.
_LONGEST_BYTES = 2 + 2 * 255 * RECORD.itemsize
_MAX_INDEX_BYTES = 1 << 24


def _unpack(layout: PetsysLayout, data: bytes) -> tuple[np.ndarray, int]:
    """The whole rows at the start of `data`, and the bytes that they take."""
    if not layout.compact:
        rows = np.frombuffer(data, _ROWS[layout], len(data) // _ROWS[layout].itemsize)
        return rows, rows.nbytes
    header, size = _SIZE_BYTES[layout], RECORD.itemsize
    starts: list[int] = []
    end = 0
    while (first := end + header) <= len(data) and (after := first + size * sum(data[end:first])) <= len(data):
        if 0 in data[end:first]:
            break
        starts += range(first, after, size)
        end = after
    return at_bytes(data, RECORD, starts), end


def _makes_sense(layout: PetsysLayout, data: bytes) -> bool:
    """A row of coincidences is taken as two of groups here."""
    rows, used = _unpack(GROUPS if layout == COINCIDENCES else layout, data)
    if len(rows) < len(layout.sides):
        return False
    # No group is empty, and no more is left over than one that is cut off.
    if layout.compact and (0 in data[used : used + _SIZE_BYTES[layout]] or len(data) - used > used):
        return False
    with np.errstate(invalid="ignore"):
        sane = ~np.isfinite(rows["energy"]) | is_energy(rows["energy"])
    sane &= petsys.is_possible(rows["time"], rows["channelID"])
    if layout.in_groups:
        sane &= rows["mh_j"] < rows["mh_n"]
    return bool(sane.mean() >= _SANE_SHARE)


def _groups_or_coincidences(data: bytes) -> set[PetsysLayout]:
    """A group's hits count up from 0. A coincidence pairs each hit of one group with the first of the other."""
    members, pairs = _unpack(GROUPS, data)[0], _unpack(COINCIDENCES, data)[0]
    size, place = members["mh_n"], members["mh_j"]
    counts_up = ((place[1:] == 0) | ((place[1:] == place[:-1] + 1) & (size[1:] == size[:-1]))).mean() > _IN_ORDER_SHARE
    together = abs(pairs["time1"] - pairs["time2"]) < _WINDOW_PS
    if not counts_up:
        with_a_first = ((pairs["mh_j1"] == 0) | (pairs["mh_j2"] == 0)).all()
        return {COINCIDENCES if together.mean() >= _SANE_SHARE or with_a_first else GROUPS}
    # By default, PETsys writes only each group's first hit. Then only the times tell.
    if place.any() or not together.all():
        return {GROUPS}
    return {COINCIDENCES} if len(pairs) >= _LEAST_PAIRS else {GROUPS, COINCIDENCES}


def _fitting(path: Path) -> set[PetsysLayout]:
    data = head_of(path, _HEAD_BYTES)
    layouts = {layout for layout in LAYOUTS.values() if _makes_sense(layout, data)}
    if COINCIDENCES in layouts:
        layouts = layouts - {GROUPS, COINCIDENCES} | _groups_or_coincidences(data)
    if not layouts:
        raise InputError(f"{path} is damaged, or is not PETsys singles, groups or coincidences: no layout fits it")
    # In a short file, a layout that leaves bytes over has fitted by chance if another leaves none.
    whole = {layout for layout in layouts if _unpack(layout, data)[1] == path.stat().st_size}
    return whole or layouts


def _steps(path: Path) -> dict[str, list[tuple[int, int]]]:
    """Each step's spans of bytes. A line of the index has a span's start and end, and the two values of its step."""
    index, size = path.with_suffix(".lidx"), path.stat().st_size
    steps: dict[str, list[tuple[int, int]]] = {}
    end, text = 0, head_of(index, _MAX_INDEX_BYTES).decode("utf-8-sig", "replace") if index.is_file() else ""
    for line in filter(str.strip, text.splitlines()):
        try:
            start, stop, first, second = line.split()
            span, name = (int(start), int(stop)), petsys.step_name(float(first), float(second))
            if not end == span[0] <= span[1]:
                raise ValueError
        except ValueError:
            raise InputError(
                f"{index} is not an index of {path.name}: it has the line {line[:80]!r}. Move it away to read the "
                "file as one step"
            ) from None
        steps.setdefault(name, []).append((min(span[0], size), min(span[1], size)))
        petsys.check_steps(index, len(steps))
        end = span[1]
    # The index gets a step's line only when the step is over.
    if steps and end < size:
        steps["unfinished"] = [(end, size)]
    return steps or {"": [(0, size)]}


def _open(path: Path, layout: PetsysLayout) -> Opened:
    steps = {
        name: petsys.sheet_of(path, layout, partial(unpacked, path, spans, partial(_unpack, layout), _LONGEST_BYTES))
        for name, spans in _steps(path).items()
    }
    return Opened(path, layout.format(), "singles", petsys.by_step(layout.table, steps))


def open_packed(paths: Sequence[Path], stated: PetsysLayout | None) -> list[Opened]:
    if stated:
        if strangers := [path for path in paths if not _makes_sense(stated, head_of(path, _HEAD_BYTES))]:
            raise InputError(f"{strangers[0]} does not have the layout {stated}")
        return [_open(path, stated) for path in paths]
    return [_open(path, layout) for path, layout in settled({path: _fitting(path) for path in paths}).items()]
