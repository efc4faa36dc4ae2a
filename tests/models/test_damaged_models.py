"""A damaged model or checkpoint is refused by name, and never gives an answer or a traceback."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from helpers import DATA

import psloc
from psloc.models import fit
from psloc.models.arrays import read_arrays
from psloc.models.card import Model
from psloc.models.matching import SHIPPED

POSTERIOR, CLASSIFIER = (SHIPPED / f"{kind}-kapae-F18.safetensors" for kind in ("posterior", "classifier"))


def without_checksum(path, arrays, fields):
    safetensors.numpy.save_file(arrays, path, {"psloc": json.dumps(fields)})
    return path


def zeroed(source, path, start):
    content = bytearray(source.read_bytes())
    content[start : start + 4096] = bytes(4096)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("source", sorted(SHIPPED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_every_shipped_model_has_a_checksum(tmp_path, source):
    with pytest.raises(psloc.InputError, match="checksum"):
        Model.load(zeroed(source, tmp_path / "copy", source.stat().st_size // 2))


def test_the_checksum_covers_one_bit_and_the_card(tmp_path):
    content = Model.load(DATA / "format-1" / "posterior.safetensors").save(tmp_path / "model").read_bytes()
    for changed in (content[:-4] + bytes([content[-4] ^ 1]) + content[-3:], content.replace(b"F18", b"C11")):
        (tmp_path / "model").write_bytes(changed)
        with pytest.raises(psloc.InputError, match="checksum"):
            psloc.info(tmp_path / "model")


def test_zeros_show_in_a_model_that_has_no_checksum(tmp_path):
    source = DATA / "format-1" / "posterior.safetensors"
    for start in np.linspace(0, source.stat().st_size - 4096, 40, dtype=int):
        with pytest.raises(psloc.InputError, match="damaged"):
            Model.load(zeroed(source, tmp_path / "copy", start))


@pytest.fixture
def commands(tmp_path, events):
    pq.write_table(events.slice(0, 100), tmp_path / "events")
    return {
        POSTERIOR: ("locate events --method bad -o out", "show events --method bad -o out.png"),
        CLASSIFIER: ("classify events --model bad -o out",),
    }


@pytest.mark.parametrize(
    ("source", "name", "change"),
    [
        (POSTERIOR, "network.corners", None),
        (POSTERIOR, "network.corners", np.ravel),
        (POSTERIOR, "network.corners", lambda corners: corners[::-1].copy()),
        (POSTERIOR, "network.corners", lambda corners: corners * 1e9),
        (POSTERIOR, "network.corners", lambda corners: corners + 3),
        (POSTERIOR, "network.logits.weight", None),
        (POSTERIOR, "network.logits.weight", lambda weights: weights[1:]),
        (POSTERIOR, "network.depth.bias", lambda bias: bias.astype(np.int32)),
        (POSTERIOR, "network.depth.bias", lambda bias: bias * 1e30),
        (POSTERIOR, "guard.hits", None),
        (POSTERIOR, "guard.energy", lambda energy: energy[:, 1:].copy()),
        (POSTERIOR, "guard.events", np.zeros_like),
        (POSTERIOR, "guard.limit.scale", lambda limit: limit[:1]),
        (CLASSIFIER, "network.met", np.zeros_like),
        (CLASSIFIER, "network.film_term", lambda term: term > 0),
        (CLASSIFIER, "guard.limit.dead", None),
    ],
)
def test_a_damaged_array_is_refused(cli, tmp_path, commands, source, name, change):
    arrays, fields = read_arrays(source)
    values = arrays.pop(name)
    without_checksum(tmp_path / "bad", arrays | ({name: change(values)} if change else {}), fields)
    for command in commands[source]:
        assert "bad is damaged" in cli(command, status=1)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": -1},
        {"kind": ["posterior"]},
        {"detector": None},
        {"format_version": 0},
        {"training": {"recipe": "quick"}},
        {"training": {"examples": "many", "seconds": 1}},
        {"training": {"examples": 1, "seconds": 1, "faults": 3}},
    ],
    ids=str,
)
def test_a_damaged_card_is_refused(cli, tmp_path, commands, change):
    arrays, fields = read_arrays(POSTERIOR)
    without_checksum(tmp_path / "bad", arrays, fields | change)
    for command in (*commands[POSTERIOR], "info bad", "export bad -o out.onnx"):
        assert "bad has a damaged card" in cli(command, status=1)


def test_a_damaged_checkpoint_is_refused(tmp_path, events, monkeypatch):
    def train():
        psloc.train(events.slice(0, 500), tmp_path / "model", model="cnn", epochs=2, threads=1)

    def save_and_stop(self, *state):
        save(self, *state)
        raise KeyboardInterrupt

    save, path = fit.Checkpoint.save, tmp_path / "model.checkpoint"
    monkeypatch.setattr(fit, "CHECKPOINT_EVERY_S", 0)
    monkeypatch.setattr(fit.Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train()
    arrays, fields = read_arrays(path)
    for damage in (
        lambda: zeroed(path, path, path.stat().st_size // 2),
        lambda: without_checksum(path, arrays, fields | {"settings": []}),
        lambda: without_checksum(path, arrays, fields | {"record": {"rounds": "one"}}),
        lambda: without_checksum(path, {k: v for k, v in arrays.items() if not k.endswith("0.exp_avg")}, fields),
    ):
        damage()
        with pytest.raises(psloc.InputError, match=r"model\.checkpoint is damaged.*delete it"):
            train()
