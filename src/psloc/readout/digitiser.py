"""`digitize`: true deposits to triggered, smeared events."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from psloc.description import differences
from psloc.detector.description import Detector
from psloc.detector.load import DetectorLike, load_detector
from psloc.errors import InputError
from psloc.events import Hits, numbers
from psloc.io.dataset import Data, Dataset
from psloc.io.output import Chunks, PathLike, check_output, deliver
from psloc.io.provenance import Step
from psloc.kernels.random import stage_key
from psloc.options import resolve_seed
from psloc.readout.smearing import Response, smear
from psloc.runner.chunks import run


class Digitiser:
    """A function from a chunk of deposits to a chunk of events. The seed also draws each crystal's gain."""

    def __init__(self, detector: Detector, seed: int, triggered: bool = True) -> None:
        readout, layout = detector.readout, detector.layout
        gain = np.exp(np.random.default_rng([seed, 1]).normal(0, readout.gain_spread, len(layout.exists)))
        gain[list(readout.dead_crystals)] = 0
        scalars = (detector.peak_sigma_kev, readout.z_sigma_mm, readout.time_sigma_ns)
        thresholds = (readout.threshold_kev, detector.trigger.threshold_kev if triggered else -1)
        by_crystal = (gain, layout.centre_mm[:, 2], ~layout.is_cap * layout.length_mm / 2)
        self.key = stage_key(seed, "digitize")
        self.response = Response._make(
            [
                *map(np.float32, scalars + thresholds),
                2 if triggered and detector.trigger.kind == "coincidence" else 0,
                *(values.astype(np.float32) for values in by_crystal),
            ]
        )

    def __call__(self, deposits: pa.RecordBatch) -> pa.RecordBatch:
        hits, timed = Hits.of(deposits), "time_ns" in deposits.schema.names
        time = numbers(deposits["time_ns"].flatten()) if timed else np.empty(0, np.float32)
        out, out_time = Hits(np.zeros_like(hits.offsets), *map(np.empty_like, hits[1:])), np.empty_like(hits.z_mm)
        rows, film = np.empty(hits.rows, np.int64), np.empty(hits.rows, np.float32)
        event, true_film = (_read_only(numbers(deposits[name])) for name in ("event", "trigger_kev"))
        true_hits = tuple(map(_read_only, (*hits, time)))
        kept = smear(self.response, self.key, event, true_film, true_hits, rows, film, (*out, out_time))

        out = out._replace(offsets=out.offsets[: kept + 1])
        measured = out.columns(out_time if timed else None) | {"trigger_kev": film[:kept]}
        # Other lists would no longer line up with the hits.
        carried = [field.name for field in deposits.schema if field.name in measured or not field.type.num_fields]
        return pa.record_batch(
            {name: measured[name] if name in measured else deposits[name].take(rows[:kept]) for name in carried}
        )


def _read_only(values: np.ndarray) -> np.ndarray:
    """Numba would compile once more for each mix of writable and read-only arrays."""
    view = values.view()
    view.flags.writeable = False
    return view


def digitize(
    deposits: Data,
    output: PathLike | None = None,
    *,
    detector: DetectorLike | None = None,
    seed: int | None = None,
    threads: int | None = None,
    force: bool = False,
) -> pa.Table | Path:
    """Smear energies, z and times, and keep the events that trigger, with their numbers.

    `detector` reads the same deposits out in another way: it may differ from the file's in `[readout]` and in the
    trigger's threshold. Returns the table or, with `output`, the path of the Parquet file.
    """
    data = Dataset(deposits, "deposits")
    described = data.provenance.detector
    if detector is not None:
        simulated, described = described, load_detector(detector)
        if changed := differences(described.hardware(), simulated.hardware()):
            raise InputError(f"only the readout can change after simulating, but {'; '.join(changed)}")
        described = described.model_copy(update={"positronium": simulated.positronium})
    # With no film in the data, every decay in it is taken to have triggered.
    seed, blind = resolve_seed(seed), "trigger_kev" in data.provenance.unmeasured
    check_output(output, force)
    step = Step(command="digitize", seed=seed, inputs=(data.label,))

    def triggered() -> Chunks:
        count = 0
        for events in run(
            Digitiser(described, seed, triggered=not blind), data.chunks(), data.rows, threads, "Digitising"
        ):
            count += len(events)
            yield events
        if not count:
            raise InputError(f"none of the {data.rows:,} decays in {data.name} triggers ({_trigger_rule(described)})")

    return deliver(triggered(), data.provenance.then("events", step, detector=described), output, force)


def _trigger_rule(detector: Detector) -> str:
    if detector.trigger.kind == "film":
        return f"the film must see over trigger.threshold_kev = {detector.trigger.threshold_kev:g}"
    return f"two crystals must see over readout.threshold_kev = {detector.readout.threshold_kev:g}"
