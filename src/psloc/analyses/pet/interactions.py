"""The network that estimates where each of an event's two photons first interacted.

It weighs the hits as candidates for each end of the line, and adds a shift within the crystal. It also says how far the
annihilation lies from that line, across and along z, and how likely it is that the line holds at all.
"""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from psloc.analyses.pet.lines import ENDS, SIGMAS, USABLE, squared_misses
from psloc.core.columns import numbers, true_positions
from psloc.engines.decays import FIRSTS
from psloc.models.backbone import Backbone, HitFeatures
from psloc.models.card import Card
from psloc.models.network import Examples, Network, Padded, reduced_precision

SLOTS, WIDTH = 7, 128
# Taken from a logit to rule its hit out. Unlike infinity, it leaves the gradients finite.
RULED_OUT = 30.0
# The weights in the loss, beside the likelihood's 1, of choosing the first hits and placing the ends: tuning choices.
RANKING_WEIGHT, PLACING_WEIGHT = 0.2, 0.15
# A hit this near to a crystal's centre, in x and y, is that crystal's. It only allows for rounding.
SAME_CRYSTAL_MM = 0.05


class Interactions(Network):
    onnx_inputs = ("crystal", "energy_kev", "z_mm")
    scale_mm: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.features = HitFeatures(card, SLOTS)
        self.backbone = Backbone(self.features, WIDTH, depth=3, exchanges=0)
        self.head = nn.Linear(WIDTH, 2 * (SLOTS + 3) + 3)
        geometry = card.detector.geometry
        sizes = [geometry.pitch_mm / 4, geometry.pitch_mm / 4, max(card.detector.readout.z_sigma_mm, 1.0)]
        self.register_buffer("scale_mm", torch.tensor(sizes), persistent=False)
        # The variances, across and along, of an annihilation about a line that does not hold: tuning choices.
        self.wide = [(0.6 * geometry.cavity_half_size_mm[0] + geometry.pitch_mm / 2) ** 2, (2.5 * sizes[2] + 5) ** 2]

    def _line(self, each: Tensor, whole: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """In the event's own frame: the two ends, each hit's log chance to be them, the log σ, and the logit."""
        with reduced_precision(self.device):
            hidden = self.backbone(each, whole)
        with reduced_precision(self.device, False):
            found = self.head(hidden.float())
            choice = found[:, : 2 * SLOTS].unflatten(1, (2, SLOTS))
            shift = found[:, 2 * SLOTS : -3].unflatten(1, (2, 3))
            chance = (choice - RULED_OUT * ~self.features.is_lit(each)[:, None]).log_softmax(2)
            points = each[:, None, :, :3] * self.features.length_mm
            ends = (chance.exp()[..., None] * points).sum(2) + shift * self.scale_mm
        return ends, chance, found[:, -3:-1].clamp(-2, 2) + self.scale_mm[1:].log(), found[:, -1]

    def forward(self, events: Padded) -> dict[str, Tensor]:
        each, whole, frame = self.features(events)
        ends, _, log_sigma, logit = self._line(each, whole)
        ends = (ends[..., None] * self.features.frames[frame][:, None]).sum(2)
        found = torch.cat([ends.flatten(1), log_sigma.exp(), logit.sigmoid()[:, None]], 1)
        found = torch.where(self.features.is_lit(each)[:, 1:2], found, torch.nan)
        return dict(zip((*ENDS, *SIGMAS, "probability"), found.unbind(1), strict=True))

    def examples(self, events: pa.RecordBatch, threshold_kev: float) -> Examples:
        each, whole, frame = self.features(Padded.of(events, threshold_kev, self.device))
        firsts = np.column_stack([numbers(events[name]) for name in FIRSTS]).reshape(-1, 2, 4)
        centres = self.card.detector.geometry.centre_mm[np.nan_to_num(firsts[..., 3]).astype(int)]
        points = np.concatenate([true_positions(events)[:, None], firsts[..., :3], centres], 1, dtype=np.float32)
        turned = torch.from_numpy(points).to(self.device) @ self.features.frames[frame].transpose(1, 2)
        truth, ends, centres = turned[:, 0], turned[:, 1:3], turned[:, 3:]
        hits, is_lit = each[:, None, :, :2] * self.features.length_mm, self.features.is_lit(each)
        is_first = ((hits - centres[:, :, None, :2]).abs().amax(3) < SAME_CRYSTAL_MM) & is_lit[:, None]
        # The first end is that of the photon that began nearer to the brightest hit.
        distance = (ends[..., :2] - hits[:, :, 0]).square().sum(2)
        swap = (distance[:, 1] < distance[:, 0])[:, None, None]
        ends, is_first = (torch.where(swap, values.flip(1), values) for values in (ends, is_first))
        complete = ends.isfinite().all(2).all(1) & is_first.any(2).all(1)
        usable = is_lit[:, 1] & truth.isfinite().all(1)
        return tuple(x[usable] for x in (each, whole, truth, ends.nan_to_num(), is_first, complete.float()))

    def _loss_if_lost(self, squared: Tensor) -> Tensor:
        """Minus the log likelihood of these squared misses, by Student's t (ν = 5), where the line does not hold."""
        wide = squared.new_tensor(self.wide)
        return (0.5 * wide.log() + 3 * torch.log1p(squared / wide / 5)).sum(1)

    def loss(self, *examples: Tensor) -> dict[str, Tensor]:
        """The annihilation's likelihood sets the line and its width. The true first interactions guide its ends."""
        each, whole, truth, true_ends, is_first, complete = examples
        ends, chance, log_sigma, logit = self._line(each, whole)
        with reduced_precision(self.device, False):
            squared = torch.stack(squared_misses(ends[:, 0], ends[:, 1], truth), 1)
            held = nn.functional.logsigmoid(logit) - (log_sigma + 0.5 * squared * torch.exp(-2 * log_sigma)).sum(1)
            lost = nn.functional.logsigmoid(-logit) - self._loss_if_lost(squared)
            likelihood = -torch.logaddexp(held, lost).mean()
            ranking = -((chance - RULED_OUT * ~is_first).logsumexp(2).sum(1) * complete).mean()
            # The pseudo-Huber loss, √(4 + d²) − 2.
            placing = (((((ends - true_ends) / self.scale_mm).square() + 4).sqrt() - 2).sum((1, 2)) * complete).mean()
        total = likelihood + RANKING_WEIGHT * ranking + PLACING_WEIGHT * placing
        return {"loss": total, "likelihood": likelihood, "ranking": ranking}

    def loss_to_beat(self, *examples: Tensor) -> tuple[str, float]:
        """That of a fixed line through the centre."""
        return "likelihood", float(self._loss_if_lost(examples[2][:, 1:].square()).mean())

    def quality(self, events: pa.RecordBatch, threshold_kev: float) -> dict[str, float]:
        found = self.answers(events, threshold_kev)
        ends, used = np.column_stack([found[name] for name in ENDS]), found["probability"] > USABLE
        across, _ = squared_misses(ends[:, :3], ends[:, 3:], true_positions(events))
        return {"median_miss_mm": float(np.nanmedian(across[used]) ** 0.5), "share_used": float(used.mean())}
