"""What may be replaced or removed: never an input, and never a file that psloc did not write.

A file that psloc wrote is known by a mark in its content. Formats with no room for one, such as a raw run or a report's
table of numbers, are written together with a marked file, which vouches for them by their checksums.
"""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from psloc.core.columns import TRUTH
from psloc.core.errors import OutputError
from psloc.core.options import channels_per_board
from psloc.setup.source import Phantom

# How much of a file's start and end is searched for a mark.
_SEARCHED_BYTES = 1 << 16
# For each format, how it begins and psloc's mark in it.
_MARKS = (
    (rb'.{5}\0\0\0\{"', rb'"psloc":'),  # safetensors
    (rb"root\0", rb"\x0aTObjString\x05psloc"),
    (rb"<!doctype html>", rb"<footer>Made by psloc"),
    (rb"\x89PNG|%PDF|<\?xml", rb"Made by psloc"),
    (rb"\x5c\x01\0\0.{144}psloc, ", b""),  # NIfTI, in the header's description
    (rb"\x08", rb"\n\x05psloc"),  # ONNX, as a key of its metadata
    (rb'\{\s*"psloc":', b""),
)
_VOUCHER = "Written by psloc with the files of CRC-32 "
_CHANNEL_ROW = re.compile(rb"(\d{1,9}),(\d{1,9}),(\d{0,9}),(low|high|cap|trigger)")
_LARGEST_MAP_BYTES = 1 << 26
# An empty file or a few words, under a name that psloc's outputs have, only reserve that name. Scripts make them.
_PLACEHOLDER = re.compile(rb"[A-Za-z .!\0-]{0,100}\s*")
_OUTPUT_NAMES = re.compile(
    r"[^.]*|.*\.(parquet|safetensors|onnx|csv|root|bin|nii|nii\.gz|html|png|pdf|svg|psloc\.json)"
)
# A rehearsed run of psloc 0.1.0: where a record has its time, and the columns that its map adds.
_OLD_HEADER, _OLD_RECORD = b"\xe1\xca", np.dtype([("place", "V4"), ("time_ps", "<i8"), ("rest", "V6")])
_OLD_MAP = b"board,channel,crystal,end,true_gain,true_z_length_mm"
# Times coincide within a slot of 16 ns. A run fits its truth with this many more coincidences than twice the random.
_SLOT_PS, _DELAY_SLOTS, _LEAST_COINCIDENT = 16_000, 1000, 10


def _is_our_table(path: Path) -> bool:
    """The truth of a run that psloc 0.1.0 rehearsed has no mark, and is known by its name, its seed and its columns."""
    try:
        stored = pq.read_metadata(path)
        keys, columns = set(stored.metadata or ()), [name for name in stored.schema.names if name not in TRUTH]
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        return False
    is_old_truth = keys == {b"ARROW:schema", b"seed"} and columns == ["event", "time_ps"]
    return any(key.startswith(b"psloc") for key in keys) or (is_old_truth and path.name.endswith(".truth.parquet"))


def _is_unedited_channel_map(text: bytes) -> bool:
    """As psloc writes it: boards filled channel by channel, with the bars' ends, the caps and the trigger in order."""
    header, *lines = text.splitlines()
    if header != b"board,channel,crystal,end" or not all(rows := [_CHANNEL_ROW.fullmatch(line) for line in lines]):
        return False
    cells = [row.groups() for row in rows if row]
    sensors = [(end == b"trigger", end == b"cap", int(crystal or 0), end == b"high") for *_, crystal, end in cells]
    places = [(int(board), int(channel)) for board, channel, *_ in cells]
    per_board = channels_per_board(len(cells))
    return sensors == sorted(sensors) and places == [divmod(index, per_board) for index in range(len(cells))]


def _ends_of(path: Path) -> tuple[bytes, bytes]:
    """A file's start, unpacked if it is gzip, and its end."""
    with path.open("rb") as file:
        start = file.read(_SEARCHED_BYTES)
        file.seek(max(path.stat().st_size - _SEARCHED_BYTES, len(start)))
        end = file.read()
    if start.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            return zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(start, _SEARCHED_BYTES) or start, b""
    return start, end


def is_ours(path: Path) -> bool:
    """Whether a file has psloc's mark, or holds nothing."""
    if not path.is_file():
        return False
    start, end = _ends_of(path)
    if not start or (_PLACEHOLDER.fullmatch(start) and _OUTPUT_NAMES.fullmatch(path.name.lower())):
        return True
    if start.startswith(b"PAR1"):
        return _is_our_table(path)
    if start.startswith(b"board,") and path.stat().st_size < _LARGEST_MAP_BYTES:
        return _is_unedited_channel_map(path.read_bytes())
    return any(re.match(begins, start, re.DOTALL) and re.search(mark, start + end) for begins, mark in _MARKS)


def checksum(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return f"{zlib.crc32(content):08x}"
    total = 0
    with content.open("rb") as file:
        while block := file.read(1 << 22):
            total = zlib.crc32(block, total)
    return f"{total:08x}"


def voucher_for(companions: Iterable[Path | bytes]) -> str:
    """The text by which a marked file vouches for those that are written with it."""
    return f"{_VOUCHER}{' '.join(map(checksum, companions))}."


def _is_of_old_rehearsal(companion: Path, truth: Path) -> bool:
    """Whether it is an unedited channel map, or a run whose first records coincide with the decays in `truth`."""
    start, _ = _ends_of(companion)
    if start.startswith(_OLD_MAP):
        return _is_unedited_channel_map(re.sub(rb"(?m)(,[^,\n]*){2}$", b"", companion.read_bytes()))
    if start.startswith(_OLD_HEADER) and truth.name.endswith(".truth.parquet"):
        records = np.frombuffer(start, _OLD_RECORD, (len(start) - 2) // _OLD_RECORD.itemsize, offset=2)
        with suppress(pa.ArrowException, OSError, KeyError), pq.ParquetFile(truth) as file:
            slots, decays = records["time_ps"] // _SLOT_PS, file.read_row_group(0)["time_ps"].to_numpy() // _SLOT_PS
            prompt, delayed = (np.isin(slots, decays + delay).sum() for delay in (0, _DELAY_SLOTS))
            return bool(prompt >= 2 * delayed + _LEAST_COINCIDENT)
    return False


def _vouches(marked: Path, companion: Path) -> bool:
    """psloc 0.1.0 listed no checksums. Its reports and images vouch by name, and a run's truth by content.

    A placeholder vouches only for other placeholders.
    """
    if not is_ours(marked):
        return False
    ends = b"".join(_ends_of(marked))
    if listed := re.search(_VOUCHER.encode() + rb"([0-9a-f ]*)\.", ends):
        return checksum(companion).encode() in listed[1].split()
    if _PLACEHOLDER.fullmatch(ends):
        return bool(_PLACEHOLDER.fullmatch(_ends_of(companion)[0]))
    return _is_of_old_rehearsal(companion, marked) if ends.startswith(b"PAR1") else True


def _files_among(inputs: Any) -> Iterator[Path]:
    """A command's inputs may be paths, phantoms with voxel maps, lists of those, or things in memory."""
    if isinstance(inputs, list | tuple):
        for one in inputs:
            yield from _files_among(one)
    elif isinstance(inputs, Phantom):
        yield from _files_among([[region.file, region.attenuation_file] for region in inputs.regions])
    elif isinstance(inputs, str | os.PathLike) and os.path.exists(inputs):  # noqa: PTH110 (a name may be no valid path)
        yield from Path(inputs).iterdir() if Path(inputs).is_dir() else [Path(inputs)]


def identity(path: Path) -> tuple[int, int]:
    """The same by any path or link."""
    status = path.stat()
    return status.st_dev, status.st_ino


def spare_inputs(outputs: Iterable[Path], inputs: Any) -> None:
    if existing := {identity(path): path for path in outputs if path.exists()}:
        for one in _files_among(inputs):
            if one.exists() and identity(one) in existing:
                raise OutputError(
                    f"{existing[identity(one)]} is the input {one}, which is never replaced: choose another output"
                )


def require_replaceable(together: Sequence[Path], force: bool, inputs: Any = ()) -> None:
    """Refuse unless each of these files is new or may be replaced. The mark of the last vouches for the others."""
    existing = [path for path in reversed(together) if path.exists()]
    spare_inputs(existing, inputs)
    for path in existing:
        if not path.is_file():
            raise OutputError(f"{path} is a folder or a device: name a file")
        if not (is_ours(path) or _vouches(together[-1], path)):
            raise OutputError(
                f"{path} exists, and is damaged, has been edited or was not written by psloc, so even --force does not "
                "replace it: choose another name, or remove it yourself"
            )
    if existing and not force:
        raise OutputError(f"{existing[0]} exists: choose another name, or replace it with --force")


def remove_ours(folder: Path, names: re.Pattern[str]) -> None:
    """Remove the files that psloc gives such `names` in a folder of its own, and the folder if that empties it."""
    if folder.is_dir():
        for path in folder.iterdir():
            if names.fullmatch(path.name) and not path.is_dir():
                path.unlink(missing_ok=True)
        if not any(folder.iterdir()) and not folder.is_symlink():
            folder.rmdir()
