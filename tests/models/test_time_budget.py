"""Training against a clock that moves only when the optimiser takes a step."""

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

import psloc

# A CNN of 4 × 4 pixels is quick. It has one optimiser, and batches of about this many examples.
BATCH = 256
SMALL = {"crystals": {"count": 4, "width_mm": 15}}
OPTIONS = {"model": "cnn", "detector": SMALL, "source": "F18", "try_faults": False, "seed": 1, "threads": 1}


class Clock:
    """`rates` has the learning rate of each step. The step numbered `interrupt_at` is interrupted."""

    def __init__(self):
        self.step_s, self.rates, self.interrupt_at = 1.0, [], None

    def monotonic(self):
        return len(self.rates) * self.step_s

    def step(self, optimiser, *_):
        self.rates.append(optimiser.param_groups[0]["lr"])
        if len(self.rates) == self.interrupt_at:
            raise KeyboardInterrupt
        assert len(self.rates) < 1000, "the training does not end"


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("psloc.models.fit.time", clock)
    with register_optimizer_step_post_hook(clock.step):
        yield clock


def test_training_ends_with_the_step_that_uses_up_its_five_minutes(clock):
    clock.step_s = 0.7
    training = psloc.train(**OPTIONS).card.training
    assert 300 <= clock.monotonic() < 300 + clock.step_s
    assert training["seconds"] == pytest.approx(clock.monotonic())
    # The schedule follows the budget: the rate peaks early, and has fallen to nothing at the end.
    assert clock.rates.index(max(clock.rates)) < 0.05 * len(clock.rates)
    assert clock.rates[-1] < 0.01 * max(clock.rates)


def test_a_short_budget_stretches_to_100_000_examples(clock):
    assert 100_000 <= psloc.train(minutes=0.1, **OPTIONS).card.training["examples"] < 100_000 + 1.5 * BATCH


def test_a_resumed_training_has_only_the_time_that_was_left(clock, tmp_path):
    clock.interrupt_at = 400
    with pytest.raises(KeyboardInterrupt):
        psloc.train(None, tmp_path / "model", minutes=7, **OPTIONS)
    training = psloc.train(None, tmp_path / "model", minutes=7, **OPTIONS).card.training
    assert training["seconds"] == 420
    # It repeats only the round that was interrupted.
    saved_s = max(point["seconds"] for point in training["curve"] if point["seconds"] < clock.interrupt_at)
    assert len(clock.rates) == pytest.approx(clock.interrupt_at + 420 - saved_s, abs=1)
