"""The conditions under which a table's events were taken, which every step carries on."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import Field

from psloc.core.description import Description
from psloc.data.runs import Run


class Conditions(Description):
    """The detector, the source and the decay mode stand beside these in a `Provenance`."""

    # The coincidence window that events were built with, if it was not the default.
    window_ns: float | None = Field(None, gt=0, le=1e6)
    # Whether the hits are those of the delayed window.
    delayed: bool = False
    # Whether the events are a digitiser's, through a calibration.
    calibrated: bool = False
    # Whether nobody stated the source, so that it is only that of the calibration run.
    source_assumed: bool = False
    # A simulated phantom's own activity, for `digitize`. It is truth, and no analysis reads it.
    activity_bq: float | None = Field(None, ge=0)
    # Whether the activity was held steady, in place of decaying.
    steady: bool = False
    # Whether an import laid the clocks of several runs end to end, so that the time between them is not known.
    clocks_moved: bool = False
    # The share of the decays that selections had kept before the runs were counted, or None if that is not known.
    kept_before: float | None = Field(1.0, gt=0)
    # In the order of their event numbers.
    runs: tuple[Run, ...] = ()

    @classmethod
    def from_settings(cls, steps: Iterable[Mapping[str, Any]], where: str) -> Self:
        """For a table of psloc 0.1.0, which has its conditions only among the settings of its steps."""
        found = {key: value for step in steps for key, value in step.items() if key in cls.model_fields and value}
        return cls.parse(found | {"source_assumed": found.get("calibrated", False)}, where)

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)
