"""What `calibrate` came to, for its page and its results.json."""

from typing import TYPE_CHECKING, Any, NamedTuple

from psloc.ingest.raw.calibration import Calibration
from psloc.report.result import Row, entry

if TYPE_CHECKING:
    from psloc.ingest.raw.calibrate.spectra import SpectrumFit


class Attempt(NamedTuple):
    """`fits` is by crystal, with the film's under None. With a `failure`, the calibration is only to look at."""

    calibration: Calibration
    fits: "dict[int | None, SpectrumFit | None]"
    failure: str | None = None
    caution: str | None = None


class CalibrationSummary(Row):
    records: dict[str, Any] = entry("The records read, used and dropped")
    readout: dict[str, Any] | None = entry("The detector file's [readout], as measured", default=None)
    failure: str | None = entry("Why the calibration failed", default=None)
    channels: dict[str, int] | None = entry("After a failure, how many channels have each status", default=None)
