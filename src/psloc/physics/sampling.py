"""Distributions turned into tables that one random index can sample."""

import numpy as np


def running_integral(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The trapezoid rule's integral from the first point to each point, along the last axis."""
    pieces = (values[..., 1:] + values[..., :-1]) / 2 * np.diff(x)
    return np.cumulative_sum(pieces, axis=-1, include_initial=True)


def quantiles(x: np.ndarray, density: np.ndarray, count: int) -> np.ndarray:
    """For each row of `density`, the `count` + 1 edges of equally likely slices of `x`."""
    shares = np.linspace(0, 1, count + 1)
    return np.array([np.interp(shares * row[-1], row, x) for row in abs(running_integral(density, x))])


def bin_means(values: np.ndarray, chance: np.ndarray, count: int) -> np.ndarray:
    """The mean of each of `count` equally likely slices of a distribution. Drawing among them keeps its mean."""
    cumulative = np.append(0, np.cumsum(chance))
    moment = np.append(0, np.cumsum(chance * values))
    return np.diff(np.interp(np.linspace(0, cumulative[-1], count + 1), cumulative, moment)) * count / cumulative[-1]
