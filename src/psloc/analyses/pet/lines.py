"""Lines of response (LORs), and their point spread function (PSF): how far an annihilation lies from its line."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import true_positions
from psloc.setup.detector import Detector

ENDS = tuple(f"{axis}{end}_mm" for end in (1, 2) for axis in "xyz")
SIGMAS = ("sigma_across_mm", "sigma_along_mm")
# A learned line is left out unless it is more likely than not to pass through its annihilation.
USABLE = 0.5
# In pitches, the least distance between the ends in x and y: just under that of neighbouring crystals.
_LEAST_SPAN = 0.9
# In half widths of the bore, the furthest that a line passes from the axis: just beyond the corners, at √2.
_FIELD_OF_VIEW = 1.5
# Ends are packed as int16. The detector's half size takes half of that range, which leaves room for a z beyond its end.
_UNITS_IN_HALF_SIZE, _MOST_UNITS = 16_000, 32_000
# The quantiles at which a class ends: of σ across, and within each of those bands, of σ along z.
# Lines beyond the last quantile across say next to nothing, and get numbers that no class has.
_ACROSS, _ALONG = (0.2, 0.4, 0.6, 0.75, 0.88), (0.7,)
CLASSES = len(_ACROSS) * (len(_ALONG) + 1)
# These bound the fit's time.
_MOST_FITTED, _ITERATIONS = 400_000, 30
# The median of χ² with one degree of freedom.
_MEDIAN_CHI2 = 0.455
# The fit starts from a halo with this share, and these multiples of the typical variances across and along z.
_FIRST_HALO_SHARE, _FIRST_HALO = 0.1, (9, 4)
# Priors for a rare class: so many typical lines in its core, and one line of so many in its halo.
_PRIOR_CORE_LINES, _PRIOR_LINES = 5, 10

# For each of the `WidthClasses`, rows of packed ends.
ByClass = Sequence[np.ndarray]


class LinesOfResponse(NamedTuple):
    """Of those events in a chunk that have one: their rows, the `ENDS`, and their expected σ across and along z."""

    row: np.ndarray
    ends: np.ndarray
    sigma_mm: np.ndarray

    @classmethod
    def of(cls, usable: np.ndarray, ends: np.ndarray, sigma_mm: np.ndarray, detector: Detector) -> "LinesOfResponse":
        """The usable ones that cross the field of view."""
        geometry, (start, end) = detector.geometry, np.hsplit(ends, 2)
        from_axis = np.sqrt(squared_misses(start, end, 0)[0])
        apart = np.hypot(*(end[:, :2] - start[:, :2]).T) > _LEAST_SPAN * geometry.pitch_mm
        row = np.flatnonzero(usable & apart & (from_axis < _FIELD_OF_VIEW * geometry.cavity_half_size_mm[0]))
        return cls(row, ends[row].astype(np.float32), sigma_mm[row].astype(np.float32))

    def misses_mm2(self, events: pa.RecordBatch) -> np.ndarray:
        """The `squared_misses` of the true annihilations, as two columns."""
        start, end = np.hsplit(self.ends, 2)
        return np.column_stack(squared_misses(start, end, true_positions(events)[self.row]))


def squared_misses(start: Any, end: Any, point: Any) -> tuple[Any, Any]:
    """How far points lie from their lines, squared: in x and y, and then along z. For arrays and for tensors."""
    span, offset = end - start, point - start
    along = (offset[:, :2] * span[:, :2]).sum(1) / ((span[:, :2] ** 2).sum(1) + 1e-4)
    squares = (offset - along.clip(0, 1)[:, None] * span) ** 2
    return squares[:, 0] + squares[:, 1], squares[:, 2]


def unit_mm(detector: Detector) -> float:
    """Packed ends are multiples of this."""
    return max(detector.geometry.half_size_mm) / _UNITS_IN_HALF_SIZE


def count_of(lines: ByClass) -> int:
    return sum(map(len, lines))


def every_nth(lines: ByClass, n: int) -> ByClass:
    return [np.ascontiguousarray(own[::n]) for own in lines]


class WidthClasses(NamedTuple):
    """The edges that sort lines by their expected σ."""

    across_mm: np.ndarray
    along_mm: np.ndarray

    @classmethod
    def of(cls, lines: LinesOfResponse) -> "WidthClasses":
        across, along = lines.sigma_mm.T
        edges = np.quantile(across, _ACROSS)
        band = np.searchsorted(edges, across)
        groups = (along[band == number] for number in range(len(_ACROSS) + 1))
        return cls(edges, np.array([np.quantile(group if len(group) else [0], _ALONG) for group in groups]))

    def number(self, lines: LinesOfResponse) -> np.ndarray:
        across, along = lines.sigma_mm.T
        band = np.searchsorted(self.across_mm, across)
        return (band * (len(_ALONG) + 1) + (along[:, None] > self.along_mm[band]).sum(axis=1)).astype(np.int8)

    def split(self, lines: LinesOfResponse, detector: Detector) -> ByClass:
        packed = np.rint(lines.ends / unit_mm(detector)).clip(-_MOST_UNITS, _MOST_UNITS).astype(np.int16)
        number = self.number(lines)
        return [packed[number == one] for one in range(CLASSES)]


class Psf(NamedTuple):
    """For each class a narrow Gaussian, the core, and a share in a wide one, the halo. Each σ is across and along z.

    The halo, the same for all, holds photons that scattered in the body, randoms, and wrongly chosen crystals.
    """

    core_mm: np.ndarray
    halo_mm: np.ndarray
    halo_share: np.ndarray
    # Of all the lines, those in each class.
    class_share: np.ndarray

    @classmethod
    def fitted(cls, number: np.ndarray, misses_mm2: np.ndarray) -> "Psf":
        """By expectation maximisation, from simulated lines' classes and their squared misses of the truth."""
        known = np.flatnonzero(np.isfinite(misses_mm2[:, 0]) & (number < CLASSES))[:_MOST_FITTED]
        number, squared = number[known].astype(np.intp), misses_mm2[known].T.astype(np.float32)
        typical, count = np.median(squared, axis=1) / _MEDIAN_CHI2, np.bincount(number, minlength=CLASSES)
        core, halo, share = np.tile(typical, (CLASSES, 1)), typical * _FIRST_HALO, np.full(CLASSES, _FIRST_HALO_SHARE)
        for _ in range(_ITERATIONS):
            odds = np.log(share / (1 - share)) + 0.5 * np.log(core / halo).sum(axis=1)
            slopes = (0.5 / core - 0.5 / halo).astype(np.float32)
            exponent = odds.astype(np.float32)[number] + slopes[number, 0] * squared[0] + slopes[number, 1] * squared[1]
            in_core = 1 / (1 + np.exp(exponent.clip(max=50)))
            weight, *moments = (np.bincount(number, in_core * values, CLASSES) for values in (1, *squared))
            core = (np.transpose(moments) + _PRIOR_CORE_LINES * typical) / (weight[:, None] + _PRIOR_CORE_LINES)
            halo = np.maximum((squared @ (1 - in_core) + typical) / (len(number) - weight.sum() + 1), core.max(axis=0))
            share = (count - weight + 1) / (count + _PRIOR_LINES)
        return cls(np.sqrt(core), np.sqrt(halo), share, count / count.sum())

    @property
    def sigma_mm(self) -> np.ndarray:
        """The cores' mean σ, across and along z, weighted towards the sharp lines, which say most about a position."""
        weight = self.class_share * (1 - self.halo_share) / self.core_mm[:, 0] ** 3
        return weight @ self.core_mm / weight.sum()
