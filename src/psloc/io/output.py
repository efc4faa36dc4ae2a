"""Outputs that appear whole or not at all, and replace nothing unless forced."""

import itertools
import os
import secrets
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from psloc.errors import OutputError
from psloc.io.provenance import Provenance

PathLike = str | os.PathLike[str]
Chunks = Generator[pa.RecordBatch, None, None]


def check_output(output: PathLike | None, force: bool) -> None:
    """Fail now, and not after the work, if `output` can't be written."""
    if output is None:
        return
    path = Path(output)
    if path.exists() and not path.is_file():
        raise OutputError(f"{path} is a folder or a device: name a file")
    if path.exists() and not force:
        raise OutputError(f"{path} exists: choose another name, or replace it with --force")
    if not path.parent.is_dir():
        raise OutputError(f"the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise OutputError(f"the folder {path.parent} is not writable")


@contextmanager
def whole_file(output: PathLike, force: bool) -> Iterator[Path]:
    """Yield a hidden neighbour to write, which takes the name `output` only if the block finishes."""
    check_output(output, force)
    path = Path(output)
    partial = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        check_output(path, force)
        partial.replace(path)
    except OSError as error:
        raise OutputError(f"could not write {path}: {os.strerror(error.errno) if error.errno else error}") from None
    finally:
        partial.unlink(missing_ok=True)


def write_text(output: PathLike, text: str, force: bool) -> None:
    with whole_file(output, force) as partial:
        partial.write_text(text, encoding="utf-8")


def deliver(chunks: Chunks, provenance: Provenance, output: PathLike | None, force: bool) -> pa.Table | Path:
    """Stream at least one chunk into a Parquet file and return its path or, with no `output`, into a table."""
    with closing(chunks):
        first = next(chunks)
        schema = provenance.stamp(first.schema)
        if output is None:
            return pa.Table.from_batches([first, *chunks], schema)
        # Dictionaries, statistics and compression would each cost more than simulating, and gain little on floats.
        plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
        with whole_file(output, force) as partial, pq.ParquetWriter(partial, schema, **plain) as writer:
            for chunk in itertools.chain([first], chunks):
                writer.write_batch(chunk)
    return Path(output)
