"""The network over an event's list of hits, which any model that reads hits may stand on."""

import torch
from torch import Tensor, nn

from psloc.core.columns import XY
from psloc.models.card import Card
from psloc.models.lines import LINE_NUMBERS, Lines, Scales
from psloc.models.network import Padded
from psloc.models.places import size_mm
from psloc.physics.constants import ELECTRON_KEV, LIGHT_MM_PER_NS
from psloc.readout.topview import cut_window

PER_HIT, EMBEDDING = 32, 16
# Where a hit's energy stands among its numbers, after its position and direction.
_ENERGY = 6
# An event's frame brings its first hits, so weighted, furthest along this direction. The later hits only break ties, so
# that an event and its mirror image still meet in one frame.
_LEADING_WEIGHTS, _DIRECTION = (1, 0.01, 2e-4, 4e-6), (2.0, 1.0, 1.0)


def _sum_in_order(values: Tensor) -> Tensor:
    """Along the last axis. `sum` would group the terms, and so round them, by how many zeros pad them."""
    return nn.functional.pad(values, (1, 0)).cumsum(-1)[..., -1]


def _ranked(energy: Tensor) -> tuple[Tensor, Tensor]:
    """Largest first. Equal energies keep their order, whatever the padding, as they always do in ONNX."""
    if torch.compiler.is_exporting():
        return energy.sort(descending=True)
    return energy.sort(descending=True, stable=True)


class HitFeatures(nn.Module):
    """Ranks the hits by energy, turns the event into a standard frame, and describes it by numbers of order one.

    The frame is the symmetry that carries the brightest hit nearest to a fixed direction. Events that are images of
    one another thus look the same, and the network need not learn each of them.

    In a detector of arrays, positions count from the source, and the event's `Lines` are described too. Times count
    from the brightest hit, unless there is a film and they are to be `from_trigger`.
    """

    centre: Tensor
    pixel: Tensor
    frames: Tensor
    source_mm: Tensor

    def __init__(self, card: Card, slots: int, with_times: bool = False, from_trigger: bool = True) -> None:
        super().__init__()
        detector, geometry = card.detector, card.detector.geometry
        self.slots, self.with_times, self.inputs = slots, with_times, card.inputs
        self.window = None if card.cut == "none" else cut_window(detector, card.cut)
        self.has_film = card.inputs == "hits" and detector.trigger.kind == "film"
        self.from_trigger = from_trigger and not card.times_from_hits
        self.reads_z, self.reads_xy = "z_mm" in card.optional_columns, "x_mm" in card.optional_columns
        self.usual_threshold_kev = detector.readout.threshold_kev if detector.arrays else 0.0
        self.more_inputs: tuple[str, ...] = XY if self.reads_xy else ()
        self.scales = None if detector.crystals else Scales.of(detector, size_mm(detector, card.source.position_mm))
        self.length_mm = (
            self.scales.length_mm if self.scales else 1.5 * geometry.cavity_half_size_mm[0] + geometry.pitch_mm
        )
        self.per_hit, self.per_event = 9 + with_times, 9 + with_times + (LINE_NUMBERS if self.scales else 0)
        # It tells a square array's caps from its bars, and one array from another.
        kind = geometry.array / len(detector.parts) if self.scales else geometry.is_cap
        centre = torch.cat([torch.tensor(geometry.centre_mm), torch.tensor(kind)[:, None]], 1).float()
        self.register_buffer("pixel", torch.tensor(geometry.pixel), persistent=False)
        self.register_buffer("centre", centre, persistent=False)
        self.register_buffer("source_mm", torch.tensor(card.source.position_mm).float(), persistent=False)
        self.register_buffer("frames", torch.from_numpy(detector.symmetries(card.source.position_mm)), persistent=False)

    def _visible_energy(self, events: Padded) -> Tensor:
        """What the cut leaves. An image also sums each cap into the first hit of its pixel."""
        if self.window is None and self.inputs != "image":
            return events.energy_kev
        pixel = self.pixel[events.crystal]
        same = (pixel[:, :, None] == pixel[:, None, :]).float()
        summed = (same * events.energy_kev[:, None, :]).sum(2)
        energy = events.energy_kev
        if self.inputs == "image":
            energy = summed * (energy > 0) * (same.tril(-1).sum(2) == 0)
        return energy if self.window is None else energy * (summed > self.window[0]) * (summed <= self.window[1])

    def forward(self, events: Padded) -> tuple[Tensor, Tensor, Tensor]:
        """Numbers for each ranked hit, numbers for the event, and the index of its frame."""
        return self.with_lines(events)[:3]

    def with_lines(self, events: Padded) -> tuple[Tensor, Tensor, Tensor, Lines | None]:
        """Also the lines of a detector of arrays, in the detector's frame."""
        energy, order = _ranked(nn.functional.pad(self._visible_energy(events) / ELECTRON_KEV, (0, self.slots)))
        energy, order = energy[:, :-1], order[:, :-1].clamp(max=events.crystal.shape[1] - 1)
        lit = (energy > 0).float()
        x, y, z, kind = nn.functional.embedding(events.crystal.gather(1, order), self.centre).unbind(2)
        if self.reads_z:
            z = events.z_mm.gather(1, order)
        if self.reads_xy:
            x, y = events.x_mm.gather(1, order), events.y_mm.gather(1, order)
        point = torch.stack([x, y, z * float(self.inputs != "image")], 1)
        first, lines = slice(self.slots), None
        time_ns = events.time_ns.gather(1, order[:, first]) if self.with_times else torch.zeros_like(energy[:, first])
        if not self.from_trigger:
            time_ns = time_ns - time_ns[:, :1]
        if self.scales:
            point = point - self.source_mm[:, None]
            places = point[:, :, first].transpose(1, 2)
            lines = Lines.of(places, energy[:, first], time_ns, events.timed, self.scales)
            flight_ns = places.square().sum(2).sqrt() / LIGHT_MM_PER_NS
            time_ns = time_ns - flight_ns + (0 if self.from_trigger else flight_ns[:, :1])
        point = point * (lit / self.length_mm)[:, None]

        leading = (point[:, :, :4] * point.new_tensor(_LEADING_WEIGHTS)).sum(2)
        frame = (leading @ (self.frames.transpose(1, 2) @ point.new_tensor(_DIRECTION)).T).argmax(1)
        point = self.frames[frame] @ point

        # Hits beyond the last slot count through their summed energy and its moment.
        faint = energy[:, self.slots :]
        rest = _sum_in_order(point[:, :, self.slots :] * faint[:, None])
        film = events.trigger_kev * float(self.has_film)
        threshold = events.threshold_kev - self.usual_threshold_kev
        # The divisors only bring each number to order one.
        whole = [_sum_in_order(energy) / 2, _sum_in_order(faint), *rest.unbind(1)]
        whole += [(film / 50).sqrt(), torch.log(0.1 + film / 30), threshold / 30, lit.sum(1) / 4]

        point, energy, lit = point[:, :, first], energy[:, first], lit[:, first]
        direction = point / (point * point).sum(1, keepdim=True).clamp(min=1e-3).sqrt()
        each = [energy, energy.sqrt(), kind[:, first] * lit]
        if self.with_times:
            unit_ns = 1.5 * self.scales.sigma_ns if self.scales else 3
            each.append(torch.asinh(time_ns / unit_ns) * lit * events.timed[:, None] / 2)
            whole.append(events.timed)
        if self.scales and lines is not None:
            whole += lines.described(self.frames[frame], self.scales).unbind(1)
        return (
            torch.cat([point, direction, torch.stack(each, 1)], 1).transpose(1, 2).contiguous(),
            torch.stack(whole, 1),
            frame,
            lines,
        )

    @staticmethod
    def has_hits(whole: Tensor) -> Tensor:
        return whole[:, 0] > 0

    @staticmethod
    def is_lit(each: Tensor) -> Tensor:
        """By slot, whether a hit fills it."""
        return each[:, :, _ENERGY] > 0


class _Exchange(nn.Module):
    """Attention between hits.

    Its weights are not normalised, so a hit can add up the energy of those that belong to it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.query_and_key = nn.Linear(PER_HIT, 16)
        self.update = nn.Sequential(nn.Linear(2 * PER_HIT, 48), nn.SiLU(), nn.Linear(48, PER_HIT))

    def forward(self, hits: Tensor, lit: Tensor) -> Tensor:
        query, key = self.query_and_key(hits).chunk(2, 2)
        weight = torch.sigmoid(query @ key.transpose(1, 2)) * lit
        return hits + self.update(torch.cat([hits, weight @ hits], 2))


class Backbone(nn.Module):
    """Each hit is embedded alike, and learns of the others in `exchanges` rounds. The embeddings, in rank order, then
    pass through a residual network of `depth` layers."""

    def __init__(self, features: HitFeatures, width: int, depth: int, exchanges: int) -> None:
        super().__init__()
        self.embed, self.narrow = nn.Linear(features.per_hit, PER_HIT), nn.Linear(PER_HIT, EMBEDDING)
        self.exchanges = nn.ModuleList(_Exchange() for _ in range(exchanges))
        self.join = nn.Linear(features.slots * EMBEDDING + features.per_event, width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def forward(self, each: Tensor, whole: Tensor) -> Tensor:
        hits = nn.functional.silu(self.embed(each))
        for exchange in self.exchanges:
            hits = exchange(hits, HitFeatures.is_lit(each)[:, None].to(hits.dtype))
        hidden = nn.functional.silu(self.join(torch.cat([self.narrow(hits).flatten(1), whole.to(hits.dtype)], 1)))
        for layer in self.layers:
            hidden = hidden + nn.functional.silu(layer(hidden))
        return hidden
