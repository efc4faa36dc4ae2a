"""Files that a release wrote open, whole, in every later one."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import DATA, column

import psloc
from psloc.data.dataset import Dataset

FIRST = DATA / "format-1"


@pytest.mark.parametrize(
    ("name", "level", "source"),
    [("events", "events", "F18"), ("positions", "positions", "F18"), ("phantom", "events", "F18 in the phantom mouse")],
)
def test_a_table_of_format_1_opens_whole(name, level, source):
    data = Dataset(FIRST / f"{name}.parquet", level)
    assert data.read().equals(pq.read_table(FIRST / f"{name}.parquet"))
    assert (str(data.provenance.source), data.provenance.history[0].seed) == (source, 1)


def test_a_model_of_format_1_answers_as_it_did():
    now = psloc.locate(FIRST / "events.parquet", method=FIRST / "posterior.safetensors")
    then = pq.read_table(FIRST / "positions.parquet")
    # It still knows which events it was trained on. Machines differ in their precision.
    assert now["in_training"].equals(then["in_training"])
    for name in ("x_mm", "y_mm", "sigma_x_mm"):
        np.testing.assert_allclose(column(now, name), column(then, name), atol=0.15)
