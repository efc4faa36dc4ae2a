"""The posterior model: a probability for each cell in x and y, and a mean and width in z.

In a square array the network gives each cell's logit, in the event's own frame. Other detectors have a
`LineLikelihood`, whose cells stay in the detector's frame. Positions inside it count from the spacing's origin.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from psloc.analyses.locate.cells import Cells, cell_of, images, regions
from psloc.analyses.locate.evaluate import REGION_SHARE, pooled_rmse, rmse_to_beat
from psloc.analyses.locate.likelihood import PRIOR_RATE, LineLikelihood, packed
from psloc.analyses.locate.spacing import Spacing
from psloc.analyses.locate.tasks import spacing_in
from psloc.core.columns import Hits, true_positions
from psloc.core.errors import InputError
from psloc.models.arrays import Arrays
from psloc.models.backbone import Backbone, HitFeatures
from psloc.models.card import Card, Model
from psloc.models.faults import Bench
from psloc.models.network import Examples, Network, Padded, reduced_precision

SLOTS, WIDTH = 8, 192
# A likelihood has several numbers for each cell, so fewer events fit the cache.
LINES_BLOCK = 128
# The cells are chosen from at most this many true points.
PRIOR_POINTS = 200_000
# The weights in the loss, beside the cross-entropy's 1. They are tuning choices, and do not move its minimum.
XY_WEIGHT, Z_WEIGHT, Z_WIDTH_WEIGHT = 2, 0.3, 0.02
# Some detectors' hits say nothing of the position, and the prior is then the answer. By chance it may trail so much.
TIE = 1.03
# After training, probabilities on a scaled grid are raised to the one of these powers at which regions of these shares
# cover best, on so many fresh events.
POWERS, SETTLED_SHARES, SETTLING_EVENTS = np.geomspace(0.7, 1 / 0.7, 13), (0.5, 0.68, 0.9, 0.95), (2000, 10_000)


def _raised(probability: Tensor, power: Tensor | float) -> Tensor:
    return ((probability + 1e-20).log() * power).softmax(1)


class Posterior(Network):
    corners: Tensor
    moments: Tensor
    spread_mm: Tensor
    origin_mm: Tensor
    # For the physical mode, and for that of two photons, whose times and windows differ.
    power: Tensor
    # The frames that cells are seen in, and for each the class that each class becomes.
    frames: Tensor
    in_frame: Tensor

    def __init__(self, card: Card, corners: np.ndarray, spacing: Spacing) -> None:
        super().__init__(card)
        self.features = HitFeatures(card, SLOTS, with_times=card.task.reads_flight(card), from_trigger=False)
        self.backbone = Backbone(self.features, WIDTH, depth=4, exchanges=0)
        self.cells, self.grid, scales = len(corners), spacing, self.features.scales
        self.logits = LineLikelihood(WIDTH, corners, spacing, scales) if scales else nn.Linear(WIDTH, self.cells + 1)
        self.depth = nn.Linear(WIDTH, 2)
        self.register_buffer("corners", torch.tensor(corners, dtype=torch.float32))
        self.register_buffer("moments", torch.zeros(self.cells + 1, 4))
        self.register_buffer("spread_mm", torch.ones(2))
        self.register_buffer("origin_mm", torch.from_numpy(spacing.origin_mm), persistent=False)
        self.area_mm2 = None
        if spacing != Spacing():
            self.register_buffer("spacing", torch.tensor(spacing, dtype=torch.float64))
            self.register_buffer("power", torch.ones(2))
            self.area_mm2 = spacing.sides_mm(corners.astype(float)).prod(axis=1).astype(np.float32)
        frames = torch.diag_embed(torch.tensor([[1.0, 1, 1], [1, 1, -1]])) if scales else self.features.frames
        turned = cell_of(images(corners, frames.numpy()), corners)
        in_frame = np.pad(turned, ((0, 0), (0, 1)), constant_values=self.cells)
        self.register_buffer("frames", frames, persistent=False)
        self.register_buffer("in_frame", torch.from_numpy(in_frame), persistent=False)
        self.onnx_inputs += self.features.more_inputs + (("time_ns",) if self.features.with_times else ())
        if scales:
            self.block = LINES_BLOCK

    @classmethod
    def untrained(cls, card: Card, sample: pa.RecordBatch) -> Self:
        """It starts from the prior."""
        truth, source_mm = true_positions(sample), card.source.position_mm
        truth, frames = truth[np.isfinite(truth).all(axis=1)][:PRIOR_POINTS], card.detector.symmetries(source_mm)
        cells = (card.detector.crystals and Cells.of_one_mm(truth, frames)) or Cells.scaled(truth, frames, source_mm)
        network = cls(card, cells.corners, cells.spacing)
        network.moments[:] = torch.from_numpy(cells.moments)
        spread_mm = torch.tensor([truth[:, :2].var(axis=0).mean() ** 0.5, truth[:, 2].std()])
        network.spread_mm[:] = spread_mm.clamp(min=0.1 * min(cells.spacing.cell_mm, 1))
        rate = PRIOR_RATE if card.detector.arrays else 1
        network.logits.bias.data[:] = torch.from_numpy(np.log(cells.share) / rate)
        return network

    @classmethod
    def shaped_for(cls, card: Card, arrays: Arrays) -> Self:
        return cls(card, arrays["corners"], spacing_in(arrays, ""))

    @classmethod
    def restored(cls, model: Model) -> Self:
        network = super().restored(model)
        if (network.in_frame[:, :-1] == network.cells).any():
            raise InputError(f"{model.name} is damaged: its cells do not have its detector's symmetry")
        return network

    def _inputs(self, events: Padded) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Numbers for each hit and for the event, its packed lines if the cells need them, and its cells' frame."""
        each, whole, frame, lines = self.features.with_lines(events)
        if lines is None:
            return each, whole, whole[:, :0], frame
        return each, whole, packed(lines), (self.features.frames[frame, 2, 2] < 0).long()

    def _padded(self, events: pa.RecordBatch, threshold_kev: float) -> Padded:
        timed = self.features.with_times and "time_ns" in events.schema.names
        return Padded.of(events, threshold_kev, self.device, timed)

    def _estimate(self, events: Padded, two_gamma: bool = False) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """The columns of means and widths, the probabilities in each event's own frame, and that frame."""
        each, whole, lines, frame = self._inputs(events)
        with reduced_precision(self.device):
            hidden = self.backbone(each, whole)
        # In bfloat16 many cells would tie.
        hidden = hidden.float()
        probability = self.logits(hidden, lines) if self.features.scales else self.logits(hidden).softmax(1)
        if self.area_mm2 is not None:
            probability = _raised(probability, self.power[int(two_gamma)])
        depth = self.depth(hidden)
        moments, (z, log_sigma_z) = probability @ self.moments, depth.unbind(1)
        mean = torch.cat([moments[:, :2], z[:, None] * self.spread_mm[1]], 1)
        variance = (moments[:, 2:] - moments[:, :2] ** 2).clamp(min=0)
        sigma = torch.cat([variance.sqrt(), log_sigma_z.exp()[:, None] * self.spread_mm[1]], 1)
        back = self.frames[frame]
        mean, sigma = (mean[:, :, None] * back).sum(1), (sigma[:, :, None] * back.abs()).sum(1)
        found = torch.cat([mean + self.origin_mm, sigma], 1)
        found = torch.where(self.features.has_hits(whole)[:, None], found, torch.nan)
        names = ("x_mm", "y_mm", "z_mm", "sigma_x_mm", "sigma_y_mm", "sigma_z_mm")
        return dict(zip(names, found.unbind(1), strict=True)), probability, frame

    def forward(self, events: Padded) -> dict[str, Tensor]:
        found, probability, frame = self._estimate(events)
        return found | {"probability": probability.gather(1, self.in_frame[frame])}

    def _true_class(self, truth: np.ndarray, frame: Tensor) -> Tensor:
        found = self.grid.corner_of((truth - self.grid.origin_mm)[:, :2])
        return self.in_frame[frame, torch.from_numpy(cell_of(found, self.corners.cpu().numpy())).to(self.device)]

    def examples(self, events: pa.RecordBatch, threshold_kev: float) -> Examples:
        each, whole, lines, frame = self._inputs(self._padded(events, threshold_kev))
        truth = true_positions(events)
        turned = (self.frames[frame] * (torch.from_numpy(truth).to(self.device) - self.origin_mm)[:, None]).sum(2)
        usable = self.features.has_hits(whole) & turned.isfinite().all(1)
        return tuple(values[usable] for values in (each, whole, lines, self._true_class(truth, frame), turned))

    def _log_probability(self, hidden: Tensor, lines: Tensor) -> Tensor:
        logits = None if self.features.scales else self.logits(hidden).float()
        with reduced_precision(self.device, False):
            return (self.logits(hidden.float(), lines) + 1e-30).log() if logits is None else logits.log_softmax(1)

    def loss(self, *examples: Tensor) -> dict[str, Tensor]:
        """Each term is least at the true posterior: cross-entropy, the errors of its means, and that of z's width."""
        each, whole, lines, cell, truth = examples
        hidden = self.backbone(each, whole)
        log_probability, depth = self._log_probability(hidden, lines), self.depth(hidden).float()
        with reduced_precision(self.device, False):
            cross_entropy = nn.functional.nll_loss(log_probability, cell)
            squared = (log_probability.exp() @ self.moments[:, :2] - truth[:, :2]).square().mean()
            miss, log_sigma = depth[:, 0] - truth[:, 2] / self.spread_mm[1], depth[:, 1].clamp(-5, 5)
            width = (log_sigma + 0.5 * (miss.detach() * torch.exp(-log_sigma)).square()).mean()
            in_xy = cross_entropy + XY_WEIGHT * squared / self.spread_mm[0] ** 2
            total = in_xy + Z_WEIGHT * miss.square().mean() + Z_WIDTH_WEIGHT * width
        return {"loss": total, "cross_entropy": cross_entropy, "rmse_mm": squared.sqrt()}

    def loss_to_beat(self, *examples: Tensor) -> tuple[str, float]:
        mean_square = float(examples[-1][:, :2].square().mean())
        return "rmse_mm", rmse_to_beat(mean_square) * (1 if self.area_mm2 is None else TIE)

    def predict(
        self,
        events: pa.RecordBatch,
        threshold_kev: float,
        cells: bool = False,
        maps: bool = False,
        two_gamma: bool = False,
    ) -> dict[str, np.ndarray]:
        """With `cells`, `inside` marks the region's cells. With `maps`, `probability` has every class.

        `two_gamma` says that the events were simulated in that mode.
        """
        found, in_own_frame, frame = self._estimate(self._padded(events, threshold_kev), two_gamma)
        columns: dict[str, Any] = {name: values.cpu().numpy() for name, values in found.items()}
        probability, placed = in_own_frame.cpu().numpy(), np.isfinite(columns["x_mm"])
        inside, area, held = regions(probability, self.cells, REGION_SHARE, self.area_mm2)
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
            own, ahead = self._rank_of(cell, in_own_frame)
            known = placed & np.isfinite(truth[:, 0])
            ranks = np.where(known, [own.cpu().numpy(), ahead.cpu().numpy()], np.nan)
            columns["true_cell_probability"], columns["true_likelier_probability"] = ranks
        return columns

    def _rank_of(self, cell: Tensor, probability: Tensor) -> tuple[Tensor, Tensor]:
        """The probability of each event's `cell`, and that of all the cells that a region would take before it."""
        own, density = probability.gather(1, cell[:, None])[:, 0], probability
        if self.area_mm2 is not None:
            density = probability / own.new_tensor(np.append(self.area_mm2, 1))
        # The probabilities of the denser cells, with the others set to zero.
        excess = density[:, :-1] - density.gather(1, cell[:, None])
        denser = nn.functional.threshold(excess, 0.0, 0.0).sign_().mul_(probability[:, :-1])
        return own, torch.where(cell < self.cells, denser.sum(1), 1 - own)

    def settle(self, physical: Callable[[], pa.RecordBatch]) -> None:
        """A short training leaves its regions too wide or too narrow, which one power of the probabilities corrects."""
        if self.area_mm2 is not None and not self.card.seen:
            samples = physical(), Bench(self.card, 0).sample("2gamma", 0)
            self.power[:] = torch.tensor([self._best_power(events) for events in samples])

    def _best_power(self, events: pa.RecordBatch) -> float:
        known = np.isfinite(true_positions(events)).all(axis=1) & (np.diff(Hits.of(events).offsets) > 0)
        events, (fewest, most) = events.filter(known), SETTLING_EVENTS
        if len(events) < fewest:
            return 1.0
        shares, covered, count = torch.tensor(SETTLED_SHARES).to(self.device), torch.zeros(()), min(len(events), most)
        for start in range(0, count, LINES_BLOCK):
            some = events.slice(start, min(LINES_BLOCK, count - start))
            with torch.inference_mode():
                _, probability, frame = self._estimate(self._padded(some, self.card.detector.readout.threshold_kev))
                cell = self._true_class(true_positions(some), frame)
                ranks = (self._rank_of(cell, _raised(probability, power)) for power in POWERS)
                parts = [((shares[:, None] - ahead) / own).clamp(0, 1).sum(1) for own, ahead in ranks]
            covered = covered + torch.stack(parts)
        return float(POWERS[int((covered / count - shares).square().sum(1).argmin())])

    def quality(self, events: pa.RecordBatch, threshold_kev: float) -> dict[str, float]:
        found = self.answers(events, threshold_kev, two_gamma=True)
        known = np.isfinite(found["true_cell_probability"])
        covered = found["true_likelier_probability"][known] < REGION_SHARE
        gap = covered.mean() - found["region68_probability"][known].mean()
        return {"rmse_mm": pooled_rmse(found, true_positions(events)), "coverage_gap": float(gap)}
