"""`scanner`: the figures by which PET designs are compared."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from psloc.analyses.pet.finders import LineFinder
from psloc.analyses.pet.grid import Grid
from psloc.analyses.pet.imager import Imager
from psloc.analyses.pet.task import require_imaging
from psloc.core.errors import InputError
from psloc.core.options import as_list, resolve_seed, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Dataset
from psloc.data.output import PathLike, check_report
from psloc.data.running.chunks import thread_count
from psloc.design.scanner.figures_of_merit import PhantomStudy, ScannerDesign
from psloc.models.matching import require_positrons
from psloc.physics.nuclides import nuclide_name
from psloc.readout.acquisition import stream
from psloc.report.result import Result, TextRows, entry
from psloc.setup.detector import Detector
from psloc.setup.load_detector import DetectorLike, load_detector
from psloc.setup.source import PointSource

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The report has a colour for each.
MAX_DESIGNS = 6


class ScannerComparison(Result):
    nuclide: str = entry("The tracer's isotope")
    events: int = entry("The decays in the contrast phantom")
    seed: int = entry("That of all the simulations")
    designs: list[ScannerDesign] = entry("For each detector, the learned method and then the energy window")
    _report = ""

    def table(self) -> TextRows:
        columns = {design.label: design.summary() for design in self.designs}
        rows = self.designs[0].summary()
        return [{"": row} | {label: column[row] for label, column in columns.items()} for row in rows]

    def notes(self) -> list[str]:
        names = list(dict.fromkeys(f"Design {design.design} is {design.detector}." for design in self.designs))
        return [*names, f"The report is in {self._report}"] if self._report else names

    def figure(self) -> "Figure":
        from psloc.design.scanner.page import counts_figure

        return counts_figure(self.designs)


def _learned(detector: Detector, nuclide: str, minutes: float, seed: int, threads: int) -> LineFinder:
    try:
        return LineFinder.named("learned", None, Dataset(stream(nuclide, 1, detector=detector)))
    except InputError:
        from psloc.models.train import train

        logging.getLogger("psloc").info("No shipped model fits %s, so one is trained.", detector.name)
        return LineFinder(
            train(model="interactions", detector=detector, source=nuclide, minutes=minutes, seed=seed, threads=threads)
        )


@checked
def scanner(
    detectors: DetectorLike | Sequence[DetectorLike] = "kapae-pet",
    output: PathLike | None = None,
    *,
    nuclide: str = "F18",
    events: float = 1e7,
    minutes: float = 2.0,
    seed: int | None = None,
    threads: int | None = None,
    force: bool = False,
) -> ScannerComparison:
    """Measure resolution, sensitivity, scatter fraction, count rates and contrast recovery, for one design or several.

    `designs` has an entry for each detector with the learned method, and one with the energy window. The contrast
    phantom gets `events` decays. A design that no shipped model fits is trained for `minutes`. `output` gets a report.
    """
    described, nuclide = [load_detector(one) for one in as_list(detectors)], nuclide_name(nuclide)
    decays, seed, threads = whole_number("events", events, 100_000, 10**10), resolve_seed(seed), thread_count(threads)
    if not 0 < len(described) <= MAX_DESIGNS:
        raise InputError(f"give from 1 to {MAX_DESIGNS} detectors")
    for detector in described:
        require_imaging(detector)
    require_positrons(PointSource(nuclide=nuclide), "imaging")
    check_report(output, force)
    designs = []
    for number, detector in enumerate(described, 1):
        for finder in (_learned(detector, nuclide, minutes, seed, threads), LineFinder(None)):
            logging.getLogger("psloc").info("Measuring %s with the %s method", detector.name, finder.settings["method"])
            imager = Imager(detector, nuclide, finder, Grid.of(detector), decays, seed, threads)
            designs.append(PhantomStudy(imager).measured(number, decays))
    results = ScannerComparison(nuclide=nuclide, events=decays, seed=seed, designs=designs)
    if output is not None:
        from psloc.design.scanner.page import scanner_page

        scanner_page(results).write(output, results, force)
        results._report = str(output)
    return results
