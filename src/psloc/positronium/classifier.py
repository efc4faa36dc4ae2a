"""The network that tells three-photon from two-photon decays.

It has two ways of answering. Without timing it judges the photons alone, and is trained on two- and three-photon decays
of the same positrons, so it owes nothing to the assumed positronium fractions. With timing it also sees the hits' times
and the film's energy, and is trained on the physical mixture.
"""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from psloc.events import numbers
from psloc.learn.backbone import Backbone, HitFeatures
from psloc.learn.card import Card
from psloc.learn.network import Examples, Network, Padded, reduced_precision

SLOTS, WIDTH = 10, 128


class Classifier(Network):
    onnx_inputs = ("crystal", "energy_kev", "z_mm")
    # By whether they were timed, the two- and three-photon events that it has been given.
    met: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.features = HitFeatures(card, SLOTS, with_times=True)
        self.backbone = Backbone(self.features, WIDTH, depth=3, exchanges=2)
        self.head = nn.Linear(WIDTH, 1)
        self.register_buffer("met", torch.ones(2, 2, dtype=torch.float64))

    def _features(self, events: Padded) -> tuple[Tensor, Tensor]:
        return self.features(events._replace(trigger_kev=events.trigger_kev * events.timed))[:2]

    def _logit(self, each: Tensor, whole: Tensor) -> Tensor:
        return self.head(self.backbone(each, whole))[:, 0].float()

    def forward(self, events: Padded) -> dict[str, Tensor]:
        """ln(L₃/L₂), from which any prior gives a probability."""
        each, whole = self._features(events)
        with reduced_precision(self.device, not torch.compiler.is_exporting()):
            logit = self._logit(each, whole)
        trained_odds = (self.met[:, 1] / self.met[:, 0]).log().float()[events.timed.long()]
        return {"log_likelihood_ratio": torch.where(self.features.has_hits(whole), logit - trained_odds, torch.nan)}

    def examples(self, events: pa.RecordBatch, threshold_kev: float) -> Examples:
        timed = "time_ns" in events.schema.names
        each, whole = self._features(Padded.of(events, threshold_kev, self.device, timed))
        photons = torch.tensor(numbers(events["true_photons"])).to(self.device)
        usable = self.features.has_hits(whole) & (photons >= 2)
        is_three = photons[usable] == 3
        self.met[int(timed)] += torch.bincount(is_three.long(), minlength=2)
        return each[usable], whole[usable], is_three.float()

    def loss(self, *examples: Tensor) -> dict[str, Tensor]:
        return {"loss": nn.functional.binary_cross_entropy_with_logits(self._logit(*examples[:2]), examples[2])}

    def predict(self, events: pa.RecordBatch, threshold_kev: float, timed: bool = False) -> dict[str, np.ndarray]:
        found = self(Padded.of(events, threshold_kev, self.device, timed))
        return {name: values.cpu().numpy() for name, values in found.items()}

    def quality(self, events: pa.RecordBatch, threshold_kev: float) -> dict[str, float]:
        """The log loss without timing, with both kinds weighted equally."""
        ratio, photons = self.answers(events, threshold_kev)["log_likelihood_ratio"], numbers(events["true_photons"])
        losses = [np.nanmean(np.logaddexp(0, sign * ratio[photons == count])) for sign, count in ((1, 2), (-1, 3))]
        return {"log_loss": float(np.mean(losses))}
