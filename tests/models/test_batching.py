"""An event's answer is the same, to the last bit, whichever events it is analysed with."""

import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from helpers import one_chunk

from psloc.core.columns import Hits, measured_columns
from psloc.models.card import Model
from psloc.models.matching import SHIPPED
from psloc.models.network import network_of, torch_threads


@pytest.fixture(scope="module")
def crowded(aerogel_events):
    """Simulated events, and then ones of ever more hits, with equal energies among them, which widen their block."""
    random, counts = np.random.default_rng(0), np.arange(300) // 5
    energy, z, time = random.uniform((20, -50, 0), (200, 50, 30), (counts.sum(), 3)).T.astype(np.float32)
    crystal = np.concatenate([random.choice(70, count, replace=False) for count in counts]).astype(np.int32)
    hits = Hits(np.append(0, counts.cumsum()).astype(np.int32), crystal, energy.round() / np.float32(3), z)
    made = pa.record_batch(measured_columns(np.arange(300), hits, np.full(300, 50, np.float32), time))
    return pa.concat_batches([one_chunk(aerogel_events).slice(0, 2200).select(made.schema.names), made])


@pytest.mark.parametrize("full_precision", [False, True])
@pytest.mark.parametrize(
    "name", ["posterior-kapae-Na22", "cnn-kapae-Na22", "classifier-kapae-cpt-Na22", "interactions-kapae-pet-F18"]
)
def test_an_answer_does_not_depend_on_its_chunk(crowded, name, full_precision, monkeypatch):
    if full_precision:
        monkeypatch.setattr("psloc.models.network.has_fast_bfloat16", lambda _: False)
    model = Model.load(SHIPPED / f"{name}.safetensors")
    network, options = network_of(model), {"timed": True} if "classifier" in name else {}
    with torch_threads(1):
        whole = network.answers(crowded, 0, **options)
        cuts = (0, 1, 4, 37, 2203, 2270, 2361, len(crowded))
        parts = [network.answers(crowded[start:stop], 0, **options) for start, stop in pairwise(cuts)]
    for column, values in whole.items():
        np.testing.assert_array_equal(np.concatenate([part[column] for part in parts]), values, column)


def test_bfloat16_is_not_used_where_its_instructions_are_forbidden():
    code = "from psloc.models.network import *; assert not has_fast_bfloat16(torch.device('cpu'))"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"ATEN_CPU_CAPABILITY": "default"}, check=True)
