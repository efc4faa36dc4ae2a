"""The ways from events to lines: a network's first interactions, or the two brightest crystals in an energy window."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.pet.corrections import Finder
from psloc.analyses.pet.lines import ENDS, SIGMAS, USABLE, Lines, brightest_pair
from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.models.card import Model
from psloc.models.guard import model_for
from psloc.setup.detector import Detector


class Method(NamedTuple):
    """Without a model, the window is so many σ on each side of 511 keV."""

    model: Model | None
    window_sigmas: float = 2.0

    @classmethod
    def named(cls, method: str | Path | Model, window_sigmas: float | None, data: Dataset) -> "Method":
        """`learned` for the shipped model that fits, `window`, or a model."""
        name = str(method).lower()
        if name == "window":
            sigmas = 2.0 if window_sigmas is None else window_sigmas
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
        return (
            {"method": "learned", **self.model.identity}
            if self.model
            else {"method": "window", "window_sigmas": self.window_sigmas}
        )

    @contextmanager
    def finder(self, detector: Detector) -> Iterator[Finder]:
        """Each thread that calls it uses one core."""
        if self.model is None:
            yield partial(brightest_pair, detector=detector, window_sigmas=self.window_sigmas)
            return
        from psloc.analyses.pet.interactions import Interactions
        from psloc.models.network import torch_threads

        network = Interactions.restored(self.model)

        def find(events: pa.RecordBatch) -> Lines:
            found = network.answers(events, detector.readout.threshold_kev)
            ends, sigma = (np.column_stack([found[name] for name in names]) for names in (ENDS, SIGMAS))
            return Lines.of(found["probability"] > USABLE, ends, sigma, detector)

        with torch_threads(1):
            yield find
