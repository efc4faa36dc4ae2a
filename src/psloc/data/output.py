"""Outputs that appear whole or not at all, and replace nothing unless forced."""

import itertools
import os
import secrets
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from psloc.core.errors import OutputError
from psloc.data.ownership import require_replaceable
from psloc.data.provenance import Provenance
from psloc.data.runs import Census

PathLike = str | os.PathLike[str]
Chunks = Generator[pa.RecordBatch, None, None]
# Gives the metadata that only the end of a stream can tell.
LateMetadata = Callable[[], dict[str, str]]


def check_output(output: PathLike | None, force: bool, inputs: Any = ()) -> None:
    """Fail now, and not after the work, if `output` can't be written, or is among the `inputs`."""
    if output is not None:
        check_files([Path(output)], force, inputs)


def check_files(together: Sequence[Path], force: bool, inputs: Any = ()) -> None:
    """The same for files that are written together, of which the last has psloc's mark."""
    require_replaceable(together, force, inputs)
    folder = real_path(together[-1]).parent if together[-1].is_symlink() else together[-1].parent
    if not folder.is_dir():
        raise OutputError(f"the folder {folder} does not exist")
    if not os.access(folder, os.W_OK):
        raise OutputError(f"the folder {folder} is not writable")


def real_path(output: PathLike) -> Path:
    """A symbolic link is written through, and stays."""
    return Path(os.path.realpath(output))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's failure to write `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"could not write {path}: {os.strerror(error.errno) if error.errno else error}") from None


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Yield a hidden neighbour to write, which takes the name `output` only if the block finishes.

    It asks nothing, so by itself it is only for the files that psloc keeps in a folder of its own.
    """
    path = real_path(output)
    partial = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with writing(output):
            yield partial
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def whole_files(together: Sequence[Path], force: bool) -> Iterator[list[Path]]:
    """`replacing` for files that may be replaced. They get their names in order, once all are written."""
    require_replaceable(together, force)
    with ExitStack() as stack:
        yield [stack.enter_context(replacing(path)) for path in reversed(together)][::-1]
        require_replaceable(together, force)


@contextmanager
def whole_file(output: PathLike, force: bool) -> Iterator[Path]:
    check_output(output, force)
    with whole_files([Path(output)], force) as (partial,):
        yield partial


def write_files(files: dict[Path, bytes], force: bool, report: dict[Path, bytes] | None = None) -> None:
    """Write all of `files`, and of a `report` on them, aside, and only then give them their names."""
    with ExitStack() as stack:
        for group in filter(None, (files, report)):
            for path, partial in zip(group, stack.enter_context(whole_files(list(group), force)), strict=True):
                with writing(path):
                    partial.parent.mkdir(parents=True, exist_ok=True)
                    partial.write_bytes(group[path])


def write_table(
    chunks: Chunks, provenance: Provenance, path: Path | None, late_metadata: LateMetadata = dict
) -> pa.Table | None:
    """Stream at least one chunk into a Parquet file or, with no `path`, into a table. It also counts new runs."""
    census = Census(provenance.runs, provenance.detector) if provenance.has_hits else None

    def counted(chunk: pa.RecordBatch) -> pa.RecordBatch:
        if census:
            census.add(chunk)
        return chunk.replace_schema_metadata()

    def metadata() -> dict[str, str]:
        whole = provenance.under(runs=census.counted()) if census else provenance
        return whole.metadata() | late_metadata()

    with closing(chunks):
        first = counted(next(chunks))
        every = itertools.chain([first], map(counted, chunks))
        if path is None:
            return pa.Table.from_batches(every).replace_schema_metadata(metadata())
        # Dictionaries, compression and other statistics would each cost more than simulating, for little gain.
        plain = {"use_dictionary": False, "write_statistics": ["event"], "compression": "none"}
        # With no stored Arrow schema, readers take the metadata that is added at the end.
        with pq.ParquetWriter(path, first.schema, store_schema=False, write_page_checksum=True, **plain) as writer:
            for chunk in every:
                writer.write_batch(chunk)
            writer.add_key_value_metadata(metadata())
    return None


def deliver(
    chunks: Chunks, provenance: Provenance, output: PathLike | None, force: bool, late_metadata: LateMetadata = dict
) -> pa.Table | Path:
    """`write_table`, which returns the path of the whole file or, with no `output`, the table."""
    if output is None:
        return write_table(chunks, provenance, None, late_metadata)
    with closing(chunks), whole_file(output, force) as partial:
        write_table(chunks, provenance, partial, late_metadata)
    return Path(output)


def check_report(output: PathLike | None, force: bool, inputs: Any = (), also: Sequence[str] = ()) -> None:
    """Fail now if a report can't go to `output`, an .html file, or a folder that may `also` get other files."""
    if output is None:
        return
    path = Path(output)
    if path.is_dir():
        check_files([path / name for name in (*also, "results.json", "report.html")], force, inputs)
    elif path.exists() and path.suffix.lower() != ".html":
        raise OutputError(f"{path} is a file: name a folder for the report, or an .html file")
    else:
        check_output(path, force, inputs)
