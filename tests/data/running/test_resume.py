"""A folder of parts, a study and a training resume by one rule."""

import logging
import pkgutil

import pytest

import psloc

QUICK = {"threads": 1, "try_faults": False, "check": False}


def parts(output, size, **options):
    return psloc.info(psloc.simulate("F18", 100 * size, output, parts=True, **options))["history"][0]["seed"]


def study(output, size, **options):
    return psloc.scan("trigger.threshold_kev=5000", "F18", output, events=2e4 * size, **options)["seed"]


def training(output, size, events, **options):
    return psloc.train(events.slice(0, 300), output, model="cnn", epochs=size, **QUICK, **options).card.seed


@pytest.fixture(
    params=[
        (parts, "psloc.data.folder.Folder.write"),
        (study, "psloc.data.running.resume.Work.write"),
        (training, "psloc.models.fit.Checkpoint.save"),
    ],
    ids=lambda param: param[0].__name__,
)
def command(request, tmp_path, monkeypatch, caplog, events):
    """Runs the work, or with `stop` only its first step. Returns the seed, and whether it resumed."""
    work, step = request.param
    save, given = pkgutil.resolve_name(step), [events] if work is training else []
    monkeypatch.setattr(logging.getLogger("psloc"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "psloc")

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    def run(size, stop=False, **options):
        caplog.clear()
        if not stop:
            return work(tmp_path / "out", size, *given, **options), "Resuming" in caplog.text
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(step, save_and_stop)
            work(tmp_path / "out", size, *given, **options)

    return run


def test_other_settings_are_refused_and_the_same_resume_with_their_seed_even_if_forced(command):
    command(1, stop=True, seed=7)
    for size, seed, cause in ((2, None, r"(events|rounds) = \d+, not \d+"), (1, 8, "seed = 7, not 8")):
        with pytest.raises(psloc.InputError, match=f"holds an unfinished .*{cause}.*start again with --force"):
            command(size, seed=seed)
    assert command(1, force=True) == (7, True)


def test_force_starts_again_with_other_settings_and_replaces_what_is_finished(command):
    command(1, stop=True, seed=7)
    assert command(1, seed=8, force=True) == (8, False)
    with pytest.raises(psloc.OutputError, match="--force"):
        command(1, seed=8)
    assert command(1, seed=8, force=True) == (8, False)


@pytest.mark.parametrize("plan", ["[]", '{"parts": 1e999}', '{"parts": 1, "history": [3]}'])
def test_a_damaged_plan_is_named(tmp_path, plan):
    (tmp_path / "UNFINISHED").touch()
    (tmp_path / "_plan.json").write_text(plan)
    with pytest.raises(psloc.InputError, match=r"_plan\.json is damaged"):
        parts(tmp_path, 1, seed=1)
