"""What a PET design is judged by.

The measurements follow the idea of NEMA NU 4, on phantoms that scale with the bore.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from psloc.analyses.pet.picture import Image, Settings, picture
from psloc.analyses.pet.resolution import CLASSES
from psloc.analyses.pet.scanner import Scanner
from psloc.core.columns import numbers, true_positions
from psloc.data.dataset import Dataset
from psloc.engines.decays import FIRSTS
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.physics.constants import FWHM_PER_SIGMA
from psloc.readout.digitiser import Digitiser
from psloc.readout.stream import stream
from psloc.readout.timeline import Activity

POINT_DECAYS, RATE_DECAYS = 200_000, 131_072
ACTIVITIES_BQ = np.geomspace(1e4, 3e7, 15)
CONTRAST = 5.0
# As shares of the bore's width: the body's diameter and length, and the diameters of the hot spheres.
BODY, SPHERES = (25 / 30.6, 50 / 30.6), np.array([3, 5, 7]) / 30.6
# An annihilation further than this from the line between its photons' first deposits has had a photon scattered.
SCATTERED_MM = 0.5


def full_width(profile: np.ndarray, step_mm: float) -> float:
    """At half the maximum, with a parabola through the top and straight lines between the other points."""
    profile = np.pad(profile.astype(float), 1)
    top = int(profile.argmax())
    before, peak, after = profile[top - 1 : top + 2]
    half = (peak + (after - before) ** 2 / (8 * (2 * peak - before - after) + 1e-30)) / 2
    sides = (side[: np.argmax(side < half) + 1][-2:] for side in (profile[top::-1], profile[top:]))
    whole = sum(np.argmax(side < half) - 1 for side in (profile[top::-1], profile[top:]))
    return step_mm * float(whole + sum((inner - half) / (inner - outer) for inner, outer in sides))


def peak_widths(image: Image) -> list[float]:
    """The FWHM along x, y and z through the highest voxel."""
    i, j, k = np.unravel_index(image.values.argmax(), image.values.shape)
    profiles = (image.values[:, j, k], image.values[i, :, k], image.values[i, j])
    return [full_width(profile, mm) for profile, mm in zip(profiles, np.diag(image.affine), strict=False)]


class Trial:
    """Of one scanner. `seed` is for the scans, and not for the scanner's own corrections."""

    def __init__(self, scanner: Scanner, seed: int) -> None:
        self.scanner, self.detector, self.seed = scanner, scanner.detector, seed
        self.half_bore, _, self.half_length = self.detector.geometry.cavity_half_size_mm
        diameter, length = np.minimum(2 * self.half_bore * np.array(BODY), 1.6 * self.half_length).tolist()
        self.body: dict[str, Any] = {
            "shape": "cylinder",
            "diameter_mm": diameter,
            "length_mm": length,
            "activity_bq_per_ml": 1.0,
        }

    def _experiment(self, *regions: dict[str, Any]) -> Experiment:
        return Experiment.of(self.detector, {"nuclide": self.scanner.nuclide, "regions": regions})

    def _imaged(self, experiment: Experiment, decays: int, with_map: bool) -> Image:
        events = stream(experiment.source, decays, detector=self.detector, activity_bq=0, seed=self.seed)
        settings = Settings(experiment.solids if with_map else None, check=False, find_spots=False)
        return picture(self.scanner, self.scanner.record(Dataset(events)), settings)

    def resolution(self) -> list[dict[str, float]]:
        """Of a point in a small block of PMMA, with no body map, which would sharpen it unfairly."""
        rows = []
        for across, along in ((0, 0), (0.25, 0), (0.5, 0), (0.75, 0), (0, 0.6)):
            centre = {"centre_mm": (across * self.half_bore, 0, along * self.half_length)}
            block = {"shape": "box", "size_mm": [0.4 * self.half_bore] * 3, "material": "pmma"}
            experiment = self._experiment(block | centre, {"shape": "point", "activity_bq": 1} | centre)
            image = self._imaged(experiment, POINT_DECAYS, with_map=False)
            widths = dict(zip(("radial_mm", "tangential_mm", "axial_mm"), peak_widths(image), strict=True))
            share = image.results["lines"] / POINT_DECAYS
            rows.append(
                {"x_mm": centre["centre_mm"][0], "z_mm": centre["centre_mm"][2], **widths}
                | {"sensitivity": share, "sensitivity_error": np.sqrt(share * (1 - share) / POINT_DECAYS)}
            )
        return rows

    def sensitivity(self) -> dict[str, Any]:
        """Lines for each decay along the axis of the empty bore, and the FWHM of one line."""
        with ThreadPoolExecutor(self.scanner.threads) as pool:
            system, blank = self.scanner.system(self.scanner.blank, pool)
        (x, _, z), fwhm = self.scanner.grid.axes(), FWHM_PER_SIGMA * system.resolution.typical_mm
        near = abs(x) < self.half_bore / 2
        return {"z_mm": z, "lines_per_decay": blank[near][:, near].mean(axis=(0, 1)), "line_fwhm_mm": fwhm}

    def _used(self, events: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """For each line that imaging would use: whether it is straight, and whether it is one decay's alone."""
        with self.scanner.method.finder(self.detector) as find:
            lines = find(events)
        used = events.take(lines.row[self.scanner.classes.number(lines) < CLASSES])
        start, end = np.column_stack([numbers(used[name]) for name in FIRSTS]).reshape(-1, 2, 4).swapaxes(0, 1)[..., :3]
        off = np.linalg.norm(np.cross(true_positions(used) - start, end - start), axis=1)
        overlapped = numbers(used["true_overlap"]) if "true_overlap" in used.schema.names else np.zeros(len(used), bool)
        return off < SCATTERED_MM * np.linalg.norm(end - start, axis=1), ~overlapped

    def rates(self) -> dict[str, Any]:
        """In the body.

        Its scatter fraction leaves out the lines that are crooked with no matter in the bore as well.
        """
        experiments = (
            self._experiment(self.body),
            self._experiment(self.body | {"material": "air"})._replace(at_rest=True, decay="2gamma"),
        )
        deposits, bare = (FastEngine(one, self.seed, with_firsts=True)(range(RATE_DECAYS)) for one in experiments)
        straight = [self._used(Digitiser(self.detector, self.seed)(chunk))[0] for chunk in (deposits, bare)]
        unscattered = straight[0].mean() / straight[1].mean()
        error = unscattered * np.sqrt(sum((1 - one.mean()) / one.sum() for one in straight))
        curve = []
        for bq in ACTIVITIES_BQ:
            alone = self._used(Digitiser(self.detector, self.seed, activity=Activity(bq))(deposits))[1]
            total, true = bq * len(alone) / RATE_DECAYS, bq * unscattered * alone.sum() / RATE_DECAYS
            curve.append(
                {
                    "activity_bq": bq,
                    "lines_per_s": total,
                    "true_per_s": true,
                    "noise_equivalent_per_s": true**2 / max(total, 1),
                }
            )
        return {"scatter_fraction": 1 - unscattered, "scatter_fraction_error": error, "count_rate": curve}

    def contrast(self, decays: int) -> dict[str, Any]:
        """The share of their excess that hot spheres keep, and the scatter of the background's voxels."""
        turns, diameters = 2 * np.pi * np.arange(len(SPHERES)) / len(SPHERES), 2 * self.half_bore * SPHERES
        centres = 0.25 * self.body["diameter_mm"] * np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])
        hot = {"shape": "sphere", "activity_bq_per_ml": CONTRAST}
        spheres = (
            hot | {"centre_mm": centre.tolist(), "diameter_mm": float(mm)}
            for centre, mm in zip(centres, diameters, strict=True)
        )
        image, grid = self._imaged(self._experiment(self.body, *spheres), decays, with_map=True), self.scanner.grid
        fine = grid.finer(2)
        points, values = np.stack(np.meshgrid(*fine.axes(), indexing="ij"), axis=-1), fine.spread(image.values)
        across, along = (
            np.hypot(points[..., 0], points[..., 1]) / self.body["diameter_mm"],
            abs(points[..., 2]) / self.body["length_mm"],
        )
        background = values[(across < 0.375) & (along > 0.28) & (along < 0.42)]
        means = [
            values[np.linalg.norm(points - centre, axis=-1) < mm / 2].mean()
            for centre, mm in zip(centres, diameters, strict=True)
        ]
        recovered = (np.array(means) / background.mean() - 1) / (CONTRAST - 1)
        return {"diameter_mm": diameters, "recovery": recovered, "noise": float(background.std() / background.mean())}
