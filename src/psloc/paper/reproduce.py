"""`reproduce`: the KAPAE paper from fresh events. Each step's output is kept, so that an interrupted run goes on."""

from psloc.core.options import EngineName, choose, whole_number
from psloc.data.arguments import checked
from psloc.data.output import PathLike
from psloc.data.running.chunks import thread_count
from psloc.data.running.resume import Study, Work
from psloc.paper.findings import ASSUMPTIONS, PUBLISHED, check_findings
from psloc.paper.outcome import SOURCES, Outcome
from psloc.paper.page import paper_page
from psloc.paper.result import PaperSettings, Reproduction

DEFAULT_DECAYS, PAPER_DECAYS = 400_000, 1_000_000
_STUDY = Study(
    kind="reproduction",
    settings_keys={"paper_scale", "engine", "seed"},
    step_names=r"(Na22|F18)-[\w+-]+\.(parquet|safetensors(\.checkpoint)?)",
    report_files=("results.csv", "counts.csv"),
)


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
    if events is None:
        events = PAPER_DECAYS if paper_scale else DEFAULT_DECAYS
    events, engine = whole_number("events", events, 1000, 10**7), choose("engine", engine, EngineName)
    threads = thread_count(threads)
    if engine == "geant4":
        from psloc.engines.geant4.data import worker_environment

        worker_environment()
    work = Work(_STUDY, output, {"events": events, "paper_scale": paper_scale, "engine": engine, "seed": seed}, force)
    settings = PaperSettings(**work.settings)
    outcomes = {source: Outcome(source, work.path, settings, threads) for source in SOURCES}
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
    paper_page(result, outcomes).write(output, result, force=True)
    result._report = work.finish().resolve()
    return result
