"""A calibration: each channel's gain, resolution, z scale and delay, and the detector as they show it to be."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from psloc.core.description import Description, added
from psloc.core.errors import InputError
from psloc.data.calibration_file import FORMAT_VERSION, read_calibration
from psloc.data.output import PathLike
from psloc.ingest.raw.channel_map import Channel, check_map
from psloc.report.result import Shown, TextRows
from psloc.setup.detector import Detector
from psloc.setup.source import Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Far beyond what a fit can give, and well within single precision.
Gain = Annotated[float, Field(gt=1e-9, lt=1e9)]


class CalibratedChannel(Channel):
    """`gain` is in amplitude per keV, with a relative error. `z_length_mm` is λ. `delay_ns` is taken off the times."""

    status: Literal["ok", "hot", "few counts", "failed", "dead", "other end dead", "unused"]
    records: int = 0
    gain: Gain | None = None
    gain_error: float | None = None
    energy_fwhm: float | None = None
    energy_fwhm_error: float | None = None
    z_length_mm: float | None = Field(None, gt=0, lt=1e9)
    z_length_error_mm: float | None = None
    delay_ns: float = Field(0.0, ge=-1e6, le=1e6)
    delay_error_ns: float | None = added(None)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.gain and self.is_bar_end and not self.z_length_mm:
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


def _span(of_arrays: list[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(end(of_arrays), form) for end in (min, max)))


class Calibration(Shown, Description):
    """`detector` has the measured resolution and threshold, and lists as dead every crystal with no gain."""

    format_version: int = FORMAT_VERSION
    detector: Detector
    source: Source
    channels: tuple[CalibratedChannel, ...]
    drift: Drift | None = None
    # The identity of the run that it was made from, which a file may have only in `drift`.
    run: tuple[int, int] | None = None

    @field_validator("source", mode="before")
    @classmethod
    def _a_point_unless_stated(cls, given: Any) -> Any:
        return {"kind": "point"} | given if isinstance(given, dict) else given

    def is_from(self, identity: tuple[int, int]) -> bool:
        return identity == (self.drift.run if self.drift else self.run)

    @classmethod
    def load(cls, given: "PathLike | Calibration") -> "Calibration":
        """From a calibration file, or the folder that has it."""
        if isinstance(given, Calibration):
            return given
        fields, path = read_calibration(Path(given))
        calibration = cls.parse(fields, f"{path} is damaged, or is not a calibration")
        check_map(calibration.channels, calibration.detector, str(path))
        if calibration.trigger_failed:
            raise InputError(f"{path} has no gain for the trigger")
        if not calibration.live_crystals:
            raise InputError(f"{path} has no gain for any crystal")
        return calibration

    @property
    def live_crystals(self) -> list[int]:
        return sorted({one.crystal for one in self.channels if one.gain and one.crystal is not None})

    @property
    def trigger_failed(self) -> bool:
        return any(one.end == "trigger" and not one.gain for one in self.channels)

    @property
    def statuses(self) -> Counter[str]:
        return Counter(one.status for one in self.channels)

    def table(self) -> TextRows:
        fitted = [one for one in self.channels if one.gain and one.crystal is not None]
        quantities = [
            ("Gain (amplitude per keV)", ".4g", [one.gain for one in fitted if one.gain]),
            ("Resolution (FWHM)", ".1%", [one.energy_fwhm for one in fitted if one.energy_fwhm]),
            ("z scale λ (mm)", ".0f", [one.z_length_mm for one in fitted if one.z_length_mm]),
            ("Delay (ns)", "z.2f", [one.delay_ns for one in fitted]),
        ]
        columns = {"Median": 0.5, "Lowest": 0, "Highest": 1}
        return [
            {"Crystals' channels": name} | {head: format(np.quantile(values, at), form) for head, at in columns.items()}
            for name, form, values in quantities
            if values
        ]

    def notes(self) -> list[str]:
        drift = "No drift is seen."
        if self.drift and self.drift.significant:
            drift = f"The gain drifts by {np.ptp(self.drift.gain):.1%}, which import corrects for this run."
        readouts = self.detector.readouts
        thresholds = _span([one.threshold_kev for one in readouts], "g")
        untimed = {one.crystal for one in self.channels if one.gain and one.delay_error_ns is None}
        few = f"{len(untimed):,} crystals have too few coincidences to be timed against the rest."
        return [
            *([few] if untimed and not self.detector.film_half_mm else []),
            f"The threshold is about {thresholds} keV. {drift}",
            f"{', '.join(f'{count} {status}' for status, count in self.statuses.items())} channels",
            f"{_span([one.energy_fwhm or 0 for one in readouts], '.1%')} FWHM at 511 keV.",
        ]

    def figure(self) -> "Figure":
        from psloc.ingest.raw.calibrate.page import overview

        return overview(self)

    def __repr__(self) -> str:
        crystals = f"{len(self.live_crystals)} of {len(self.detector.geometry.numbers)} crystals"
        return f"Calibration({self.source} in {self.detector.name!r}, {crystals}, {self.detector.energy_fwhm:.1%} FWHM)"
