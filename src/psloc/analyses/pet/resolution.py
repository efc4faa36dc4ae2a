"""How far an annihilation lies from its line. Lines fall into classes by their own σ, and each class has its blur."""

from typing import NamedTuple

import numpy as np

from psloc.analyses.pet.lines import Lines

# The shares of the lines at which one class ends: by σ across, and within each of those by σ along z.
# Lines beyond the last share across say next to nothing, and get numbers that no class has.
ACROSS, ALONG = (0.2, 0.4, 0.6, 0.75, 0.88), (0.7,)
CLASSES = len(ACROSS) * (len(ALONG) + 1)
_MOST_FITTED = 400_000


class Classes(NamedTuple):
    across_mm: np.ndarray
    along_mm: np.ndarray

    @classmethod
    def of(cls, sigma_mm: np.ndarray) -> "Classes":
        across = np.quantile(sigma_mm[:, 0], ACROSS)
        band = np.searchsorted(across, sigma_mm[:, 0])
        groups = (sigma_mm[band == number, 1] for number in range(len(ACROSS) + 1))
        return cls(across, np.array([np.quantile(group if len(group) else [0], ALONG) for group in groups]))

    def number(self, lines: Lines) -> np.ndarray:
        band = np.searchsorted(self.across_mm, lines.sigma_mm[:, 0])
        return (band * (len(ALONG) + 1) + (lines.sigma_mm[:, 1:] > self.along_mm[band]).sum(axis=1)).astype(np.int8)


class Resolution(NamedTuple):
    """By class, a narrow Gaussian and the share that lies in a wide one, each with a σ across and a σ along z.

    The wide one, the same for all, holds photons that scattered in the body, decays that overlapped, and wrong guesses.
    """

    core_mm: np.ndarray
    halo_mm: np.ndarray
    halo_share: np.ndarray
    # Of all the lines, those in each class.
    share: np.ndarray

    @classmethod
    def fitted(cls, number: np.ndarray, misses_mm2: np.ndarray) -> "Resolution":
        """By expectation and maximisation, from simulated lines' classes and their squared misses of the true
        points.
        """
        known = np.flatnonzero(np.isfinite(misses_mm2[:, 0]) & (number < CLASSES))[:_MOST_FITTED]
        number, squared = number[known].astype(np.intp), misses_mm2[known].T.astype(np.float32)
        typical, count = np.median(squared, axis=1) / 0.455, np.bincount(number, minlength=CLASSES)
        core, halo, share = np.tile(typical, (CLASSES, 1)), typical * (9, 4), np.full(CLASSES, 0.1)
        for _ in range(30):
            odds = np.log(share / (1 - share)) + 0.5 * np.log(core / halo).sum(axis=1)
            slopes = (0.5 / core - 0.5 / halo).astype(np.float32)
            exponent = odds.astype(np.float32)[number] + slopes[number, 0] * squared[0] + slopes[number, 1] * squared[1]
            narrow = 1 / (1 + np.exp(exponent.clip(max=50)))
            weight, *moments = (np.bincount(number, narrow * values, CLASSES) for values in (1, *squared))
            # A few imagined typical lines keep a rare class sensible.
            core = (np.transpose(moments) + 5 * typical) / (weight[:, None] + 5)
            halo = np.maximum((squared @ (1 - narrow) + typical) / (len(number) - weight.sum() + 1), core.max(axis=0))
            share = (count - weight + 1) / (count + 10)
        return cls(np.sqrt(core), np.sqrt(halo), share, count / count.sum())

    @property
    def typical_mm(self) -> np.ndarray:
        """The narrow σ, across and along, of the lines that tell most."""
        weight = self.share * (1 - self.halo_share) / self.core_mm[:, 0] ** 3
        return weight @ self.core_mm / weight.sum()
