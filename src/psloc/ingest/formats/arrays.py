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

from psloc.core.errors import InputError
from psloc.data.dataset import first_bytes
from psloc.ingest.formats.base import Block, Opened, Sheet, as_blocks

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
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if name is not None:
                file = stack.enter_context(stack.enter_context(zipfile.ZipFile(file)).open(name))
            header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            yield file, *header(file)
    except _DAMAGE as error:
        raise InputError(f"{path} is a truncated or damaged NumPy file ({str(error)[:150]})") from None


def _column(values: np.ndarray) -> pa.Array:
    if values.dtype.kind not in "iufb":
        return pa.array(values.astype(str).tolist(), pa.string())
    flat = pa.array(values.astype(values.dtype.newbyteorder("=")).ravel())
    return pa.FixedSizeListArray.from_arrays(flat, math.prod(values.shape[1:])) if values.ndim > 1 else flat


def _sheet(path: Path, name: str | None) -> Sheet:
    """An array with named fields, as GATE 9 writes, is a table. Any other has the one column `values`."""
    with _member(path, name) as (_, shape, is_fortran, kind):
        rows, inner = (math.prod(shape), ()) if kind.names else ((*shape, 1)[0], shape[1:])
    fields, size = list(kind.names or ()), math.prod(inner)

    def slabs(file: IO[bytes], step: int) -> Iterator[np.ndarray]:
        for start in range(0, rows, step):
            count = min(step, rows - start)
            flat = np.frombuffer(file.read(count * size * kind.itemsize), kind, count * size)
            yield flat.reshape((count, *inner), order="F" if is_fortran else "C")

    def batches(columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with _member(path, name) as (file, *_):
            for slab in slabs(file, max(RECORD_BLOCK_BYTES // kind.itemsize, 1)):
                yield pa.record_batch({field: _column(slab[field]) for field in columns if field in fields})

    def values(*_: object) -> Iterator[Block]:
        if kind.kind not in "iuf":
            raise InputError(f"{path} holds {kind}, not numbers")
        if is_fortran and rows * size * kind.itemsize > MAX_FORTRAN_BYTES:
            raise InputError(f"{path} is in Fortran order and over 1 GB: save np.ascontiguousarray of it")
        with _member(path, name) as (file, *_header):
            for slab in slabs(file, max(rows, 1) if is_fortran else BLOCK_ROWS):
                yield from ({"values": slab[first : first + BLOCK_ROWS]} for first in range(0, len(slab), BLOCK_ROWS))

    if not fields:
        return Sheet(["values"], values, lambda: rows, shape=inner)
    if kind.hasobject or not kind.itemsize:
        raise InputError(f"{path} holds {kind}, not numbers")
    return Sheet(fields, lambda columns, _: as_blocks(batches(columns), columns, str(path)), lambda: rows)


def _opened(path: Path, label: str, sheets: dict[str, Sheet], notes: Sequence[str] = ()) -> Opened:
    has_records = any(sheet.columns != ["values"] for sheet in sheets.values())
    is_table = has_records and not any(len(sheet.shape) > 1 for sheet in sheets.values())
    return Opened(path, label, "hits" if is_table else "images", sheets, notes=notes)


def open_arrays(path: Path) -> Opened:
    if first_bytes(path, 2) != b"PK":
        with _member(path, None) as (file, shape, _, kind):
            extra = 0 if kind.hasobject else path.stat().st_size - file.tell() - math.prod(shape) * kind.itemsize
        note = f"{path} was not closed, or was added to: {extra:,} bytes beyond its array are not read."
        return _opened(path, "NumPy array", {path.stem: _sheet(path, None)}, [note] if extra > 0 else [])
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
    except _DAMAGE:
        raise InputError(f"{path} is a truncated or damaged NumPy archive") from None
    if not names:
        raise InputError(f"{path} is an archive with no NumPy arrays: if it is a spreadsheet, save it as CSV")
    return _opened(path, "NumPy archive", {name.removesuffix(".npy"): _sheet(path, name) for name in names})
