"""An export is read back as the table that it was."""

import pyarrow as pa
import pytest

import psloc
from psloc.data.dataset import Parts
from psloc.ingest.export import readers


@pytest.mark.parametrize("ending", ["csv", "root"])
@pytest.mark.parametrize("columns", [["event"], ["energy_kev", "trigger_kev"]])
def test_some_columns_are_read_without_the_others(tmp_path, monkeypatch, ending, columns):
    monkeypatch.setattr(readers, "_BLOCK_BYTES", 1000)
    deposits = psloc.simulate("Na22", 300, seed=1)
    exported = readers.as_exported(psloc.export(deposits, tmp_path / f"deposits.{ending}"), is_described=False)
    assert pa.Table.from_batches(Parts(exported).chunks(columns)).equals(deposits.select(columns))
