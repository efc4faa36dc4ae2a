"""A calibration file, and what it makes of the amplitudes.

A deposit E at z gives a bar's ends the amplitudes gain·E·exp(∓z/λ), so their product gives E and their ratio z.
"""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from psloc.core.description import Description
from psloc.core.errors import InputError
from psloc.data.dataset import reading
from psloc.data.output import PathLike
from psloc.data.provenance import read_versioned
from psloc.geometry.crystals import CrystalTable
from psloc.ingest.raw.channel_map import Channel, check_map
from psloc.readout.building import Built, Sums
from psloc.setup.detector import Detector
from psloc.setup.point_source import PointSource

CALIBRATION_FORMAT_VERSION = 1
MAX_BYTES = 50_000_000
# Far beyond what a fit can give, and well within single precision.
Gain = Annotated[float, Field(gt=1e-9, lt=1e9)]


class CalibratedChannel(Channel):
    """`gain` is in amplitude per keV, and its error is relative.

    `z_length_mm` is λ, and `delay_ns` is taken off the times.
    """

    status: Literal["ok", "hot", "few counts", "failed", "dead", "other end dead", "unused"]
    records: int = 0
    gain: Gain | None = None
    gain_error: float | None = None
    energy_fwhm: float | None = None
    energy_fwhm_error: float | None = None
    z_length_mm: float | None = Field(None, gt=0, lt=1e9)
    z_length_error_mm: float | None = None
    delay_ns: float = Field(0.0, ge=-1e6, le=1e6)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.gain and self.end in ("low", "high") and not self.z_length_mm:
            raise ValueError("a bar's end that has a gain needs z_length_mm")
        if not self.gain and self.status in ("ok", "hot"):
            raise ValueError(f"a channel that is {self.status} needs a gain")
        return self


class Drift(Description):
    """The crystals' common gain against time, over its mean. It is corrected only in the `run` that it is from."""

    run: tuple[int, int]
    significant: bool
    time_ps: tuple[Annotated[int, Field(ge=0, lt=2**63)], ...] = Field(min_length=1)
    gain: tuple[Gain, ...]
    error: tuple[float, ...]

    @model_validator(mode="after")
    def _a_curve(self) -> Self:
        if not len(self.time_ps) == len(self.gain) == len(self.error) or sorted(self.time_ps) != list(self.time_ps):
            raise ValueError("time_ps must rise, with a gain and an error for each time")
        return self


class Calibration(Description):
    """`detector` has the measured resolution and threshold, and lists as dead every crystal with no gain."""

    format_version: int = CALIBRATION_FORMAT_VERSION
    detector: Detector
    source: PointSource
    channels: tuple[CalibratedChannel, ...]
    drift: Drift | None = None
    # The identity of the run that it was made from, which a file may have only in `drift`.
    run: tuple[int, int] | None = None

    def is_from(self, identity: tuple[int, int]) -> bool:
        return identity == (self.drift.run if self.drift else self.run)

    @classmethod
    def load(cls, given: "PathLike | Calibration") -> "Calibration":
        """From a calibration file, or the folder that has it."""
        if isinstance(given, Calibration):
            return given
        path = Path(given) / "calibration.json" if Path(given).is_dir() else Path(given)
        if Path(given).is_dir() and not path.exists() and path.with_name("report.html").exists():
            raise InputError(f"{given} has no calibration.json: if calibrate failed, its report.html says why")
        with reading(path, "calibration"), path.open("rb") as file:
            text = file.read(MAX_BYTES)
        try:
            fields = read_versioned(text, str(path), CALIBRATION_FORMAT_VERSION)
        except RecursionError:
            raise InputError(f"{path} is nested too deeply to be a calibration") from None
        calibration = cls.parse(fields, f"{path} is damaged, or is not a calibration")
        check_map(calibration.channels, calibration.detector, str(path))
        if any(one.end == "trigger" and not one.gain for one in calibration.channels):
            raise InputError(f"{path} has no gain for the trigger")
        if not any(one.gain and one.crystal is not None for one in calibration.channels):
            raise InputError(f"{path} has no gain for any crystal")
        return calibration


class Amplitudes(NamedTuple):
    """A raw run's events, without the bars of which only one end fired. A crystal's one sensor counts as both ends."""

    events: Sums
    # For each hit, √(low·high) and ½ ln(high/low).
    mean: np.ndarray
    log_ratio: np.ndarray

    @classmethod
    def of(cls, events: Sums, geometry: CrystalTable) -> "Amplitudes":
        """From rows that have a high end's amplitude as `second`, and any other sensor's as `first`."""
        low_fired, high_fired = events.first > 0, events.second > 0
        events = events.where(low_fired & (high_fired | geometry.one_sensor[events.crystal]))
        low, high = events.first, np.where(events.second > 0, events.second, events.first)
        return cls(events, np.sqrt(low * high), np.log(high / low) / 2)


class Converter:
    """Amplitudes to keV and mm. `drift` is applied if given."""

    def __init__(self, calibration: Calibration, drift: Drift | None) -> None:
        self.geometry, self.drift = calibration.detector.geometry, drift
        low, high, self.length, self.delay = np.full((4, len(self.geometry)), np.nan, np.float32)
        self.film_gain = 1.0
        for one in calibration.channels:
            if one.end == "trigger":
                self.film_gain = one.gain or 1.0
            elif one.gain and one.crystal is not None:
                self.length[one.crystal], self.delay[one.crystal] = one.z_length_mm or 0.0, one.delay_ns
                for gains in {"low": [low], "high": [high]}.get(one.end, [low, high]):
                    gains[one.crystal] = one.gain
        self.gain, self.offset = np.sqrt(low * high), np.log(high / low) / 2
        self.dead = [*np.flatnonzero(np.isnan(self.gain)), *calibration.detector.readout.dead_crystals]

    def __call__(self, sums: Sums) -> Built:
        events, mean, log_ratio = Amplitudes.of(sums, self.geometry)
        crystal = events.crystal.astype(np.intp)
        energy = mean / self.gain[crystal]
        if self.drift:
            energy /= events.for_each_hit(np.interp(events.key, self.drift.time_ps, self.drift.gain))
        half = (self.geometry.extent_mm[:, 2] / 2).astype(np.float32)[crystal]
        z = (self.length[crystal] * (log_ratio - self.offset[crystal])).clip(-half, half)
        z += self.geometry.centre_mm[:, 2].astype(np.float32)[crystal]
        return events.built(energy, z, events.time_ns - self.delay[crystal], events.film / np.float32(self.film_gain))
