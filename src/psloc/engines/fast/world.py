"""An experiment's physics, laid out as the records that the kernels read."""

from collections.abc import Sequence

import numpy as np

from psloc.engines.experiment import Experiment
from psloc.engines.fast import records as r
from psloc.engines.fast.ends import fill_ends
from psloc.engines.fast.geometry import Geometry
from psloc.engines.fast.layout import Zone, lay_out
from psloc.engines.fast.material_tables import interactions_per_mm, k_lines, material_record, straggling_table
from psloc.engines.matter import Matter
from psloc.engines.media import GAS
from psloc.engines.positronium import build_rules
from psloc.physics.elements import element_table
from psloc.physics.nuclides import Nuclide, nuclides
from psloc.physics.sampling import quantiles

# Packing rounds a mean free path by up to 0.4%, and the majorant must still be no less than any medium's rate.
MAJORANT_MARGIN = 0.995
# A positron that is born with so little energy stops in its first step.
AT_REST_KEV = 1e-3


def build_world(experiment: Experiment) -> tuple[Geometry, tuple[np.ndarray, np.ndarray]]:
    """The geometry, the one record that holds every table, and the rules for positronium."""
    matter, worlds = Matter(experiment), np.zeros(1, r.WORLD)
    (geometry, zones), world = lay_out(matter, experiment.solids), worlds[0]
    for index, medium in enumerate(matter.media):
        for name in r.MATERIAL.names or ():
            world[name][index] = material_record(medium.material)[name]
    _fill_photon_chances(world, np.array([interactions_per_mm(medium.material) for medium in matter.media]), zones)
    world["straggling"][: r.KAPPA_OCTAVES + 1] = straggling_table()
    if experiment.source.kind == "point":
        world["source"] = experiment.source.position_mm
    _fill_decay_scheme(world, nuclides()[experiment.source.nuclide])
    if experiment.at_rest:
        is_positron = world["beta_kev"].any(axis=1) & (world["beta_species"] == r.POSITRON)
        world["beta_kev"][is_positron] = AT_REST_KEV
    fill_ends(worlds, matter)
    world["half_mm"] = matter.world_half_mm
    return geometry, (worlds, build_rules(experiment, matter.media))


def _fill_photon_chances(world: np.void, per_mm: np.ndarray, zones: Sequence[Zone]) -> None:
    """Each medium's total rate with its processes' running shares, and each zone's majorant."""
    total = per_mm[:, -1]
    shares = per_mm / total[:, None]
    words = r.pack_chances(shares[:, ::2], shares[:, 1::2])
    words[:, r.RAYLEIGH_AND_TOTAL] = words[:, r.RAYLEIGH_AND_TOTAL] & 0xFFFF0000 | r.pack_rate(total)
    world["photon"][: len(total), :, :3] = words.transpose(0, 2, 1)
    for index, zone in enumerate(zones):
        majorants = total[list(zone)].max(axis=0), total[GAS]
        world["majorant_path_mm"][index] = r.pack(*(MAJORANT_MARGIN / majorant for majorant in majorants))


def _fill_decay_scheme(world: np.void, nuclide: Nuclide) -> None:
    running = np.cumsum([branch.percent for branch in nuclide.branches])
    world["up_to_branch"][: len(running)] = running / running[-1]
    for index, branch in enumerate(nuclide.branches):
        for row, step in zip(world["cascade"][index, :], nuclide.cascade(branch), strict=False):
            converted = step.k_converted + step.other_converted
            row[:] = step.kev, step.k_converted, converted, 1e9 * step.half_life_s / np.log(2)
        if branch.endpoint_kev:
            kev = np.linspace(0, branch.endpoint_kev, 2 * r.BETA_SLICES)
            world["beta_kev"][index] = quantiles(kev, nuclide.spectrum(branch, kev)[None], r.BETA_SLICES)[0]
            world["beta_species"][index] = r.ELECTRON if branch.is_minus else r.POSITRON
        daughter = nuclide.daughter_z(branch)
        if element_table("k_line_kev")[daughter - 1, 0] > r.LOWEST_KEV:
            world["daughter_lines"][index] = k_lines(daughter)
            world["k_edge_kev"][index] = element_table("k_edge_kev")[daughter - 1]
            world["k_yield"][index] = element_table("k_line_chance")[daughter - 1].sum()
    world["k_capture"] = nuclide.k_capture * world["k_yield"].any()
