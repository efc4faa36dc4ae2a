"""The paper's CNN: two convolutional layers and then dense layers on the top view, with a linear (x, y) output."""

import math

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from psloc.analyses.locate.evaluate import pooled_rmse, rmse_to_beat
from psloc.core.columns import true_positions
from psloc.models.card import Card
from psloc.models.network import Examples, Network, Padded, reduced_precision
from psloc.physics.constants import ELECTRON_KEV
from psloc.readout.topview import cut_window, view_side

# The paper does not give these.
FILTERS = (16, 32)
DENSE = (128, 64)
# An array of fewer pixels a side is padded, so that two 3 × 3 filters leave something.
LEAST_UNPADDED_SIDE = 10
# A large array is pooled harder, down to this side.
LARGEST_POOLED_SIDE = 12


class Cnn(Network):
    block = 256
    onnx_inputs = ("crystal", "energy_kev")
    pixel: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.count, self.window = view_side(card.detector), cut_window(card.detector, card.cut)
        self.register_buffer("pixel", torch.tensor(card.detector.geometry.pixel).long(), persistent=False)
        padding = int(self.count < LEAST_UNPADDED_SIDE)
        side = self.count if padding else self.count - 4
        pool = max(2, math.ceil(side / LARGEST_POOLED_SIDE))
        self.layers = nn.Sequential(
            nn.Conv2d(1, FILTERS[0], 3, padding=padding),
            nn.ReLU(inplace=True),
            nn.Conv2d(*FILTERS, 3, padding=padding),
            # The same as ReLU and then pooling, in a quarter of the work.
            nn.MaxPool2d(pool, ceil_mode=True),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(FILTERS[1] * math.ceil(side / pool) ** 2, DENSE[0]),
            nn.ReLU(),
            nn.Linear(*DENSE),
            nn.ReLU(),
            nn.Linear(DENSE[1], 2),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        """The input and each layer that changes its shape, with the shape that leaves it."""
        names = {nn.Conv2d: "3 × 3 convolution", nn.MaxPool2d: "max pooling", nn.Linear: "dense"}
        values = torch.zeros(1, 1, self.count, self.count)
        found = [("top view", tuple(values.shape[1:]))]
        for layer in self.layers:
            values = layer(values)
            found += [(name, tuple(values.shape[1:])) for kind, name in names.items() if isinstance(layer, kind)]
        return found

    def image(self, pixel: Tensor, energy_kev: Tensor) -> Tensor:
        """The top view after the cut, in units of 511 keV."""
        image = energy_kev.new_zeros((energy_kev.shape[0], self.count**2)).scatter_add(1, pixel.long(), energy_kev)
        image = image * (image > self.window[0]) * (image <= self.window[1]) / ELECTRON_KEV
        return image.reshape(-1, self.count, self.count, 1).permute(0, 3, 1, 2)

    def forward(self, events: Padded) -> dict[str, Tensor]:
        image = self.image(self.pixel[events.crystal], events.energy_kev)
        x, y = torch.where(image.flatten(1).sum(1, keepdim=True) > 0, self.layers(image).float(), torch.nan).unbind(1)
        return {"x_mm": x, "y_mm": y}

    def examples(self, events: pa.RecordBatch, threshold_kev: float) -> Examples:
        padded = Padded.of(events, threshold_kev, self.device)
        truth = torch.from_numpy(true_positions(events)[:, :2]).to(self.device)
        pixel = self.pixel[padded.crystal].short()
        blocks = zip(pixel.split(self.block), padded.energy_kev.split(self.block), strict=True)
        usable = torch.cat([self.image(*block).flatten(1).sum(1) > 0 for block in blocks]) & truth.isfinite().all(1)
        return pixel[usable], padded.energy_kev[usable], truth[usable]

    def loss(self, *examples: Tensor) -> dict[str, Tensor]:
        pixel, energy_kev, truth = examples
        residual = self.layers(self.image(pixel, energy_kev)).float() - truth
        return {"loss": residual.square().mean(), "mae": residual.abs().mean()}

    def loss_to_beat(self, *examples: Tensor) -> tuple[str, float]:
        return "loss", rmse_to_beat(float(examples[-1].square().mean())) ** 2

    def predict(self, events: pa.RecordBatch, threshold_kev: float) -> dict[str, np.ndarray]:
        with reduced_precision(self.device):
            return super().predict(events, threshold_kev)

    def quality(self, events: pa.RecordBatch, threshold_kev: float) -> dict[str, float]:
        return {"rmse_mm": pooled_rmse(self.answers(events, threshold_kev), true_positions(events))}
