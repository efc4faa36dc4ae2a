"""Outputs that appear whole or not at all, and replace nothing unless forced."""

import itertools
import os
import secrets
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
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
def writing(path: Path) -> Iterator[None]:
    """Turn the system's failure to write `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"could not write {path}: {os.strerror(error.errno) if error.errno else error}") from None


@contextmanager
def whole_file(output: PathLike, force: bool) -> Iterator[Path]:
    """Yield a hidden neighbour to write, which takes the name `output` only if the block finishes."""
    check_output(output, force)
    path = Path(output)
    partial = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with writing(path):
            yield partial
            check_output(path, force)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(output: PathLike, text: str, force: bool) -> None:
    with whole_file(output, force) as partial:
        partial.write_text(text, encoding="utf-8")


def deliver(
    chunks: Chunks,
    provenance: Provenance,
    output: PathLike | None,
    force: bool,
    late_metadata: Callable[[], dict[str, str]] = dict,
) -> pa.Table | Path:
    """Stream at least one chunk into a Parquet file and return its path or, with no `output`, into a table.

    `late_metadata` is what only the end of the stream can tell.
    """
    with closing(chunks):
        first = next(chunks)
        schema = provenance.stamp(first.schema)
        if output is None:
            table = pa.Table.from_batches([first, *chunks], schema)
            return table.replace_schema_metadata(schema.metadata | late_metadata())
        # Dictionaries, statistics and compression would each cost more than simulating, and gain little on floats.
        plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
        with whole_file(output, force) as partial, pq.ParquetWriter(partial, schema, **plain) as writer:
            for chunk in itertools.chain([first], chunks):
                writer.write_batch(chunk)
            writer.add_key_value_metadata(late_metadata())
    return Path(output)


def check_report(output: PathLike | None, force: bool) -> None:
    """Fail now if a report can't go to `output`, which is a folder or an .html file."""
    if output is None:
        return
    path = Path(output)
    if path.is_dir():
        for name in ("report.html", "results.json"):
            check_output(path / name, force)
    elif path.exists() and path.suffix.lower() != ".html":
        raise OutputError(f"{path} is a file: name a folder for the report, or an .html file")
    else:
        check_output(path, force)


def write_files(files: dict[Path, bytes], force: bool) -> None:
    """Write all of `files` aside, and only then give them their names, in order."""
    with ExitStack() as stack:
        for path, content in reversed(files.items()):
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(whole_file(path, force)).write_bytes(content)
