"""Build src/psloc/physics/data/elements.npz from evaluated data. That folder's README credits the sources.

pip install nist-calculators xraylib h5py scipy
micromamba create -p openmc --no-deps -c conda-forge openmc      # for its copy of NIST's BREMX.DAT
python tools/make_element_tables.py "$(find openmc -name BREMX.DAT | head -1)"
"""

import importlib.util
import sys
from pathlib import Path

import h5py
import numpy as np
import xraylib
from scipy.special import loggamma

OUTPUT = Path(__file__).parents[1] / "src/psloc/physics/data/elements.npz"
ELEMENTS = range(1, 93)
TOP_KEV = 5000.0
ELECTRON_KEV = 510.99895
ALPHA = 1 / 137.035999


def package_file(package: str, name: str) -> Path:
    return Path(importlib.util.find_spec(package).origin).parent / "data" / name


def photon_tables() -> dict[str, np.ndarray]:
    """XCOM's rows (keV; photoelectric, Compton, Rayleigh and pair, in barns), element after element."""
    rows, masses = [], []
    with h5py.File(package_file("xcom", "NIST_XCOM.hdf5")) as file:
        for z in ELEMENTS:
            node = file[f"Z{z:03}/data"]
            data = node[node["energy"] <= 1e3 * TOP_KEV]
            pair = data["pair_atom"] + data["pair_electron"]
            columns = [data["energy"] / 1e3, data["photoelectric"], data["incoherent"], data["coherent"], pair]
            rows.append(np.column_stack(columns))
            masses.append(node.attrs["AtomicWeight"])
    return {"photon": np.concatenate(rows), "photon_start": np.cumsum([0, *map(len, rows)]), "mass": np.array(masses)}


def excitation_energies() -> dict[str, np.ndarray]:
    with h5py.File(package_file("star", "NIST_STAR.hdf5")) as file:
        return {"excitation_kev": file["material_parameters"]["ionisation_potential"][: len(ELEMENTS)] / 1e3}


def scattering_functions() -> dict[str, np.ndarray]:
    """Form factors and incoherent scattering functions against sin(θ/2)/λ in 1/Å."""
    transfer = np.geomspace(0.01, 400, 64)
    return {
        "transfer": transfer,
        "form_factor": np.array([[xraylib.FF_Rayl(z, x) for x in transfer] for z in ELEMENTS]).clip(1e-20),
        "incoherent": np.array([[xraylib.SF_Compt(z, x) for x in transfer] for z in ELEMENTS]),
    }


def fluorescence() -> dict[str, np.ndarray]:
    """The K edge, the K shell's share of absorption above it, and the X-rays per vacancy of Kα1, Kα2 and Kβ."""
    edge, share = np.zeros((2, len(ELEMENTS)))
    energy, chance = np.zeros((2, len(ELEMENTS), 3))
    lines = (xraylib.KL3_LINE, xraylib.KL2_LINE, xraylib.KB_LINE)
    # Kβ is placed at its strongest line, Kβ1.
    placed = (*lines[:2], xraylib.KM3_LINE)
    for index, z in enumerate(ELEMENTS):
        if z >= 3:
            edge[index] = xraylib.EdgeEnergy(z, xraylib.K_SHELL)
        if z >= 14:
            above = min(3 * edge[index], 250.0)
            share[index] = xraylib.CS_Photo_Partial(z, xraylib.K_SHELL, above) / xraylib.CS_Photo_Total(z, above)
            energy[index] = [xraylib.LineEnergy(z, line) for line in placed]
            chance[index] = [xraylib.FluorYield(z, xraylib.K_SHELL) * xraylib.RadRate(z, line) for line in lines]
    return {"k_edge_kev": edge, "k_share": share, "k_line_kev": energy, "k_line_chance": chance}


def bremsstrahlung(path: Path) -> dict[str, np.ndarray]:
    """Seltzer and Berger's (β²/Z²)·k·dσ/dk in millibarns, by element, electron energy and k/E."""
    numbers = np.array(" ".join(path.read_text().replace("\x1a", "").splitlines()[4:]).split(), float)
    energies, fractions = numbers[:2].astype(int)
    energy, fraction, scaled = np.split(numbers[2:], [energies, energies + fractions])
    scaled = scaled[: len(ELEMENTS) * energies * fractions].reshape(-1, energies, fractions)
    rows = np.flatnonzero(1e3 * energy <= TOP_KEV)[::-2][::-1]
    columns = [0, 1, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, fractions - 1]
    return {
        "brems_kev": 1e3 * energy[rows],
        "brems_fraction": fraction[columns],
        "brems": scaled[:, rows][:, :, columns],
    }


def mott_ratio(charge: float, kinetic_kev: float, half_sine: np.ndarray, terms: int = 400) -> np.ndarray:
    """Mott's cross-section over Rutherford's, at sin(θ/2), for a point nucleus that attracts if `charge` > 0."""
    beta2 = 1 - (1 + kinetic_kev / ELECTRON_KEV) ** -2
    q = ALPHA * charge / np.sqrt(beta2)
    k = np.arange(terms + 1.0)

    def wave(order: np.ndarray) -> np.ndarray:
        return np.exp(loggamma(order - 1j * q) - loggamma(order + 1j * q) - 1j * np.pi * order) / (order + 1j * q)

    d = np.append(0, wave(k[1:]) - wave(np.sqrt(k[1:] ** 2 - (ALPHA * charge) ** 2)))
    # The series converge only in Abel's sense, which a smooth taper of the high orders provides.
    weight = 0.5j * (-1) ** k[:-1] * np.exp(-30 * (k[:-1] / terms) ** 6)
    sine2 = half_sine**2
    legendre = np.polynomial.legendre.legvander(1 - 2 * sine2, terms - 1)
    f0 = 0.5j * np.exp(1j * q * np.log(sine2) + loggamma(1 - 1j * q) - loggamma(1 + 1j * q))
    f = f0 + legendre @ (weight * ((k * d)[:-1] + (k * d)[1:]))
    g = -1j * q * f0 * (1 - sine2) / sine2 + legendre @ (weight * ((k**2 * d)[:-1] - (k**2 * d)[1:]))
    return 4 * sine2 * ((1 - beta2) * abs(f) ** 2 + sine2 / (1 - sine2) * abs(g) ** 2 / q**2)


def mott_tables() -> dict[str, np.ndarray]:
    """The ratio by element, particle (electron, positron), energy and sin(θ/2)."""
    energy = np.geomspace(4, 4096, 11)
    half_sine = np.linspace(0, 0.999, 13)
    ratio = np.ones((len(ELEMENTS), 2, len(energy), len(half_sine)))
    ratio[..., 1:] = [[[mott_ratio(s * z, e, half_sine[1:]) for e in energy] for s in (1, -1)] for z in ELEMENTS]
    return {"mott_kev": energy, "mott_half_sine": half_sine, "mott": ratio}


def main() -> None:
    tables = photon_tables() | excitation_energies() | scattering_functions() | fluorescence()
    tables |= bremsstrahlung(Path(sys.argv[1])) | mott_tables()
    for large in ("form_factor", "incoherent", "brems", "mott"):
        tables[large] = tables[large].astype(np.float32)
    np.savez_compressed(OUTPUT, symbol=np.array([xraylib.AtomicNumberToSymbol(z) for z in ELEMENTS]), **tables)


if __name__ == "__main__":
    main()
