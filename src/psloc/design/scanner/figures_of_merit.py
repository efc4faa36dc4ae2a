"""What a PET design is judged by, after the idea of NEMA NU 4, on phantoms that scale with the bore."""

from typing import Any

import numpy as np
import pyarrow as pa

from psloc.analyses.pet.finders import list_mode
from psloc.analyses.pet.imager import Imager
from psloc.analyses.pet.lines import CLASSES
from psloc.analyses.pet.reconstruction import ImageOptions, reconstruct
from psloc.analyses.pet.result import FinderSettings, Image
from psloc.core.columns import numbers, of_source, true_positions
from psloc.core.options import private_seed
from psloc.data.dataset import Dataset
from psloc.data.running.execution import Execution
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.physics.constants import FWHM_PER_SIGMA
from psloc.readout.acquisition import Acquisition, stream
from psloc.readout.timeline import Activity
from psloc.report.result import Row, entry, with_error

POINT_DECAYS, RATE_DECAYS = 200_000, 131_072
ACTIVITIES_BQ = np.geomspace(1e4, 3e7, 15)
# As shares of the bore's half width and half length: each point source's x and z, and the side of its block of PMMA.
POINTS, BLOCK = ((0, 0), (0.25, 0), (0.5, 0), (0.75, 0), (0, 0.6)), 0.4
# As shares of the bore's width: the body's diameter and length, and the hot spheres' diameters. In kapae-pet's 30.6 mm,
# the body is that of the phantom mouse. It takes at most the last share of the bore's length.
BODY, SPHERES, LONGEST_BODY = np.array([25, 50]) / 30.6, np.array([3, 5, 7]) / 30.6, 0.8
# The spheres' activity over the body's, and their distance from the axis as a share of its diameter.
CONTRAST, SPHERE_RING = 5.0, 0.25
# As shares of the body's diameter and length: the background's radius and span of |z|, clear of spheres and edges.
BACKGROUND_RADIUS, BACKGROUND_Z = 0.375, (0.28, 0.42)
# An annihilation further than this from the line between its photons' first deposits has had a photon scattered.
SCATTERED_MM = 0.5


class WaterCylinder(Row):
    shape: str = entry("As in a phantom's region")
    diameter_mm: float = entry("It scales with the bore", "mm")
    length_mm: float = entry("It scales with the bore", "mm")
    activity_bq_per_ml: float = entry("Only its ratio to the hot spheres' matters", "Bq/ml")


class PointResponse(Row):
    x_mm: float = entry("The point source's distance from the axis", "mm")
    z_mm: float = entry("Its place along the axis", "mm")
    radial_mm: float = entry("Its image's FWHM along x", "mm")
    tangential_mm: float = entry("Its image's FWHM along y", "mm")
    axial_mm: float = entry("Its image's FWHM along z", "mm")
    sensitivity: float = entry("Lines of response for each decay")
    sensitivity_error: float = entry("The statistical error of that")


class SensitivityProfile(Row):
    z_mm: np.ndarray = entry("Places along the axis of the empty bore", "mm")
    lines_per_decay: np.ndarray = entry("The sensitivity near the axis there")
    line_fwhm_mm: np.ndarray = entry("The FWHM of the PSF's core, across and along z", "mm")


class ContrastRecovery(Row):
    diameter_mm: np.ndarray = entry("Those of the hot spheres", "mm")
    recovery: np.ndarray = entry("Each one's contrast recovery coefficient")
    noise: float = entry("The coefficient of variation of the background's voxels")


class CountRate(Row):
    activity_bq: float = entry("That of the body", "Bq")
    lines_per_s: float = entry("Prompts: all the lines of response that imaging would use", "1/s")
    true_per_s: float = entry("Trues: those without scatter, randoms or pile-up", "1/s")
    noise_equivalent_per_s: float = entry("The noise-equivalent count rate (NECR)", "1/s")


class ScannerDesign(FinderSettings):
    design: int = entry("The detector's place among those given, from 1")
    detector: str = entry("Its name")
    body: WaterCylinder = entry("The phantom for scatter, count rates and contrast")
    resolution: list[PointResponse] = entry("At the centre, at three places off the axis, and at one along it")
    sensitivity: SensitivityProfile = entry("Along the axis")
    contrast: ContrastRecovery = entry("Of hot spheres in the body")
    scatter_fraction: float = entry("The share of lines of response with a photon that scattered in the body")
    scatter_fraction_error: float = entry("The statistical error of that")
    count_rate: list[CountRate] = entry("By rising activity")

    def __repr__(self) -> str:
        return f"ScannerDesign(design={self.design}, detector={self.detector!r}, method={self.method!r}, …)"

    @property
    def label(self) -> str:
        return f"Design {self.design}, {self.method}"

    def summary(self) -> dict[str, str]:
        centre, *_, along = self.resolution
        peak = max(self.count_rate, key=lambda rate: rate.noise_equivalent_per_s)
        return {
            "Sensitivity at the centre (%)": with_error(100 * centre.sensitivity, 100 * centre.sensitivity_error),
            "FWHM of the PSF, across and along (mm)": "{:.1f}, {:.1f}".format(*self.sensitivity.line_fwhm_mm),
            "A point's FWHM at the centre (mm)": f"{centre.radial_mm:.1f}, {centre.axial_mm:.1f}",
            "The same, 60% of the way to the end (mm)": f"{along.radial_mm:.1f}, {along.axial_mm:.1f}",
            "The body (mm)": f"{self.body.diameter_mm:.0f} × {self.body.length_mm:.0f}",
            "Scatter fraction (%)": with_error(100 * self.scatter_fraction, 100 * self.scatter_fraction_error),
            "Peak NECR": f"{peak.noise_equivalent_per_s / 1e3:,.0f} k/s at {peak.activity_bq / 1e6:.2g} MBq",
            "Contrast recovery (%)": ", ".join(f"{100 * share:.0f}" for share in self.contrast.recovery),
            "The background's noise (%)": f"{100 * self.contrast.noise:.1f}",
        }


def full_width(profile: np.ndarray, step_mm: float) -> float:
    """At half the maximum, with a parabola through the top and straight lines between the other points."""
    profile = np.pad(profile.astype(float), 1)
    top = int(profile.argmax())
    before, peak, after = profile[top - 1 : top + 2]
    half = (peak + (after - before) ** 2 / (8 * (2 * peak - before - after) + 1e-30)) / 2
    steps = 0.0
    for side in (profile[top::-1], profile[top:]):
        last = np.argmax(side < half) - 1
        steps += last + (side[last] - half) / (side[last] - side[last + 1])
    return step_mm * float(steps)


def peak_widths(image: Image) -> list[float]:
    """The FWHM along x, y and z through the highest voxel."""
    i, j, k = np.unravel_index(image.values.argmax(), image.values.shape)
    profiles = (image.values[:, j, k], image.values[i, :, k], image.values[i, j])
    return [full_width(profile, mm) for profile, mm in zip(profiles, np.diag(image.affine), strict=False)]


def _is_collinear(events: pa.RecordBatch) -> np.ndarray:
    """Whether each annihilation lies on the line between its photons' first deposits."""
    start, end = (
        np.column_stack([numbers(events[f"true_first{photon}_{axis}_mm"]) for axis in "xyz"]) for photon in (1, 2)
    )
    off = np.linalg.norm(np.cross(true_positions(events) - start, end - start), axis=1)
    return off < SCATTERED_MM * np.linalg.norm(end - start, axis=1)


class PhantomStudy:
    """Simulated scans in one design. They share no event with the imager's own simulations."""

    def __init__(self, imager: Imager) -> None:
        self.imager, self.detector, self.seed = imager, imager.detector, private_seed(imager.seed, "trial")
        self.half_bore, _, self.half_length = self.detector.geometry.cavity_half_size_mm
        diameter, length = np.minimum(2 * self.half_bore * BODY, 2 * LONGEST_BODY * self.half_length).tolist()
        self.body = WaterCylinder(shape="cylinder", diameter_mm=diameter, length_mm=length, activity_bq_per_ml=1.0)

    def measured(self, design: int, contrast_decays: int) -> ScannerDesign:
        scatter_fraction, error, rates = self.rates()
        return ScannerDesign(
            design=design,
            detector=self.detector.name,
            body=self.body,
            resolution=[self.point(x * self.half_bore, z * self.half_length) for x, z in POINTS],
            sensitivity=self.sensitivity(),
            contrast=self.contrast(contrast_decays),
            scatter_fraction=scatter_fraction,
            scatter_fraction_error=error,
            count_rate=rates,
            **self.imager.finder.settings,
        )

    def _experiment(self, *regions: dict[str, Any]) -> Experiment:
        return Experiment.of(self.detector, {"nuclide": self.imager.nuclide, "regions": regions})

    def _imaged(self, experiment: Experiment, decays: int, with_map: bool) -> Image:
        data = Dataset(stream(experiment.source, decays, detector=self.detector, activity_bq=0, seed=self.seed))
        scan = list_mode(data, self.imager.finder, self.imager.classes, Execution(self.imager.threads))
        options = ImageOptions(experiment.solids if with_map else None, check=False, find_spots=False)
        return reconstruct(self.imager, data, scan, options)

    def point(self, x_mm: float, z_mm: float) -> PointResponse:
        """In a small block of PMMA, with no body map, which would sharpen it unfairly."""
        centre = {"centre_mm": (x_mm, 0, z_mm)}
        block = {"shape": "box", "size_mm": [BLOCK * self.half_bore] * 3, "material": "pmma"}
        experiment = self._experiment(block | centre, {"shape": "point", "activity_bq": 1} | centre)
        image = self._imaged(experiment, POINT_DECAYS, with_map=False)
        (radial, tangential, axial), share = peak_widths(image), image.results.lines / POINT_DECAYS
        return PointResponse(
            x_mm=x_mm,
            z_mm=z_mm,
            radial_mm=radial,
            tangential_mm=tangential,
            axial_mm=axial,
            sensitivity=share,
            sensitivity_error=np.sqrt(share * (1 - share) / POINT_DECAYS),
        )

    def sensitivity(self) -> SensitivityProfile:
        _, normalisation = self.imager.normalised(self.imager.blank_psf)
        (x, _, z), fwhm_mm = self.imager.grid.axes(), FWHM_PER_SIGMA * self.imager.blank_psf.sigma_mm
        near = abs(x) < self.half_bore / 2
        profile = normalisation[near][:, near].mean(axis=(0, 1))
        return SensitivityProfile(z_mm=z, lines_per_decay=profile, line_fwhm_mm=fwhm_mm)

    def _prompts(self, events: pa.RecordBatch) -> pa.RecordBatch:
        """The events whose lines of response imaging would use."""
        with self.imager.finder.started(self.detector) as find:
            lines = find(events)
        return events.take(lines.row[self.imager.classes.number(lines) < CLASSES])

    def rates(self) -> tuple[float, float, list[CountRate]]:
        """The body's scatter fraction, its error, and the count rates.

        Some lines are not collinear with no matter in the bore either, so a body of air is the reference.
        """
        in_air = self._experiment(self.body | {"material": "air"})._replace(at_rest=True, decay="2gamma")
        water, air = (Engine(one, self.seed, with_firsts=True) for one in (self._experiment(self.body), in_air))
        deposits = water(range(RATE_DECAYS))
        scans = Acquisition(water).digitise(deposits), Acquisition(air)(range(RATE_DECAYS))
        collinear, reference = (_is_collinear(self._prompts(events)) for events in scans)
        unscattered = collinear.mean() / reference.mean()
        error = unscattered * np.sqrt(sum((1 - one.mean()) / one.sum() for one in (collinear, reference)))
        rates = []
        for bq in ACTIVITIES_BQ:
            # Fewer decays do where each comes with many of lutetium's.
            digitise = Acquisition(water, activity=Activity(bq)).digitise
            decays = digitise.chunk_decays(RATE_DECAYS)
            used = self._prompts(digitise(deposits.slice(0, decays)))
            alone = of_source(used) & ~numbers(used["true_overlap"])
            prompts, trues = bq * len(alone) / decays, bq * unscattered * alone.sum() / decays
            necr = trues**2 / max(prompts, 1)
            rates.append(CountRate(activity_bq=bq, lines_per_s=prompts, true_per_s=trues, noise_equivalent_per_s=necr))
        return 1 - unscattered, error, rates

    def contrast(self, decays: int) -> ContrastRecovery:
        turns, diameters = 2 * np.pi * np.arange(len(SPHERES)) / len(SPHERES), 2 * self.half_bore * SPHERES
        centres = SPHERE_RING * self.body.diameter_mm * np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])
        spheres = list(zip(centres.tolist(), diameters.tolist(), strict=True))
        hot = {"shape": "sphere", "activity_bq_per_ml": CONTRAST}
        regions = [hot | {"centre_mm": centre, "diameter_mm": mm} for centre, mm in spheres]
        image = self._imaged(self._experiment(self.body, *regions), decays, with_map=True)
        fine = self.imager.grid.finer(2)
        points, values = np.stack(np.meshgrid(*fine.axes(), indexing="ij"), axis=-1), fine.spread(image.values)
        radius = np.hypot(points[..., 0], points[..., 1]) / self.body.diameter_mm
        z, (nearest, furthest) = abs(points[..., 2]) / self.body.length_mm, BACKGROUND_Z
        background = values[(radius < BACKGROUND_RADIUS) & (z > nearest) & (z < furthest)]
        means = np.array([values[np.linalg.norm(points - centre, axis=-1) < mm / 2].mean() for centre, mm in spheres])
        recovery, noise = (means / background.mean() - 1) / (CONTRAST - 1), float(background.std() / background.mean())
        return ContrastRecovery(diameter_mm=diameters, recovery=recovery, noise=noise)
