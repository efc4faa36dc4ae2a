"""`reproduce`: the KAPAE paper from fresh events. Each step's output is kept, so that an interrupted run goes on."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from psloc.analyses.locate.locate import locate
from psloc.analyses.locate.scores import held_out_in_common
from psloc.core.columns import numbers
from psloc.core.options import CUTS, EngineName, Inputs, choose, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Dataset
from psloc.data.output import PathLike
from psloc.data.running.chunks import thread_count
from psloc.data.running.work import Study, Work
from psloc.engines.simulate import simulate
from psloc.models.card import Model
from psloc.models.split import TEST, part_of
from psloc.models.train import train
from psloc.paper.findings import Scored
from psloc.paper.page import Outcome, write_paper_report
from psloc.readout.digitize import digitize

SOURCES = ("Na22", "F18")
DEFAULT_DECAYS, PAPER_DECAYS, TEST_EVENTS = 400_000, 1_000_000, 100_000
_STUDY = Study(
    kind="reproduction",
    settings_keys={"paper_scale", "engine", "seed"},
    step_names=r"(Na22|F18)-[\w+-]+\.(parquet|safetensors(\.checkpoint)?)",
    report_files=("results.csv", "counts.csv"),
)


def _study(source: str, work: Path, settings: dict[str, Any], threads: int) -> Outcome:
    seed = int(np.random.default_rng([settings["seed"], SOURCES.index(source)]).integers(2**53))

    def kept(name: str, make: Callable[..., Any], *given: Any, **options: Any) -> Path:
        path = work / f"{source}-{name}"
        if not path.exists():
            logging.getLogger("psloc").info("Making %s", path.name)
            make(*given, path, seed=seed, threads=threads, **options)
        return path

    deposits = kept("deposits.parquet", simulate, source, settings["events"], engine=settings["engine"], decay="2gamma")
    events = kept("events.parquet", digitize, deposits)
    data = Dataset(events)
    table = data.read()
    test = table.filter(pa.array(part_of(numbers(table["event"]), seed) == TEST)).slice(0, TEST_EVENTS)

    def scored(methods: dict[str, Any], **options: Any) -> dict[str, Any]:
        located = [Dataset(locate(test, method=method, threads=threads, **options)) for method in methods.values()]
        return dict(zip(methods, held_out_in_common(located), strict=True))

    def trained(name: str, data: Path | None, **options: Any) -> Model:
        return Model.load(kept(f"{name}.safetensors", train, data, try_faults=False, check=False, **options))

    recipe = "paper" if settings["paper_scale"] else "quick"
    cnns = {cut: trained(f"cnn-{cut}", events, model="cnn", cut=cut, recipe=recipe) for cut in CUTS}
    by_cut: Scored = {cut: scored({"centre": "centre", "kmeans": "kmeans", "cnn": cnns[cut]}, cut=cut) for cut in CUTS}
    fresh = {"source": source, "decays": 4 * settings["events"]}
    ladder = {inputs: trained(f"posterior-{inputs}", None, inputs=inputs, **fresh) for inputs in get_args(Inputs)}
    beyond = scored({"centre": "centre", "cnn": cnns["upper"], **ladder, "shipped": "posterior"})
    return Outcome(Dataset(deposits), data, seed, cnns, by_cut, beyond)


@checked
def reproduce(
    output: PathLike,
    *,
    events: float | None = None,
    paper_scale: bool = False,
    engine: EngineName = "fast",
    seed: int | None = None,
    threads: int | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Simulate `events` decays of each source, train and score every method, and write the report in the folder
    `output`.

    `paper_scale` takes a million decays and the paper's own training recipe, which needs hours. Returns what
    `results.json` holds.
    """
    decays = (PAPER_DECAYS if paper_scale else DEFAULT_DECAYS) if events is None else events
    settings = {
        "events": whole_number("events", decays, 1000, 10**7),
        "paper_scale": bool(paper_scale),
        "engine": choose("engine", engine, EngineName),
        "seed": seed,
    }
    folder, threads = Path(output), thread_count(threads)
    if settings["engine"] == "geant4":
        from psloc.engines.geant4.data import worker_environment

        worker_environment()
    work = Work(_STUDY, folder, settings, force)
    outcomes = {source: _study(source, work.path, work.settings, threads) for source in SOURCES}
    results = write_paper_report(folder, work.settings, outcomes)
    work.finish()
    return results
