import shlex

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import column, one_chunk

import psloc
from psloc.analyses.pet.interactions import Interactions
from psloc.data.ownership import is_ours
from psloc.engines.experiment import detector_in
from psloc.ingest.raw.calibration import CalibratedChannel, Calibration
from psloc.ingest.raw.channel_map import template
from psloc.models import fit
from psloc.models.card import Model, part_of
from psloc.models.matching import SHIPPED
from psloc.models.network import Padded, network_of
from psloc.models.task import Plan


def test_the_split_is_the_papers():
    np.testing.assert_allclose(np.bincount(part_of(np.arange(100_000), 3)) / 100_000, [0.49, 0.21, 0.30], atol=1e-3)


def test_a_cnn_learns_and_is_scored_only_on_events_it_never_saw(cli, tmp_path, events):
    pq.write_table(events, tmp_path / "events.parquet")
    cli("train events.parquet --model cnn --cut 2sigma --epochs 3 --seed 1 -o model")
    cli("locate events.parquet --method model -o positions.parquet")
    centre, cnn = psloc.evaluate(tmp_path / "positions.parquet")["rmse"]
    assert cnn["cut"] == "2sigma"
    assert cnn["rmse_mm"] < 0.9 * centre["rmse_mm"]
    assert cnn["events"] < 0.3 * len(events)
    assert "was trained with the cut 2sigma" in cli("locate events.parquet --method model --cut none -o x", status=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["events.parquet", "model", "positions.parquet"]


def test_the_papers_recipe(events):
    some = events.slice(0, 1500)
    training = psloc.train(some, model="cnn", cut="none", recipe="paper", try_faults=False, seed=1).card.training
    assert training["plan"] | {"optimiser": "nadam", "learning_rate": 0.001, "anneal": False} == training["plan"]
    assert training["plan"]["batch"] == pytest.approx(0.03 * len(some), rel=0.05)
    assert training["rounds"] == training["best_round"] + 10
    assert "validation_mae" in training["curve"][0]


def test_training_from_the_engine_resumes_to_the_same_model(tmp_path, monkeypatch):
    options = {"source": "C11", "position": (1, 0, 0), "decays": 390_000, "try_faults": False, "threads": 1}
    whole = psloc.train(seed=4, **options)
    save = fit.Checkpoint.save

    def save_and_stop(self, arrays, record):
        save(self, arrays, record)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fit, "CHECKPOINT_EVERY_S", 0)
        patch.setattr(fit.Checkpoint, "save", save_and_stop)
        psloc.train(None, tmp_path / "model", seed=4, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["model.checkpoint"]
    with pytest.raises(psloc.InputError, match="cut = none, not upper"):
        psloc.train(None, tmp_path / "model", cut="upper", **options)
    resumed = psloc.train(None, tmp_path / "model", **options)
    for name, values in whole.arrays.items():
        np.testing.assert_array_equal(resumed.arrays[name], values)

    events = psloc.digitize(psloc.simulate("C11", 20_000, position=(1, 0, 0), seed=4), seed=4)
    centre, posterior = psloc.evaluate(psloc.locate(events, method=tmp_path / "model"))["rmse"]
    assert posterior["rmse_mm"] < 0.8 * centre["rmse_mm"]
    assert posterior["region68_covered"] == pytest.approx(posterior["region68_claimed"], abs=0.03)


def test_a_trial_on_a_few_events_may_tie_with_the_centre(aerogel_events):
    for seed in range(3):
        model = psloc.train(aerogel_events.slice(0, 900), epochs=1, try_faults=False, seed=seed)
        assert model.card.training["examples"] < fit.TRIAL_EXAMPLES


def test_a_time_budget_ends_training():
    training = psloc.train(source="F18", model="classifier", minutes=0.01, try_faults=False).card.training
    assert training["seconds"] >= 0.6
    assert training["curve"]


def test_an_image_model_sees_only_the_image(events):
    model, some = psloc.train(events, inputs="image", epochs=1, try_faults=False, seed=1), events.slice(0, 2000)
    network = network_of(model)
    padded = Padded.of(one_chunk(some), 0, network.device)
    changed = padded._replace(z_mm=-padded.z_mm, trigger_kev=2 * padded.trigger_kev, crystal=padded.crystal % 196)
    torch.testing.assert_close(network(changed), network(padded), equal_nan=True)


def test_training_refuses_what_it_cannot_learn_from(events):
    with pytest.raises(psloc.InputError, match="true_x_mm"):
        psloc.train(events.drop_columns(["true_x_mm"]))
    with pytest.raises(psloc.InputError, match="leaves nothing"):
        psloc.train(events.filter(np.diff(one_chunk(events)["crystal"].offsets) == 0), model="cnn")


def test_shipped_models_are_small_and_know_their_faults():
    paths = list(SHIPPED.glob("*.safetensors"))
    assert len(paths) >= 8
    for path in paths:
        card = Model.load(path).card
        assert path.stat().st_size < 2e6
        assert path.stem == f"{card.kind}-{card.detector.name}-{card.source}"
        # `image` checks a scan against its own twin, so the model of first interactions has no trials.
        assert len(card.training["faults"]) > 30 or card.kind == "interactions"


def test_the_model_of_first_interactions_exports_to_onnx(tmp_path, monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr("psloc.models.network.has_fast_bfloat16", lambda _: False)
    name, events = "interactions-kapae-pet-F18", one_chunk(psloc.run("digitize", "mouse", 300, seed=1))
    session = runtime.InferenceSession(psloc.export(name, tmp_path / "model.onnx"))
    assert is_ours(tmp_path / "model.onnx")
    padded = Padded.of(events, 0, torch.device("cpu"))._asdict()
    answers = session.run(
        None, {one.name: padded[one.name.removeprefix("hit_")].numpy() for one in session.get_inputs()}
    )
    ours = Interactions.restored(Model.load(SHIPPED / f"{name}.safetensors")).answers(events, 0)
    np.testing.assert_allclose(answers, list(ours.values()), atol=2e-3)


@pytest.mark.parametrize("name", ["posterior-kapae-F18", "cnn-kapae-F18", "classifier-kapae-F18"])
def test_onnx_runtime_gives_the_same_answers(tmp_path, events, name, monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr("psloc.models.network.has_fast_bfloat16", lambda _: False)
    # On a GPU, convolutions would otherwise round to TF32.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    session = runtime.InferenceSession(psloc.export(name, tmp_path / "model.onnx"))
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    for some in (events.slice(0, 500), events.slice(7, 1)):
        padded = Padded.of(one_chunk(some), 0, torch.device("cpu"))._asdict()
        answers = session.run(
            None, {given.name: padded[given.name.removeprefix("hit_")].numpy() for given in session.get_inputs()}
        )
        ours = psloc.classify(some) if name.startswith("class") else psloc.locate(some, method=name.split("-")[0])
        for output, values in zip(session.get_outputs(), answers, strict=True):
            if output.name == "probability":
                np.testing.assert_allclose(
                    np.sort(values[:, :-1])[:, -1][np.isfinite(answers[0])],
                    np.nan_to_num(psloc.maps(some).probability).max(axis=(1, 2))[np.isfinite(answers[0])],
                    atol=1e-4,
                )
            else:
                np.testing.assert_allclose(values, column(ours, output.name), atol=2e-3)


def advised(message):
    return shlex.split(message.split("Train one with: psloc ")[1])


def test_the_advised_command_trains_a_model_that_fits(cli, monkeypatch):
    """The detector has a preset's name, and is described nowhere but in the events."""
    # The trials of faults would only take time.
    monkeypatch.setattr("psloc.models.faults.FAULTS", ())
    detector = {"name": "kapae", "readout": {"threshold_kev": 60}}
    psloc.digitize(psloc.simulate("F18", 3000, detector=detector, position=(-1, 0, 0), seed=1), "my events", seed=1)
    command = advised(cli(["locate", "my events", "-o", "out"], status=1))
    cli([*command, "--decays", "1", "--seed", "1", "--threads", "1"])
    cli(["locate", "my events", "--method", command[-1], "-o", "out"])


def test_the_advice_describes_a_detector_that_is_in_no_file():
    detector = psloc.load_detector({"name": "it's mine", "positronium": {"film": {"ortho_fraction": 0.2}}})
    detector = detector.with_readout(threshold_kev=60.0, dead_crystals=(3,))
    with pytest.raises(psloc.InputError) as refusal:
        psloc.classify(psloc.stream("F18", 100, detector=detector))
    command = advised(str(refusal.value))
    assert detector_in(command[command.index("--detector") + 1]) == detector


def test_a_calibration_or_a_folder_gives_its_detector(tmp_path):
    detector = psloc.load_detector().with_readout(threshold_kev=60.0)
    assert detector_in(psloc.simulate("F18", 9, tmp_path / "parts", detector=detector, parts=True)) == detector
    channels = [
        CalibratedChannel(**one.model_dump(), status="ok", gain=1, z_length_mm=200) for one in template(detector)
    ]
    calibration = Calibration(detector=detector, source={"nuclide": "Na22"}, channels=channels)
    (tmp_path / "calibration.json").write_text(calibration.model_dump_json())
    assert detector_in(tmp_path) == detector_in(tmp_path / "calibration.json") == detector


@pytest.mark.parametrize("model", ["cnn", "posterior"])
def test_a_model_that_learnt_nothing_is_not_written(cli, tmp_path, events, model):
    """The truth belongs to other events."""
    some, others = events.slice(0, 4000), events.slice(4000, 4000)
    for name in ("true_x_mm", "true_y_mm"):
        some = some.set_column(some.column_names.index(name), name, others[name])
    pq.write_table(some, tmp_path / "events")
    assert "always answering the centre" in cli(f"train events --model {model} --seed 1 --threads 1 -o model", status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["events"]


def test_a_training_that_diverges_is_an_error(tmp_path, events, monkeypatch):
    monkeypatch.setattr("psloc.analyses.locate.tasks.CnnTask.plan", lambda *_: Plan("nadam", 1e12, 64, rounds=3))
    with pytest.raises(psloc.FitError, match="diverged"):
        psloc.train(events.slice(0, 1000), tmp_path / "model", model="cnn", seed=1, threads=1)
    assert not list(tmp_path.iterdir())
