"""All that is particular to a kind of model is in its task."""

import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from helpers import hits_of, with_hits

import psloc
from psloc.core.columns import true_positions
from psloc.core.options import MODEL_TASKS, ModelKind
from psloc.data.dataset import Dataset
from psloc.models import matching, supply
from psloc.models.apply import apply
from psloc.models.card import Model
from psloc.models.matching import SHIPPED, model_for
from psloc.models.network import Network, Padded, network_of
from psloc.models.task import Budget, Lot, Plan, Task, task_of


class Depth(Network):
    """Estimates z from the hits' centre of energy."""

    def __init__(self, card):
        super().__init__(card)
        self.line = torch.nn.Linear(1, 1)

    def _centre(self, events):
        return ((events.z_mm * events.energy_kev).sum(1) / (events.energy_kev.sum(1) + 1))[:, None] / 10

    def forward(self, events):
        return {"z_mm": self.line(self._centre(events))[:, 0]}

    def examples(self, events, threshold_kev):
        z = torch.from_numpy(true_positions(events)[:, 2])
        return self._centre(Padded.of(events, threshold_kev, self.device))[z.isfinite()], z[z.isfinite()]

    def loss(self, centre, z):
        return {"loss": (self.line(centre)[:, 0].float() - z).square().mean()}

    def loss_to_beat(self, centre, z):
        return "loss", float(z.square().mean())


class DepthTask(Task):
    network = "depth:Depth"

    def lots(self, card):
        return [Lot("2gamma")]

    def plan(self, budget):
        return Plan("nadam", 0.2, 64, *budget.limits)


def test_a_new_kind_needs_only_its_network_its_task_and_an_entry(monkeypatch, tmp_path, events):
    monkeypatch.setitem(sys.modules, "depth", sys.modules[__name__])
    monkeypatch.setitem(MODEL_TASKS, "depth", "depth:DepthTask")
    monkeypatch.setattr("psloc.models.faults.LEAST_TEMPLATE_DECAYS", 20_000)
    psloc.train(None, tmp_path / "model", model="depth", source="F18", decays=1, try_faults=False, seed=1, threads=1)
    assert psloc.info(tmp_path / "model")["kind"] == "depth"

    def depths(table):
        data = Dataset(table)
        model = model_for(data, tmp_path / "model", ("depth",))
        network = network_of(model)
        return np.concatenate(list(apply(lambda chunk: network.answers(chunk, 0)["z_mm"], model, data, True, 1, "")))

    some = events.slice(0, 5000)
    truth = true_positions(some)[:, 2]
    assert np.nanmean((depths(some) - truth) ** 2) < 0.8 * np.nanmean(truth**2)
    with pytest.raises(psloc.InputError, match="energy calibration"):
        depths(with_hits(some, energy_kev=1.3 * hits_of(some).energy_kev))
    with pytest.raises(psloc.InputError, match="--source Na22 --model depth"):
        depths(psloc.run("digitize", "Na22", 100, seed=1, threads=1))


def test_the_shared_code_names_no_kind():
    assert tuple(MODEL_TASKS) == get_args(ModelKind)
    for path in Path(matching.__file__).parent.glob("*.py"):
        assert not re.findall("|".join(MODEL_TASKS), path.read_text(encoding="utf-8"), re.IGNORECASE), path.name


def test_every_kind_opens_without_pytorch_or_numba():
    paths = list(map(str, SHIPPED.glob("*.safetensors")))
    code = (
        "import sys; from psloc.models.card import Model; [str(Model.load(path)) for path in sys.argv[1:]];"
        "from psloc.models.task import MODEL_TASKS, task_of; list(map(task_of, MODEL_TASKS));"
        "assert not {'torch', 'numba', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "forest"}, "unknown model 'forest': choose from cnn, posterior"),
        ({"model": "CNN", "inputs": "hits"}, "sees only the image"),
        ({"model": "interactions", "cut": "upper"}, "no --inputs or --cut"),
        ({"model": "interactions", "position": (1, 0, 0)}, "takes no position"),
        ({"recipe": "paper"}, "is for --model cnn, on a file"),
    ],
)
def test_a_task_refuses_what_it_cannot_train_with(options, cause):
    with pytest.raises(psloc.InputError, match=cause):
        psloc.train(source="F18", **options)


@pytest.mark.parametrize(
    ("kind", "budget", "plan"),
    [
        ("posterior", (None, None), Plan("muon", 1e-2, 4096, None, 300)),
        ("posterior", (None, 4800), Plan("muon", 5e-3, 4096, None, 4800)),
        ("posterior", (None, None, 1000), Plan("muon", 6e-3, 1024, 6, None, 4)),
        ("cnn", (None, 60, 1000), Plan("nadam", 3e-3, 256, None, 60, 4)),
        ("classifier", (3, None), Plan("muon", 5e-3, 1024, 3, weight_decay=0.05)),
        ("interactions", (200, 600), Plan("muon", 5e-3, 2048, 200, 600, weight_decay=0.05)),
    ],
)
def test_a_plan_follows_its_budget(kind, budget, plan):
    assert task_of(kind).plan(Budget("quick", *budget)) == plan


def test_training_meets_every_threshold_that_a_model_accepts():
    assert supply.ADDED_THRESHOLD_KEV >= matching.HIGHER_THRESHOLD_KEV


def test_a_model_shows_itself():
    model = Model.load(SHIPPED / "posterior-kapae-F18.safetensors")
    assert re.search(r"On fresh simulated events: rmse_mm 2\.\d{3}, coverage_gap", str(model))
    detector = model.card.detector.model_copy(update={"name": "<b>"})
    model.card = model.card.model_copy(update={"detector": detector})
    assert len(repr(model)) < 80
    html = model._repr_html_()
    assert "<img" in html and "&lt;b&gt;" in html and "<b>" not in html
    model.card = model.card.model_copy(update={"training": {}})
    assert "<table" in model._repr_html_() and model.figure() is None
