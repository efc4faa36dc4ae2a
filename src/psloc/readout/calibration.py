"""A calibration file, and what it makes of the amplitudes.

A deposit E at z gives a bar's ends the amplitudes gain·E·exp(∓z/λ), so their product gives E and their ratio z.
"""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from psloc.description import Description
from psloc.detector.description import Detector
from psloc.errors import InputError
from psloc.events import Hits
from psloc.io.channel_map import Channel, check_map
from psloc.io.dataset import reading
from psloc.io.output import PathLike
from psloc.io.provenance import read_versioned
from psloc.readout.building import Built
from psloc.sources.point import PointSource

CALIBRATION_FORMAT_VERSION = 1
MAX_BYTES = 50_000_000


class CalibratedChannel(Channel):
    """`gain` is in amplitude per keV, and its error is relative.

    `z_length_mm` is λ, and `delay_ns` is taken off the times.
    """

    status: Literal["ok", "hot", "few counts", "failed", "dead", "other end dead", "unused"]
    records: int = 0
    gain: float | None = Field(None, gt=0)
    gain_error: float | None = None
    energy_fwhm: float | None = None
    energy_fwhm_error: float | None = None
    z_length_mm: float | None = None
    z_length_error_mm: float | None = None
    delay_ns: float = 0.0


class Drift(Description):
    """The crystals' common gain against time, over its mean. It is corrected only in the `run` that it is from."""

    run: tuple[int, int]
    significant: bool
    time_ps: tuple[int, ...]
    gain: tuple[float, ...]
    error: tuple[float, ...]


class Calibration(Description):
    """`detector` has the measured resolution and threshold, and lists as dead every crystal with no gain."""

    format_version: int = CALIBRATION_FORMAT_VERSION
    detector: Detector
    source: PointSource
    channels: tuple[CalibratedChannel, ...]
    drift: Drift | None = None

    @classmethod
    def load(cls, given: "PathLike | Calibration") -> "Calibration":
        """From a calibration file, or the folder that has it."""
        if isinstance(given, Calibration):
            return given
        path = Path(given) / "calibration.json" if Path(given).is_dir() else Path(given)
        with reading(path, "calibration"), path.open("rb") as file:
            calibration = cls.parse(
                read_versioned(file.read(MAX_BYTES), str(path), CALIBRATION_FORMAT_VERSION), str(path)
            )
        check_map(calibration.channels, calibration.detector, str(path))
        if any(one.end == "trigger" and not one.gain for one in calibration.channels):
            raise InputError(f"{path} has no gain for the trigger")
        return calibration


def amplitudes(built: Built, detector: Detector) -> tuple[Built, np.ndarray, np.ndarray]:
    """Without the bars of which only one end fired: the events, each hit's mean amplitude, and ½ ln(high/low)."""
    built = built.where(
        detector.layout.is_cap[built.hits.crystal] | ((built.hits.energy_kev > 0) & (built.hits.z_mm > 0))
    )
    low = built.hits.energy_kev
    high = np.where(built.hits.z_mm > 0, built.hits.z_mm, low)
    return built, np.sqrt(low * high), np.log(high / low) / 2


class Converter:
    """Amplitudes to keV and mm. `drift` is applied if given."""

    def __init__(self, calibration: Calibration, drift: Drift | None) -> None:
        self.detector, self.drift = calibration.detector, drift
        low, high, self.length, self.delay = np.full((4, len(self.detector.layout.exists)), np.nan, np.float32)
        self.film_gain = 1.0
        for one in calibration.channels:
            if one.end == "trigger":
                self.film_gain = one.gain or 1.0
            elif one.gain and one.crystal is not None:
                self.length[one.crystal], self.delay[one.crystal] = one.z_length_mm or 0.0, one.delay_ns
                for gains in {"low": [low], "high": [high]}.get(one.end, [low, high]):
                    gains[one.crystal] = one.gain
        self.gain, self.offset = np.sqrt(low * high), np.log(high / low) / 2
        self.dead = [*np.flatnonzero(np.isnan(self.gain)), *self.detector.readout.dead_crystals]

    def __call__(self, built: Built) -> Built:
        built, mean, ratio = amplitudes(built, self.detector)
        crystal, layout = built.hits.crystal.astype(np.intp), self.detector.layout
        energy = mean / self.gain[crystal]
        if self.drift:
            energy /= np.interp(built.key, self.drift.time_ps, self.drift.gain)[built.hits.row]
        half = np.float32(self.detector.crystals.length_mm / 2)
        z = (self.length[crystal] * (ratio - self.offset[crystal])).clip(-half, half)
        z += layout.centre_mm[:, 2].astype(np.float32)[crystal]
        hits = Hits(built.hits.offsets, built.hits.crystal, energy, z)
        return built._replace(
            hits=hits, time_ns=built.time_ns - self.delay[crystal], film=built.film / np.float32(self.film_gain)
        )
