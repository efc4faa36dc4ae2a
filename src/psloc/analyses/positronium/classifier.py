"""The network that tells three-photon from two-photon decays.

Without timing it judges the photons alone, and is trained on two- and three-photon decays of the same positrons, so it
suits any mixture. With timing it also sees the hits' times and the film's energy, and is trained on the physical one.
In a detector of arrays, three-photon decays come from far other places and pass other windows in the physical mixture,
so there it also learns that mixture without timing.

Where a square array's layout gives the positronium a net spin, it also estimates the normal of the three photons'
plane along z.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.special import entr, expit, logit
from torch import Tensor, nn

from psloc.core.columns import numbers
from psloc.engines.decays import DIRECT
from psloc.models.backbone import Backbone, HitFeatures
from psloc.models.card import Card
from psloc.models.network import Examples, Network, Padded, reduced_precision
from psloc.setup.detector import Detector

SLOTS, WIDTH = 10, 128
# How events were given to it. Only a detector of arrays has the last.
FORCED, TIMED, PHYSICAL = range(3)
FILM_EDGES_KEV = np.geomspace(25, 500, 15)
# The weight in the loss of the normal's squared error, beside the cross-entropy's 1. It is a tuning choice.
NORMAL_WEIGHT = 4
# With fewer events of either kind than this, the answers are not fitted to the physical mixture.
LEAST_SETTLING_EVENTS = 300
# The film's regression takes this many Newton steps, each limited to this size so that none overshoots.
NEWTON_STEPS, LARGEST_STEP = 20, 0.5


def _film_bin(events: pa.RecordBatch) -> np.ndarray:
    return np.searchsorted(FILM_EDGES_KEV, numbers(events["trigger_kev"]))


def is_compared(photons: Any, detector: Detector) -> Any:
    """Which events count. With no film, a nuclear photon may trigger alone, and is background as two photons are."""
    return photons >= (2 if detector.film_half_mm else 0)


class Classifier(Network):
    # By how they were given, the two- and three-photon events that it has been given.
    met: Tensor
    # By how they are given, the slope and offset that fit its answers to the physical mixture.
    correction: Tensor
    # By `FILM_EDGES_KEV`, what the film's energy adds without timing. It tells where the positron stopped.
    film_term: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.features = HitFeatures(card, SLOTS, with_times=True)
        self.learns_physical = bool(card.detector.arrays)
        self.features.per_event += self.learns_physical
        self.backbone = Backbone(self.features, WIDTH, depth=3, exchanges=2)
        self.head = nn.Linear(WIDTH, 1)
        has_spin = card.detector.crystals and card.detector.has_net_spin(card.source.position_mm)
        self.normal = nn.Linear(WIDTH, 1) if has_spin else None
        self.onnx_inputs = ("crystal", "energy_kev", "z_mm", *self.features.more_inputs)
        self.register_buffer("met", torch.ones(2 + self.learns_physical, 2, dtype=torch.float64))
        self.register_buffer("correction", torch.tensor([[1.0, 0.0]] * len(self.met)))
        self.register_buffer("film_term", torch.zeros(len(FILM_EDGES_KEV) + 1))

    def _features(self, events: Padded, physical: bool) -> tuple[Tensor, Tensor, Tensor]:
        """With each frame's handedness: −1 for a mirror image, in which the normal points the other way."""
        film_kev = events.trigger_kev if physical else events.trigger_kev * events.timed
        each, whole, frame = self.features(events._replace(trigger_kev=film_kev))
        if self.learns_physical:
            whole = nn.functional.pad(whole, (0, 1), value=float(physical))
        turns = self.features.frames
        return each, whole, (turns[:, 0, 0] * turns[:, 1, 1] - turns[:, 0, 1] * turns[:, 1, 0])[frame]

    def forward(self, events: Padded, physical: bool = False) -> dict[str, Tensor]:
        """ln(L₃/L₂), from which any prior gives a probability, and perhaps the mean n̂·ẑ if there were three photons.

        `physical` is for events of the physical mixture without timing, if it has learnt those.
        """
        each, whole, handedness = self._features(events, physical)
        given = events.timed.long() + PHYSICAL * physical
        with reduced_precision(self.device):
            hidden = self.backbone(each, whole)
        hidden, trained_odds = hidden.float(), (self.met[:, 1] / self.met[:, 0]).log().float()[given]
        slope, offset = self.correction[given].unbind(1)
        found = {"log_likelihood_ratio": slope * (self.head(hidden)[:, 0] - trained_odds) + offset}
        if self.normal:
            found["normal_z"] = handedness * self.normal(hidden)[:, 0]
        return {name: torch.where(self.features.has_hits(whole), values, torch.nan) for name, values in found.items()}

    def examples(self, events: pa.RecordBatch, threshold_kev: float) -> Examples:
        timed = "time_ns" in events.schema.names
        # Of the modes with positronium, only the physical one has direct annihilation.
        is_physical = "true_state" in events.schema.names and bool((numbers(events["true_state"]) == DIRECT).any())
        physical = self.learns_physical and is_physical and not timed
        each, whole, handedness = self._features(Padded.of(events, threshold_kev, self.device, timed), physical)
        photons = torch.tensor(numbers(events["true_photons"])).to(self.device)
        true_z = numbers(events["true_normal_z"].fill_null(0)) if "true_normal_z" in events.schema.names else 1.0
        normal_z = handedness * torch.tensor(true_z).to(self.device)
        usable = self.features.has_hits(whole) & is_compared(photons, self.card.detector)
        is_three = photons[usable] == 3
        self.met[PHYSICAL if physical else TIMED if timed else FORCED] += torch.bincount(is_three.long(), minlength=2)
        return each[usable], whole[usable], is_three.float(), normal_z[usable]

    def loss(self, *examples: Tensor) -> dict[str, Tensor]:
        each, whole, is_three, normal_z = examples
        hidden = self.backbone(each, whole)
        loss = nn.functional.binary_cross_entropy_with_logits(self.head(hidden)[:, 0].float(), is_three)
        if not self.normal:
            return {"loss": loss, "cross_entropy": loss}
        squared = (is_three * (self.normal(hidden)[:, 0].float() - normal_z) ** 2).mean()
        return {"loss": loss + NORMAL_WEIGHT * squared, "cross_entropy": loss, "normal_error": squared}

    def loss_to_beat(self, *examples: Tensor) -> tuple[str, float]:
        share = float(examples[2].mean())
        return "cross_entropy", float(entr(share) + entr(1 - share))

    def predict(
        self, events: pa.RecordBatch, threshold_kev: float, timed: bool = False, physical: bool = False
    ) -> dict[str, np.ndarray]:
        """`physical` says that the events are the physical mixture, in which the film's energy is evidence."""
        padded = Padded.of(events, threshold_kev, self.device, timed)
        tensors = self(padded, self.learns_physical and physical and not timed)
        found = {name: values.cpu().numpy() for name, values in tensors.items()}
        if physical and not timed:
            found["log_likelihood_ratio"] += self.film_term.cpu().numpy()[_film_bin(events)]
        return found

    def settle(self, physical: Callable[[], pa.RecordBatch]) -> None:
        """Fit the answers to the physical mixture: those that were learnt from it, or else those without timing."""
        events = physical()
        for given in (TIMED, PHYSICAL) if self.learns_physical else (FORCED,):
            self._settle(events, given)

    def _settle(self, events: pa.RecordBatch, given: int) -> None:
        from scipy.optimize import minimize

        threshold_kev = self.card.detector.readout.threshold_kev
        found = self.answers(events, threshold_kev, timed=given == TIMED, physical=given == PHYSICAL)
        ratio = found["log_likelihood_ratio"].astype(float)
        known = np.isfinite(ratio)
        ratio, is_three, film = ratio[known], numbers(events["true_photons"])[known] == 3, _film_bin(events)[known]
        if min(is_three.sum(), (~is_three).sum()) < LEAST_SETTLING_EVENTS:
            return
        odds, sign = logit(is_three.mean()), np.where(is_three, -1, 1)
        # Platt's scaling, and then a logistic regression on the film's bins, by Newton's method with a unit prior.
        slope, offset = minimize(
            lambda fit: 100 * np.logaddexp(0, sign * (fit[0] * ratio + fit[1] + odds)).mean(), (1, 0)
        ).x
        self.correction[given] = torch.tensor([slope, offset])
        if given != FORCED:
            return
        term = np.zeros(len(self.film_term))
        for _ in range(NEWTON_STEPS):
            p = expit(slope * ratio + offset + odds + term[film])
            pull, weight = (np.bincount(film, values, len(term)) for values in (is_three - p, p * (1 - p)))
            term += ((pull - term) / (weight + 1)).clip(-LARGEST_STEP, LARGEST_STEP)
        self.film_term[:] = torch.from_numpy(term)

    def quality(self, events: pa.RecordBatch, threshold_kev: float) -> dict[str, float]:
        """The log loss without timing, with both kinds weighted equally."""
        ratio, photons = self.answers(events, threshold_kev)["log_likelihood_ratio"], numbers(events["true_photons"])
        losses = [
            np.logaddexp(0, sign * ratio[(photons == count) & np.isfinite(ratio)]).mean()
            for sign, count in ((1, 2), (-1, 3))
            if ((photons == count) & np.isfinite(ratio)).any()
        ]
        return {"log_loss": float(np.mean(losses))}
