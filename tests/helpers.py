from pathlib import Path

import awkward
import numpy as np
import pyarrow as pa
import pytest
import uproot

import psloc
from psloc.core.columns import Hits, numbers, with_columns

DATA = Path(__file__).parent / "fixtures"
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


def sums(table):
    hits = hits_of(table)
    return hits.sum(hits.energy_kev).round().tolist()


def dropped(table):
    return psloc.info(table)["import"]["dropped"]


def write_root(path, **trees):
    with uproot.recreate(path) as file:
        for name, branches in trees.items():
            file.mktree(name, {key: awkward.type(values).content for key, values in branches.items()})
            if len(next(iter(branches.values()))):
                file[name].extend(branches)
    return path
