"""`reproduce`: the KAPAE paper from fresh events. Each step's output is kept, so that an interrupted run goes on."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from psloc.analyses.locate.evaluate import held_out_in_common
from psloc.analyses.locate.locate import locate
from psloc.core.columns import numbers
from psloc.core.options import CUTS, EngineName, Inputs, choose, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Dataset
from psloc.data.output import PathLike
from psloc.data.running.chunks import thread_count
from psloc.data.running.resume import Study, Work
from psloc.engines.simulate import simulate
from psloc.models.card import TEST, Model, part_of
from psloc.models.train import train
from psloc.paper.findings import ASSUMPTIONS, PUBLISHED, Scored, check_findings
from psloc.paper.outcome import Outcome
from psloc.paper.page import paper_page
from psloc.paper.result import PaperSettings, Reproduction
from psloc.readout.digitize import digitize

SOURCES = ("Na22", "F18")
DEFAULT_DECAYS = 400_000
# The paper's decays of each source, and the events on which it tests.
PAPER_DECAYS, TEST_EVENTS = 1_000_000, 100_000
# Each posterior trains on this many times the CNNs' decays, fresh from the engine.
_FRESH_FACTOR = 4
_STUDY = Study(
    kind="reproduction",
    settings_keys={"paper_scale", "engine", "seed"},
    step_names=r"(Na22|F18)-[\w+-]+\.(parquet|safetensors(\.checkpoint)?)",
    report_files=("results.csv", "counts.csv"),
)


def _outcome(source: str, work: Path, settings: PaperSettings, threads: int) -> Outcome:
    seed = int(np.random.default_rng([settings.seed, SOURCES.index(source)]).integers(2**53))

    def kept(name: str, make: Callable[..., Any], *given: Any, **options: Any) -> Path:
        path = work / f"{source}-{name}"
        if not path.exists():
            logging.getLogger("psloc").info("Making %s", path.name)
            # With `force`, a training starts again if its checkpoint is of no use.
            make(*given, path, seed=seed, threads=threads, force=True, **options)
        return path

    deposits = kept("deposits.parquet", simulate, source, settings.events, engine=settings.engine, decay="2gamma")
    events = kept("events.parquet", digitize, deposits)
    data = Dataset(events)
    table = data.read()
    test = table.filter(pa.array(part_of(numbers(table["event"]), seed) == TEST)).slice(0, TEST_EVENTS)

    def scored(methods: dict[str, Any], **options: Any) -> dict[str, Any]:
        located = [Dataset(locate(test, method=method, threads=threads, **options)) for method in methods.values()]
        return dict(zip(methods, held_out_in_common(located), strict=True))

    def trained(name: str, data: Path | None, **options: Any) -> Model:
        return Model.load(kept(f"{name}.safetensors", train, data, try_faults=False, check=False, **options))

    recipe = "paper" if settings.paper_scale else "quick"
    cnns = {cut: trained(f"cnn-{cut}", events, model="cnn", cut=cut, recipe=recipe) for cut in CUTS}
    by_cut: Scored = {cut: scored({"centre": "centre", "kmeans": "kmeans", "cnn": cnns[cut]}, cut=cut) for cut in CUTS}
    fresh = {"source": source, "decays": _FRESH_FACTOR * settings.events}
    posteriors = {inputs: trained(f"posterior-{inputs}", None, inputs=inputs, **fresh) for inputs in get_args(Inputs)}
    by_inputs = scored({"centre": "centre", "cnn": cnns["upper"], **posteriors, "shipped": "posterior"})
    return Outcome(source, seed, Dataset(deposits), data, cnns, by_cut, by_inputs)


def _measured(settings: PaperSettings, outcomes: Mapping[str, Outcome]) -> Reproduction:
    result = Reproduction(
        settings=settings,
        rmse=[row for outcome in outcomes.values() for row in outcome.cut_scores()],
        published=PUBLISHED,
        counts=[outcome.counts() for outcome in outcomes.values()],
        findings=check_findings({source: outcome.by_cut for source, outcome in outcomes.items()}),
        inputs=[row for outcome in outcomes.values() for row in outcome.input_scores()],
        spectra={source: outcome.spectrum() for source, outcome in outcomes.items()},
        loss_curves={s: {cut: m.card.training["curve"] for cut, m in o.cnns.items()} for s, o in outcomes.items()},
        assumptions=ASSUMPTIONS,
    )
    result._maps = {source: outcome.maps() for source, outcome in outcomes.items()}
    return result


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
) -> Reproduction:
    """Simulate `events` decays of each source, train and score every method, and write a report in `output`, a folder.

    `paper_scale` takes a million decays and the paper's own training recipe, which needs hours. Returns what
    `results.json` holds.
    """
    default = PAPER_DECAYS if paper_scale else DEFAULT_DECAYS
    asked = {
        "events": whole_number("events", default if events is None else events, 1000, 10**7),
        "paper_scale": paper_scale,
        "engine": choose("engine", engine, EngineName),
        "seed": seed,
    }
    threads = thread_count(threads)
    if asked["engine"] == "geant4":
        from psloc.engines.geant4.data import worker_environment

        worker_environment()
    work = Work(_STUDY, output, asked, force)
    settings = PaperSettings(**work.settings)
    outcomes = {source: _outcome(source, work.path, settings, threads) for source in SOURCES}
    result = _measured(settings, outcomes)
    paper_page(result, outcomes).write(output, result, force=True)
    result._report = work.finish().resolve()
    return result
