"""NumPy's .npy and .npz files, streamed along their first axis. Nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from psloc.core.errors import InputError, PslocError
from psloc.data.dataset import first_bytes
from psloc.ingest.formats.base import Block, Opened, Sheet, as_blocks
from psloc.ingest.tally import Tally

# An array in Fortran order has to be read whole.
MAX_FORTRAN_BYTES = 1 << 30
BLOCK_ROWS = 1 << 12
RECORD_BLOCK_BYTES = 1 << 24
# zipfile gives a RuntimeError for a password, and for a method or version that it does not know.
_DAMAGE = (ValueError, OSError, EOFError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


@contextmanager
def _member(path: Path, name: str | None) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
    """An .npy file, or the one of this `name` in an archive, at its data. With its shape, Fortran order and type."""
    try:
        with ExitStack() as stack:
            if name is None:
                file: IO[bytes] = stack.enter_context(path.open("rb"))
            else:
                file = stack.enter_context(stack.enter_context(zipfile.ZipFile(path)).open(name))
            header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            yield file, *header(file)
    except PslocError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is a truncated or damaged NumPy file ({str(error)[:150]})") from None


def _records(path: Path, name: str | None, kind: np.dtype, rows: int) -> Sheet:
    """An array with named fields, as GATE 9 writes."""

    def column(values: np.ndarray) -> pa.Array:
        if values.dtype.kind not in "iufb":
            return pa.array(values.astype(str).tolist(), pa.string())
        flat = pa.array(values.astype(values.dtype.newbyteorder("=")).ravel())
        return pa.FixedSizeListArray.from_arrays(flat, math.prod(values.shape[1:])) if values.ndim > 1 else flat

    def batches(columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        step = max(RECORD_BLOCK_BYTES // kind.itemsize, 1)
        with _member(path, name) as (file, *_):
            for start in range(0, rows, step):
                count = min(step, rows - start)
                values = np.frombuffer(file.read(count * kind.itemsize), kind, count)
                yield pa.record_batch({field: column(values[field]) for field in columns if field in fields})

    fields = list(kind.names or ())
    if kind.hasobject or not kind.itemsize:
        raise InputError(f"{path} holds {kind}, not numbers")
    return Sheet(fields, lambda columns, _: as_blocks(batches(columns), columns, str(path)), lambda: rows)


def _array(path: Path, name: str | None) -> Sheet:
    with _member(path, name) as (_, shape, is_fortran, kind):
        rows, inner = (*shape, 1)[0], shape[1:]
    if kind.names:
        return _records(path, name, kind, math.prod(shape))

    def blocks(_: Sequence[str], __: Tally) -> Iterator[Block]:
        size = kind.itemsize * math.prod(inner)
        if kind.kind not in "iuf":
            raise InputError(f"{path} holds {kind}, not numbers")
        if is_fortran and rows * size > MAX_FORTRAN_BYTES:
            raise InputError(f"{path} is in Fortran order and over 1 GB: save np.ascontiguousarray of it")
        step = max(rows, 1) if is_fortran else BLOCK_ROWS
        with _member(path, name) as (file, *_rest):
            for start in range(0, rows, step):
                count = min(step, rows - start)
                flat = np.frombuffer(file.read(count * size), kind)
                values = flat.reshape((count, *inner), order="F" if is_fortran else "C")
                yield from ({"values": values[first : first + BLOCK_ROWS]} for first in range(0, count, BLOCK_ROWS))

    return Sheet(["values"], blocks, lambda: rows, shape=inner)


def _opened(path: Path, label: str, sheets: dict[str, Sheet]) -> Opened:
    has_records = any(list(sheet.columns) != ["values"] for sheet in sheets.values())
    is_table = has_records and not any(len(sheet.shape) > 1 for sheet in sheets.values())
    return Opened(path, label, "hits" if is_table else "images", sheets)


def open_arrays(path: Path) -> Opened:
    if first_bytes(path, 2) != b"PK":
        with _member(path, None) as (file, shape, _, kind):
            extra = 0 if kind.hasobject else path.stat().st_size - file.tell() - math.prod(shape) * kind.itemsize
        opened = _opened(path, "NumPy array", {path.stem: _array(path, None)})
        if extra > 0:
            opened.notes = [f"{path} was not closed, or was added to: {extra:,} bytes beyond its array are not read."]
        return opened
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
    except _DAMAGE:
        raise InputError(f"{path} is a truncated or damaged NumPy archive") from None
    if not names:
        raise InputError(f"{path} is an archive with no NumPy arrays: if it is a spreadsheet, save it as CSV")
    return _opened(path, "NumPy archive", {name.removesuffix(".npy"): _array(path, name) for name in names})
