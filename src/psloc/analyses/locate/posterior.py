"""The posterior model: a probability for each 1 mm cell in x and y, and a mean and width in z."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from psloc.analyses.locate.cells import cell_of, choose_cells, images, regions
from psloc.analyses.locate.evaluate import REGION_SHARE, pooled_rmse, rmse_to_beat
from psloc.core.columns import true_positions
from psloc.core.errors import InputError
from psloc.models.arrays import Arrays
from psloc.models.backbone import Backbone, HitFeatures
from psloc.models.card import Card, Model
from psloc.models.network import Examples, Network, Padded, reduced_precision

SLOTS, WIDTH = 8, 192
# The cells are chosen from at most this many true points.
PRIOR_POINTS = 200_000
# The weights in the loss, beside the cross-entropy's 1. They are tuning choices, and do not move its minimum.
XY_WEIGHT, Z_WEIGHT, Z_WIDTH_WEIGHT = 2, 0.3, 0.02


class Posterior(Network):
    corners: Tensor
    moments: Tensor
    spread_mm: Tensor
    in_frame: Tensor

    def __init__(self, card: Card, corners: np.ndarray) -> None:
        super().__init__(card)
        self.features = HitFeatures(card, SLOTS)
        self.backbone = Backbone(self.features, WIDTH, depth=4, exchanges=0)
        self.cells = len(corners)
        self.logits, self.depth = nn.Linear(WIDTH, self.cells + 1), nn.Linear(WIDTH, 2)
        self.register_buffer("corners", torch.tensor(corners, dtype=torch.float32))
        self.register_buffer("moments", torch.zeros(self.cells + 1, 4))
        self.register_buffer("spread_mm", torch.ones(2))
        # By frame, the class that each class becomes.
        turned = cell_of(images(corners, self.features.frames.numpy()), corners)
        in_frame = np.pad(turned, ((0, 0), (0, 1)), constant_values=self.cells)
        self.register_buffer("in_frame", torch.from_numpy(in_frame), persistent=False)

    @classmethod
    def untrained(cls, card: Card, sample: pa.RecordBatch) -> Self:
        """It starts as the prior."""
        truth = true_positions(sample)
        truth = truth[np.isfinite(truth).all(axis=1)][:PRIOR_POINTS]
        corners, share, moments = choose_cells(truth[:, :2], card.detector.symmetries(card.source.position_mm))
        network = cls(card, corners)
        network.moments[:] = torch.from_numpy(moments)
        network.spread_mm[:] = torch.tensor([truth[:, :2].var(axis=0).mean() ** 0.5, truth[:, 2].std()]).clamp(min=0.1)
        network.logits.bias.data[:] = torch.from_numpy(np.log(share))
        return network

    @classmethod
    def shaped_for(cls, card: Card, arrays: Arrays) -> Self:
        return cls(card, arrays["corners"])

    @classmethod
    def restored(cls, model: Model) -> Self:
        network = super().restored(model)
        if (network.in_frame[:, :-1] == network.cells).any():
            raise InputError(f"{model.name} is damaged: its cells do not have its detector's symmetry")
        return network

    def _heads(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return self.logits(hidden).float(), self.depth(hidden).float()

    def _estimate(self, events: Padded) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """The columns of means and widths, the probabilities in each event's own frame, and that frame."""
        each, whole, frame = self.features(events)
        with reduced_precision(self.device):
            hidden = self.backbone(each, whole)
        # In bfloat16 many cells would tie.
        logits, depth = self._heads(hidden.float())
        probability = logits.softmax(1)
        moments, (z, log_sigma_z) = probability @ self.moments, depth.unbind(1)
        mean = torch.cat([moments[:, :2], z[:, None] * self.spread_mm[1]], 1)
        variance = (moments[:, 2:] - moments[:, :2] ** 2).clamp(min=0)
        sigma = torch.cat([variance.sqrt(), log_sigma_z.exp()[:, None] * self.spread_mm[1]], 1)
        back = self.features.frames[frame]
        found = torch.cat([(mean[:, :, None] * back).sum(1), (sigma[:, :, None] * back.abs()).sum(1)], 1)
        found = torch.where(self.features.has_hits(whole)[:, None], found, torch.nan)
        names = ("x_mm", "y_mm", "z_mm", "sigma_x_mm", "sigma_y_mm", "sigma_z_mm")
        return dict(zip(names, found.unbind(1), strict=True)), probability, frame

    def forward(self, events: Padded) -> dict[str, Tensor]:
        found, probability, frame = self._estimate(events)
        return found | {"probability": probability.gather(1, self.in_frame[frame])}

    def _true_class(self, truth: np.ndarray, frame: Tensor) -> Tensor:
        return self.in_frame[frame, torch.from_numpy(cell_of(truth[:, :2], self.corners.cpu().numpy())).to(self.device)]

    def examples(self, events: pa.RecordBatch, threshold_kev: float) -> Examples:
        each, whole, frame = self.features(Padded.of(events, threshold_kev, self.device))
        truth = true_positions(events)
        turned = (self.features.frames[frame] * torch.from_numpy(truth).to(self.device)[:, None]).sum(2)
        usable = self.features.has_hits(whole) & turned.isfinite().all(1)
        return tuple(values[usable] for values in (each, whole, self._true_class(truth, frame), turned))

    def loss(self, *examples: Tensor) -> dict[str, Tensor]:
        """Each term is least at the true posterior: cross-entropy, the errors of its means, and that of z's width."""
        each, whole, cell, truth = examples
        logits, depth = self._heads(self.backbone(each, whole))
        with reduced_precision(self.device, False):
            log_probability = logits.log_softmax(1)
            cross_entropy = nn.functional.nll_loss(log_probability, cell)
            squared = (log_probability.exp() @ self.moments[:, :2] - truth[:, :2]).square().mean()
            miss, log_sigma = depth[:, 0] - truth[:, 2] / self.spread_mm[1], depth[:, 1].clamp(-5, 5)
            width = (log_sigma + 0.5 * (miss.detach() * torch.exp(-log_sigma)).square()).mean()
            in_xy = cross_entropy + XY_WEIGHT * squared / self.spread_mm[0] ** 2
            total = in_xy + Z_WEIGHT * miss.square().mean() + Z_WIDTH_WEIGHT * width
        return {"loss": total, "cross_entropy": cross_entropy, "rmse_mm": squared.sqrt()}

    def loss_to_beat(self, *examples: Tensor) -> tuple[str, float]:
        return "rmse_mm", rmse_to_beat(float(examples[-1][:, :2].square().mean()))

    def predict(
        self, events: pa.RecordBatch, threshold_kev: float, cells: bool = False, maps: bool = False
    ) -> dict[str, np.ndarray]:
        """With `cells`, `inside` marks the region's cells. With `maps`, `probability` has every class."""
        found, in_own_frame, frame = self._estimate(Padded.of(events, threshold_kev, self.device))
        columns: dict[str, Any] = {name: values.cpu().numpy() for name, values in found.items()}
        probability, placed = in_own_frame.cpu().numpy(), np.isfinite(columns["x_mm"])
        inside, area, held = regions(probability, self.cells, REGION_SHARE)
        columns["area68_mm2"], columns["region68_probability"] = np.where(placed, [area, held], np.nan)
        if cells:
            columns["inside"] = np.take_along_axis(inside, self.in_frame[frame, :-1].cpu().numpy(), 1) & placed[:, None]
        if maps:
            turned_back = in_own_frame.gather(1, self.in_frame[frame]).cpu().numpy()
            columns["probability"] = np.where(placed[:, None], turned_back, np.nan)

        # The answer is complete. What follows scores it against the truth, for `evaluate`.
        if "true_x_mm" in events.schema.names:
            truth = true_positions(events)
            cell = self._true_class(truth, frame)
            own = in_own_frame.gather(1, cell[:, None])
            # The probabilities above the true cell's, with the others set to zero.
            likelier = nn.functional.threshold(in_own_frame[:, :-1] - own, 0.0, 0.0).sign_().mul_(in_own_frame[:, :-1])
            ahead = torch.where(cell < self.cells, likelier.sum(1), 1 - own[:, 0])
            known = placed & np.isfinite(truth[:, 0])
            ranks = np.where(known, [own[:, 0].cpu().numpy(), ahead.cpu().numpy()], np.nan)
            columns["true_cell_probability"], columns["true_likelier_probability"] = ranks
        return columns

    def quality(self, events: pa.RecordBatch, threshold_kev: float) -> dict[str, float]:
        found = self.answers(events, threshold_kev)
        known = np.isfinite(found["true_cell_probability"])
        covered = found["true_likelier_probability"][known] < REGION_SHARE
        gap = covered.mean() - found["region68_probability"][known].mean()
        return {"rmse_mm": pooled_rmse(found, true_positions(events)), "coverage_gap": float(gap)}
