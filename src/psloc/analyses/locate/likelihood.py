"""The posterior of a detector of arrays: the prior of the cells, times a Gaussian about each of an event's lines.

    P(cell) ∝ prior(cell) · (1 + Σₖ aₖ · N(across line k; 0, σₖ) · N(along line k; μₖ, sₖ))

The network gives each line's weight a, its widths σ and s, and how far μ lies from where the time of flight puts it.
The 1 stands for events whose lines are all wrong. A network with a free output for each cell would need far more events
to learn what a line is, and a ring's symmetries do not carry square cells onto one another.
"""

import numpy as np
import torch
from torch import Tensor, nn

from psloc.analyses.locate.spacing import Spacing
from psloc.models.lines import LINES, Lines, Scales

# Bounds on the logarithm of a width, over the one that the detector's resolutions suggest.
NARROWEST, WIDEST = -2.0, 7.0
# The prior is corrected this much more slowly than the network learns. Any faster, it would follow the events' noise.
PRIOR_RATE = 0.2
# Lower logits would underflow, which is slow.
LEAST_LOGIT = -40.0


def packed(lines: Lines) -> Tensor:
    """What the likelihood needs of them, by event and line: x and y of the middle and the direction, and `along_mm`."""
    return torch.cat([lines.middle[..., :2], lines.direction[..., :2], lines.along_mm[..., None]], 2)


class LineLikelihood(nn.Module):
    powers: Tensor
    # The logarithm of the prior, over PRIOR_RATE.
    bias: nn.Parameter

    def __init__(self, width: int, corners: np.ndarray, spacing: Spacing, scales: Scales) -> None:
        super().__init__()
        self.spacing, self.scales = spacing, scales
        self.head = nn.Linear(width, 4 * LINES + 1)
        self.head.weight.data *= 0.1
        # The lines start with different widths, so that they learn apart where they coincide.
        self.head.bias.data[LINES : 2 * LINES] += torch.arange(LINES)
        self.bias = nn.Parameter(torch.zeros(len(corners) + 1))
        # A Gaussian's exponent is a sum of these, so one product of matrices gives it in every cell.
        x, y = spacing.offset_mm(corners + 0.5).T
        powers = np.pad([x * x, x * y, y * y, x, y, np.ones_like(x)], (0, 1))
        powers[-1, -1] = 1
        self.register_buffer("powers", torch.tensor(powers, dtype=torch.float32), persistent=False)

    def forward(self, hidden: Tensor, lines: Tensor) -> Tensor:
        """The probability of each cell, and then of elsewhere."""
        found, scales = self.head(hidden), self.scales
        log_weight, log_across, log_along, shift = found[:, :-1].unflatten(1, (4, LINES)).unbind(1)
        x, y, u, v, along_mm = lines.unbind(2)
        flat = (u * u + v * v).sqrt()
        u, v = (u + 1e-6) / (flat + 1e-6), v / (flat + 1e-6)
        across, along = y * u - x * v, x * u + y * v + shift * along_mm * flat

        # Cells are tried at their centres, so no Gaussian may be much narrower than those around it.
        half_cell_mm2 = (self.spacing.cell_mm**2 + (self.spacing.growth * across) ** 2) / 4
        widths = (scales.resolution_mm, log_across), (along_mm * flat + scales.resolution_mm, log_along)
        p, q = (1 / ((mm * log.clamp(NARROWEST, WIDEST).exp()) ** 2 + half_cell_mm2) for mm, log in widths)
        height = log_weight + (p * q * scales.length_mm**4).log() / 2
        terms = [
            -(p * v * v + q * u * u) / 2,
            (p - q) * u * v,
            -(p * u * u + q * v * v) / 2,
            q * along * u - p * across * v,
            q * along * v + p * across * u,
            height - (p * across**2 + q * along**2) / 2,
            found[:, -1:].expand_as(p),
        ]
        # The zeros are the flat term, and the ones take in the prior.
        factors = nn.functional.pad(nn.functional.pad(torch.stack(terms, 2), (0, 0, 0, 1)), (0, 1), value=1.0)
        logits = (factors @ torch.cat([self.powers, PRIOR_RATE * self.bias[None]])).clamp(min=LEAST_LOGIT)
        return logits.flatten(1).softmax(1).unflatten(1, (LINES + 1, -1)).sum(1)
