"""From events to lines of response in list mode: by a network, or from two crystals in an energy window."""

import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.pet.lines import CLASSES, ENDS, SIGMAS, USABLE, ByClass, LinesOfResponse, WidthClasses, count_of
from psloc.analyses.pet.timing import Clocked, clocked
from psloc.core.columns import MEASURED, Hits, without_pile_up
from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.data.output import writing
from psloc.data.running.chunks import run
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import results_of
from psloc.models.card import Model
from psloc.models.fingerprint import Fingerprint
from psloc.models.matching import model_for
from psloc.physics.constants import ELECTRON_KEV
from psloc.setup.detector import Detector

# The default window keeps 95% of the photopeak.
WINDOW_SIGMAS = 2.0
# One key sorts hits by event and then by falling energy, if its step between events is above any hit's energy.
_KEY_PER_EVENT, _MOST_KEV = 1e5, 9e4


def brightest_pair(events: pa.RecordBatch, detector: Detector, window_sigmas: float) -> LinesOfResponse:
    """Between the centres of the two brightest crystals, at their measured z, if both lie in the energy window."""
    hits, half_width_kev = Hits.of(events), window_sigmas * detector.peak_sigma_kev
    hits = hits.where(hits.energy_kev >= ELECTRON_KEV - half_width_kev)
    order = np.argsort(hits.row * _KEY_PER_EVENT - hits.energy_kev.clip(max=_MOST_KEV), kind="stable")
    # The padding is for a last event with fewer than two hits.
    pair = np.append(order, [-1, -1])[hits.offsets[:-1, None] + (0, 1)]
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


class ListMode(NamedTuple):
    """What imaging keeps of a scan, or of one chunk of it."""

    lines: ByClass
    events: int
    fingerprint: Fingerprint
    times: list[Clocked]


def _chunks(
    finder: LineFinder, classes: WidthClasses, data: Dataset, threads: int | None
) -> Generator[ListMode, None, None]:
    detector, runs = data.provenance.detector, data.provenance.runs

    def of_chunk(events: pa.RecordBatch) -> ListMode:
        lines = classes.split(find(without_pile_up(events)), detector)
        times = clocked(events, runs) if "time_ps" in data.columns else []
        return ListMode(lines, len(events), Fingerprint.of(events, detector), times)

    with finder.started(detector) as find:
        yield from run(of_chunk, data.chunks((*MEASURED, "time_ps", "pile_up")), data.rows, threads, "Finding lines")


def list_mode(
    data: Dataset, finder: LineFinder, classes: WidthClasses, execution: Execution, scratch: Path | None = None
) -> ListMode:
    """The lines wait in `scratch`, so that memory does not limit their number. Nameless files never outlive us."""
    scratch = scratch or Path(tempfile.gettempdir())
    events, fingerprint, times = 0, Fingerprint._make(0 for _ in Fingerprint._fields), []
    with ExitStack() as stack:
        with writing(scratch):
            files = [stack.enter_context(tempfile.TemporaryFile(dir=scratch, buffering=0)) for _ in range(CLASSES)]
        for chunk in results_of(partial(_chunks, finder, classes), data, execution, "Finding lines"):
            with writing(scratch):
                for file, own in zip(files, chunk.lines, strict=True):
                    own.tofile(file)
            events, fingerprint = events + chunk.events, fingerprint.plus(chunk.fingerprint)
            times += chunk.times
        mapped = [np.memmap(file, np.int16, "r+") if file.tell() else np.empty(0, np.int16) for file in files]
    lines = [np.asarray(own).reshape(-1, len(ENDS)) for own in mapped]
    if not count_of(lines):
        raise InputError(f"none of the {events:,} events in {data.name} gives a line of response through the bore")
    return ListMode(lines, events, fingerprint, times)
