"""A material's physics, laid out as the tables that the kernels look up."""

from functools import cache, lru_cache

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.media import MEDIA
from psloc.physics import charged, photons, scattering
from psloc.physics.elements import element_table
from psloc.physics.materials import Material
from psloc.physics.sampling import quantiles, running_integral

# A step is the shortest of these: shares of the transport mean free path and of the range, and a length.
STEP_PER_TRANSPORT_PATH = 0.5
STEP_PER_RANGE = 0.25
LONGEST_STEP_MM = 30.0
# Secondaries that would travel less than this, or have less than these energies, are part of the soft loss.
PRODUCTION_CUT_MM = 0.1
LEAST_KNOCK_ON_KEV = 90.0
LEAST_BREMS_KEV = 4.0
# A particle is taken to stop within this many times its RMS displacement, or within its range if that is less.
REACH_PER_RMS = 1.5
# A positron's end is an observable, so it is followed until it can reach no further than this, or is this slow.
# Until then its reach is its whole range, with a minus sign: see `ends.py`.
END_PRECISION_MM = 0.1
END_KEV = 64.0

_UNIT = np.linspace(0, 1, 33)


@lru_cache(maxsize=MEDIA)
def material_record(material: Material) -> np.ndarray:
    record = np.zeros((), r.MATERIAL)
    _fill_photon_angles(record, material)
    for index, z in enumerate(fluorescent_elements(material)):
        record["k_lines"][index] = k_lines(z)
    kev = r.row_energies(r.MEDIUM)
    electron_range = running_integral(1 / charged.collision_stopping(material, kev, False), kev)
    record["knock_on_cut_kev"] = max(np.interp(PRODUCTION_CUT_MM, electron_range, kev), LEAST_KNOCK_ON_KEV)
    travels = np.argmax(interactions_per_mm(material)[-1] < 1 / PRODUCTION_CUT_MM)
    record["brems_cut_kev"] = max(r.row_energies(r.FINE)[travels], LEAST_BREMS_KEV)
    for kind in (r.ELECTRON, r.POSITRON):
        _fill_charged_tables(record, material, kind)
    return record


@cache
def straggling_table() -> np.ndarray:
    """By κ, from 2**−KAPPA_OCTAVES to 1. The tail that tells the smallest apart lies beyond the last quantile."""
    kappas = np.maximum(2.0 ** np.arange(-r.KAPPA_OCTAVES, 1), 2.0**-9)
    return np.array([charged.straggling_quantiles(kappa, r.ANGLES) for kappa in kappas])


def _fill_photon_angles(record: np.ndarray, material: Material) -> None:
    kev, angles = r.row_energies(r.MEDIUM), record["photon_cosine"]
    cosine = 1 - 2 * np.linspace(0, 1, 129) ** 2
    angles[r.PHOTOELECTRON] = quantiles(cosine, photons.photoelectron_density(kev, cosine), r.SLICES)
    angles[r.COMPTON] = quantiles(cosine, photons.compton_density(material, kev, cosine), r.SLICES)
    cosine = 1 - np.append(0, np.geomspace(1e-7, 2, 200))
    angles[r.RAYLEIGH] = quantiles(cosine, photons.rayleigh_density(material, kev, cosine), r.SLICES)


def k_lines(z: int) -> np.ndarray:
    """A row of `k_lines`."""
    running = np.cumsum(element_table("k_line_chance")[z - 1])
    lines = element_table("k_line_kev")[z - 1].astype(np.float32).view(np.uint32)
    return np.append(lines, r.pack_chances(*running[:2] / running[2]))


@lru_cache(maxsize=MEDIA)
def interactions_per_mm(material: Material) -> np.ndarray:
    """The six running sums behind the `photon` table, by energy."""
    kev = r.row_energies(r.FINE)
    running = np.zeros((6, len(kev)))
    running[2:] = np.cumsum(photons.attenuation(material, kev), axis=0)
    for index, z in enumerate(fluorescent_elements(material)):
        running[index:2] += photons.fluorescence(material, z, kev)
    return running


def fluorescent_elements(material: Material) -> list[int]:
    """The two elements whose K X-rays are followed: those that absorb most, among those whose X-rays get anywhere."""
    bright = [z for z in material.atoms_per_mm3 if element_table("k_line_kev")[z - 1, 0] > r.LOWEST_KEV]
    return sorted(bright, key=lambda z: -material.atoms_per_mm3[z] * z**4)[:2]


def _log_grid(kev: np.ndarray, cut_kev: float, most: float) -> np.ndarray:
    """For each energy, fractions of it that run evenly in the logarithm from the cut up to `most`."""
    least = np.minimum(cut_kev / kev, most)[:, None]
    return least * (most / least) ** _UNIT


def _fill_charged_tables(record: np.ndarray, material: Material, kind: np.uint32) -> None:
    positron = kind == r.POSITRON
    kev, coarse_kev = r.row_energies(r.MEDIUM), r.row_energies(r.COARSE)
    coarse = slice(None, None, 1 << (r.MEDIUM - r.COARSE))

    fraction = _log_grid(kev, float(record["knock_on_cut_kev"]), 1.0 if positron else 0.5)
    spectrum = charged.knock_on_spectrum(material, kev, fraction, positron)
    record["knock_on"][kind] = quantiles(_UNIT, spectrum[coarse], r.SLICES)
    knock_ons = np.trapezoid(spectrum, np.log(fraction))
    stopping = charged.collision_stopping(material, kev, positron)
    soft_loss = stopping - kev * np.trapezoid(spectrum, fraction)
    # Straggling is that of a 1/W² spectrum, ended where it has the soft collisions' variance.
    soft = fraction[:, :1] * np.linspace(1e-6, 1, 9)
    variance = kev**2 * np.trapezoid(charged.knock_on_spectrum(material, kev, soft, positron) * soft, soft)
    xi = charged.landau_scale(material, kev)

    fraction = _log_grid(kev, float(record["brems_cut_kev"]), 1.0)
    spectrum = charged.bremsstrahlung_spectrum(material, kev, fraction, positron)
    record["brems"][kind] = quantiles(_UNIT, spectrum[coarse], r.SLICES)
    brems = np.trapezoid(spectrum, np.log(fraction))
    soft_loss += kev * fraction[:, 0] * spectrum[:, 0]
    hard = brems + knock_ons + (charged.annihilation_in_flight(material, kev) if positron else 0)

    transport = scattering.transport_path(material, coarse_kev, positron)
    transport = np.exp(np.interp(np.log(kev), np.log(coarse_kev), np.log(transport)))
    left = kev[0] / soft_loss[0] + running_integral(1 / soft_loss, kev)
    local_step = np.minimum(np.minimum(STEP_PER_TRANSPORT_PATH * transport, STEP_PER_RANGE * left), LONGEST_STEP_MM)
    cosine = scattering.deflection_cosines(material, coarse_kev, local_step[coarse], positron, r.ANGLES).clip(-1, 1)
    record["deflection_cosine"][kind] = cosine

    # Each row describes the step that begins at its energy, through the values halfway along it.
    def halfway(values: np.ndarray) -> np.ndarray:
        return np.interp(left - local_step / 2, left, values)

    table = record["charged"][kind]
    table[:, r.STEP_AND_HARD] = r.pack(halfway(local_step), halfway(hard) + 1e-12)
    table[:, r.LOSS] = r.pack(soft_loss, (halfway(soft_loss) - soft_loss) / local_step)
    table[:, r.STRAGGLING] = r.pack(halfway(xi), halfway(xi**2 / variance))
    reach = np.minimum(REACH_PER_RMS * _rms_displacement(left, transport), left)
    reach = np.where(positron & (reach > END_PRECISION_MM) & (kev > END_KEV), -left, reach)
    table[:, r.REACH_AND_HARD_LEFT] = r.pack(reach, running_integral(hard, left))
    # Where no hard event is possible, a draw falls on a photon of no energy.
    shares = (np.divide(rate, hard, out=np.ones_like(hard), where=hard > 0) for rate in (brems, brems + knock_ons))
    record["hard_shares"][kind] = r.pack_chances(*shares)


def _rms_displacement(left: np.ndarray, transport: np.ndarray) -> np.ndarray:
    """The RMS distance to where a particle stops, from Lewis's moments."""
    memory = np.exp(running_integral(1 / transport, left).clip(max=600))
    mean_advance = running_integral(memory, left) / memory
    return np.sqrt(2 * running_integral(mean_advance, left))
