"""A detector and a source, laid out as the records that the kernels read."""

from typing import Any

import numpy as np

from psloc.engines.experiment import Experiment
from psloc.engines.fast import records as r
from psloc.engines.fast.geometry import Body, Geometry
from psloc.engines.fast.material_tables import interactions_per_mm, material_record, straggling_table
from psloc.engines.fast.photons import KShell
from psloc.engines.media import AEROGEL, CRYSTAL, FILM, FIRST_BODY, GAS, WRAP
from psloc.engines.solids import Solids
from psloc.kernels.jit import single
from psloc.physics.elements import element_table
from psloc.physics.materials import NITROGEN, PEN, POLYESTER, Material
from psloc.physics.nuclides import Nuclide, beta_spectrum, nuclides
from psloc.physics.sampling import quantiles
from psloc.setup.detector import Detector

# Packing rounds a mean free path by up to 0.4%, and the majorant must still be no less than any medium's rate.
MAJORANT_MARGIN = 0.995
# A positron that is born with so little energy stops in its first step.
AT_REST_KEV = 1e-3


def build_geometry(experiment: Experiment) -> Geometry:
    detector, solids = experiment.detector, experiment.solids
    crystals, table = detector.crystals, detector.geometry
    half_array, _, half_length = table.half_size_mm
    half_bore, _, half_cavity = table.cavity_half_size_mm
    low, high = detector.stack_z_mm
    sizes = Geometry(
        bars=crystals.count,
        pitch=table.pitch_mm,
        per_pitch=1 / table.pitch_mm,
        half_width=crystals.width_mm / 2,
        half_array=half_array,
        half_length=half_length,
        half_bore=half_bore,
        half_cavity=half_cavity,
        half_side=min(detector.trigger.side_mm / 2, half_bore) if high > low else 0.0,
        half_film=detector.film_half_mm,
        stack_low=low,
        stack_high=high,
        half_world=detector.world_half_mm,
        body=None,
    )
    return Geometry._make([*map(single, sizes[:-1]), _body(solids) if solids else None])


def _body(solids: Solids) -> Body:
    from scipy import ndimage

    media, (low, high) = solids.rasterised()
    at_edge = ndimage.maximum_filter(media, 3) != ndimage.minimum_filter(media, 3)
    reach = ndimage.distance_transform_cdt(~at_edge) if at_edge.any() else np.full(media.shape, max(media.shape))
    cell_mm = (high - low) / media.shape
    sizes: Any = (tuple(map(single, row)) for row in (np.ravel([low, high], "F"), media.shape, cell_mm, 1 / cell_mm))
    return Body._make([*sizes, (reach.astype(np.uint32) << 8 | media).ravel(), solids.table])


def build_shells(detector: Detector) -> tuple[KShell, KShell]:
    """The crystal's two fluorescent elements, as scalars that a photon's step needs no look-up for."""
    first, second = material_record(detector.crystals.substance)["k_shells"]
    return KShell(*first), KShell(*second)


def build_world(experiment: Experiment) -> np.ndarray:
    """The one record that holds every table."""
    detector, source, solids = experiment.detector, experiment.source, experiment.solids
    crystals = detector.crystals
    # A medium that the detector lacks borrows the tables of its neighbour, and so sets no majorant.
    substances: dict[Any, Material] = {
        GAS: NITROGEN,
        FILM: PEN if detector.film_half_mm else NITROGEN,
        AEROGEL: detector.aerogel_substance if any(detector.aerogel.thickness_mm) else NITROGEN,
        WRAP: POLYESTER if crystals.wrap_mm else crystals.substance,
        CRYSTAL: crystals.substance,
        **dict(enumerate(solids.materials if solids else (), FIRST_BODY)),
    }
    worlds = np.zeros(1, r.WORLD)
    world = worlds[0]
    for medium, substance in substances.items():
        for name in r.MATERIAL.names or ():
            world[name][medium] = material_record(substance)[name]
    _fill_photon_chances(world, np.array([interactions_per_mm(substances[medium]) for medium in sorted(substances)]))
    world["straggling"] = straggling_table()
    if source.kind == "point":
        world["source"] = source.position_mm
    _fill_decay_scheme(world, nuclides()[source.nuclide])
    if experiment.at_rest:
        world["beta_kev"] = AT_REST_KEV * world["beta_kev"].any(axis=1, keepdims=True)
    return worlds


def _fill_photon_chances(world: np.void, per_mm: np.ndarray) -> None:
    """Each medium's rates as shares of its region's majorant, which is rounded first so that the product is exact."""
    regions = ([WRAP, CRYSTAL], [GAS, FILM, AEROGEL, *range(FIRST_BODY, len(per_mm))])
    packed = world["majorant_path_mm"] = r.pack(*(MAJORANT_MARGIN / per_mm[media, -1].max(axis=0) for media in regions))
    for media, bits in zip(regions, (packed >> 16, packed & 0xFFFF), strict=True):
        chances = per_mm[media] * (bits << 16).view(np.float32)
        world["photon"][media] = r.pack_chances(chances[:, ::2], chances[:, 1::2]).transpose(0, 2, 1)


def _fill_decay_scheme(world: np.void, nuclide: Nuclide) -> None:
    daughter = nuclide.z - 1
    running = np.cumsum([branch.percent for branch in nuclide.branches])
    world["up_to_branch"][: len(running)] = running / running[-1]
    for index, branch in enumerate(nuclide.branches):
        world["cascade_kev"][index, : len(branch.photons_kev)] = branch.photons_kev
        if branch.endpoint_kev:
            kev = np.linspace(0, branch.endpoint_kev, 2 * r.BETA_SLICES)
            density = beta_spectrum(daughter, branch.endpoint_kev, kev)
            world["beta_kev"][index] = quantiles(kev, density[None], r.BETA_SLICES)[0]
    world["k_edge_kev"] = element_table("k_edge_kev")[daughter - 1]
    world["k_line_kev"] = element_table("k_line_kev")[daughter - 1, 0]
    world["k_yield"] = element_table("k_line_chance")[daughter - 1].sum()
    world["k_capture"] = nuclide.k_capture * (world["k_line_kev"] > r.LOWEST_KEV)
