from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from psloc.events import Hits, numbers, with_columns

DATA = Path(__file__).parent / "data"
SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference files are not here")


def one_chunk(table):
    return table.combine_chunks().to_batches()[0]


def hits_of(table):
    return Hits.of(one_chunk(table))


def column(table, name):
    return numbers(table[name])


def with_hits(table, **changes):
    """The table with some of its hits' columns replaced, as a user might do."""
    hits = hits_of(table)
    changed = hits._replace(**{name: values.astype(getattr(hits, name).dtype) for name, values in changes.items()})
    return pa.table(with_columns(one_chunk(table), changed.columns())).replace_schema_metadata(table.schema.metadata)


def assert_mean(values, expected, errors=4):
    values = np.asarray(values, float)
    assert abs(values.mean() - expected) <= errors * values.std() / np.sqrt(len(values))


def assert_same_hits(first, second, z_mm=1e-3):
    ours, theirs = hits_of(first), hits_of(second)
    a, b = (np.lexsort((hits.crystal, hits.row)) for hits in (ours, theirs))
    np.testing.assert_array_equal(ours.offsets, theirs.offsets)
    np.testing.assert_array_equal(ours.crystal[a], theirs.crystal[b])
    np.testing.assert_allclose(ours.energy_kev[a], theirs.energy_kev[b], rtol=1e-4)
    np.testing.assert_allclose(ours.z_mm[a], theirs.z_mm[b], atol=z_mm)
