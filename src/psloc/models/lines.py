"""The lines between an event's photons, which tell a network where two of them would have come from."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from psloc.physics.constants import LIGHT_MM_PER_NS
from psloc.setup.detector import Detector

# The three brightest photons, and the lines between them. A nuclear photon or the positron may be any one of the three.
PHOTONS = LINES = 3
# How many numbers `Lines.described` gives.
LINE_NUMBERS = 11 * LINES
# Hits are one photon's if they lie within this share of the detector's size, and this distance. Both are assumed.
SAME_PHOTON_SHARE, SAME_PHOTON_MM = 0.4, 60.0
# Floors on the resolutions, where a readout is described as perfect.
FINEST_MM, FINEST_NS = 0.5, 0.02


class Scales(NamedTuple):
    """A detector's size, and about how finely it places and times a hit."""

    length_mm: float
    resolution_mm: float
    sigma_ns: float

    @classmethod
    def of(cls, detector: Detector, length_mm: float) -> "Scales":
        sizes = (min(lattice.crystal_mm) for lattice in detector.geometry.lattices)
        resolution_mm = min(*sizes, *(3 * min(one.sigmas_mm) for one in detector.readouts))
        sigma_ns = min(one.time_sigma_ns for one in detector.readouts)
        return cls(length_mm, max(resolution_mm, FINEST_MM), max(sigma_ns, FINEST_NS))


class Lines(NamedTuple):
    """By event and line, in mm from the source.

    `middle` is where the time of flight puts the annihilation, and `along_mm` about how well. `lag_mm` is half the
    difference in the photons' paths, by their times. `energy` is by photon, and 0 for one that was not seen.
    """

    middle: Tensor
    direction: Tensor
    along_mm: Tensor
    lag_mm: Tensor
    energy: Tensor

    @classmethod
    def of(cls, point: Tensor, energy: Tensor, time_ns: Tensor, timed: Tensor, scales: Scales) -> "Lines":
        """From hits in falling order of energy. `point` is by event, hit and axis."""
        reach_mm = min(SAME_PHOTON_SHARE * scales.length_mm, SAME_PHOTON_MM)
        place_and_time, left = torch.cat([point, time_ns[..., None]], 2), energy
        photons, energies = list[Tensor](), []
        for _ in range(PHOTONS):
            is_left = (left > 0).float()
            brightest = (point * (is_left * (is_left.cumsum(1) == 1))[..., None]).sum(1, keepdim=True)
            own = left * ((point - brightest).square().sum(2) < reach_mm**2)
            total, left = own.sum(1, keepdim=True), left - own
            found = (place_and_time * own[..., None]).sum(1) / total.clamp(min=1e-6)
            # A second photon that was not seen lies opposite the first.
            unseen = photons[0] * found.new_tensor([-1, -1, -1, 1]) if photons else found
            photons.append(torch.where(total > 0, found, unseen))
            energies.append(total)
        # With no third photon, all the lines join the first two.
        first, second, third = photons
        starts = torch.stack([first, first, torch.where(energies[2] > 0, second, first)], 1)
        ends = torch.stack([second, *[torch.where(energies[2] > 0, third, second)] * 2], 1)

        half = (ends - starts) / 2
        half_mm = half[..., :3].square().sum(2).sqrt().clamp(min=scales.resolution_mm)
        direction, lag_mm = half[..., :3] / half_mm[..., None], -LIGHT_MM_PER_NS * half[..., 3]
        # The time of flight's Gaussian, times one as wide as the line is long.
        flight_mm = LIGHT_MM_PER_NS * scales.sigma_ns / math.sqrt(2)
        trust = timed[:, None] * (energies[1] > 0) * half_mm**2 / (half_mm**2 + flight_mm**2)
        shift_mm = torch.maximum(torch.minimum(trust * lag_mm, half_mm), -half_mm)
        middle = (starts + half)[..., :3] + shift_mm[..., None] * direction
        return cls(middle, direction, half_mm * (1 - trust).clamp(min=1e-6).sqrt(), lag_mm, torch.cat(energies, 1))

    def described(self, frame: Tensor, scales: Scales) -> Tensor:
        """Numbers of order one, as `frame` sees them."""
        middle, direction = (vectors @ frame.transpose(1, 2) for vectors in (self.middle, self.direction))
        along = (middle * direction).sum(2)
        from_source = (middle - along[..., None] * direction).square().sum(2).sqrt()
        values = [from_source / scales.resolution_mm, along / self.along_mm, self.lag_mm / scales.length_mm]
        each = torch.stack([*(torch.asinh(one) / 2 for one in values), self.energy, (self.energy > 0).float()], 2)
        return torch.cat([middle / scales.length_mm, direction, each], 2).flatten(1)
