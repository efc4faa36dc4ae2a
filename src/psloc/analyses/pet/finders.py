"""From events to lines of response: a network's first interactions, or two crystals in an energy window."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.pet.lines import ENDS, SIGMAS, USABLE, LinesOfResponse
from psloc.core.columns import Hits
from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.models.card import Model
from psloc.models.matching import model_for
from psloc.physics.constants import ELECTRON_KEV
from psloc.setup.detector import Detector

# The default window keeps 95% of the photopeak.
WINDOW_SIGMAS = 2.0


def brightest_pair(events: pa.RecordBatch, detector: Detector, window_sigmas: float) -> LinesOfResponse:
    """Between the centres of the two brightest crystals, at their measured z, if both lie in the energy window."""
    hits, half_width_kev = Hits.of(events), window_sigmas * detector.peak_sigma_kev
    hits = hits.where(hits.energy_kev >= ELECTRON_KEV - half_width_kev)
    # One key sorts by event, and then by falling energy. The padding is for a last event with fewer than two hits.
    order = np.append(np.argsort(hits.row * 1e5 - hits.energy_kev.clip(max=9e4), kind="stable"), [-1, -1])
    pair = order[hits.offsets[:-1, None] + (0, 1)]
    energy, crystal, z = (np.append(values, 0)[pair] for values in (hits.energy_kev, hits.crystal, hits.z_mm))
    usable = (np.diff(hits.offsets) > 1) & (energy[:, 0] <= ELECTRON_KEV + half_width_kev)
    ends = detector.geometry.hit_points(crystal, z).reshape(-1, len(ENDS))
    return LinesOfResponse.of(usable, ends, np.ones((len(ends), len(SIGMAS))), detector)


class LineFinder(NamedTuple):
    """A network or, without a model, an energy window of so many σ on each side of 511 keV."""

    model: Model | None
    window_sigmas: float = WINDOW_SIGMAS

    @classmethod
    def named(cls, method: str | Path | Model, window_sigmas: float | None, data: Dataset) -> "LineFinder":
        """`learned` for the shipped model that fits, `window`, or a model."""
        name = str(method).lower()
        if name == "window":
            sigmas = WINDOW_SIGMAS if window_sigmas is None else window_sigmas
            if not 0 < sigmas <= 100 or not data.provenance.detector.peak_sigma_kev:
                raise InputError(f"the window needs a width from 0 to 100 σ, not {sigmas}, and a resolution above 0")
            return cls(None, sigmas)
        if window_sigmas is not None:
            raise InputError("only --method window has an energy window")
        if name != "learned" and not isinstance(method, Model) and not Path(method).exists():
            raise InputError(f"the method {str(method)!r} is not a model file, nor learned or window")
        return cls(model_for(data, "interactions" if name == "learned" else method, ("interactions",)))

    @property
    def settings(self) -> dict[str, Any]:
        """The entries of `FinderSettings`."""
        if self.model:
            return {"method": "learned", **self.model.identity}
        return {"method": "window", "window_sigmas": self.window_sigmas}

    @contextmanager
    def started(self, detector: Detector) -> Iterator[Callable[[pa.RecordBatch], LinesOfResponse]]:
        """Each thread that calls the function uses one core."""
        if self.model is None:
            yield partial(brightest_pair, detector=detector, window_sigmas=self.window_sigmas)
            return
        from psloc.analyses.pet.interactions import Interactions
        from psloc.models.network import torch_threads

        network = Interactions.restored(self.model)

        def find(events: pa.RecordBatch) -> LinesOfResponse:
            found = network.answers(events, detector.readout.threshold_kev)
            ends, sigma = (np.column_stack([found[name] for name in names]) for names in (ENDS, SIGMAS))
            return LinesOfResponse.of(found["probability"] > USABLE, ends, sigma, detector)

        with torch_threads(1):
            yield find
