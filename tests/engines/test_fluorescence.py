"""A phantom's K X-rays. The lines' energies in keV are Bearden's."""

import numpy as np
import pytest
from helpers import assert_mean, hits_of

import psloc
from psloc.physics.nuclides import Branch, nuclides

# Bare crystals stop soft X-rays, and these have no line near lead's.
BARE = {"material": "LaBr3", "bore": 4, "cap_length_mm": 50, "wrap_mm": 0}
DETECTOR = {"crystals": BARE, "trigger": {"kind": "coincidence"}}
# Calcium's two lines are too near to tell apart.
CALCIUM, IODINE, LEAD = (3.69, 3.69), (28.612, 28.317), (74.969, 72.804)


def bead(material, density_g_cm3, diameter_mm):
    """Around a point source, and after a region of another material, which must not lend it its lines."""
    other = {"shape": "sphere", "centre_mm": [0, 0, 2], "diameter_mm": 0.1, "material": "Sn", "density_g_cm3": 7.3}
    own = {"shape": "sphere", "diameter_mm": diameter_mm, "material": material, "density_g_cm3": density_g_cm3}
    return {"regions": [other, own, {"shape": "point", "activity_bq": 1}]}


@pytest.fixture
def totals_kev(monkeypatch):
    """The energy in the crystals for each of 100,000 single photons that start in a phantom."""

    def simulate(phantom, kev, crystal):
        one_photon = {"branches": (Branch(percent=100, photons_kev=(kev,)),)}
        monkeypatch.setitem(nuclides(), "F18", nuclides()["F18"].model_copy(update=one_photon))
        detector = DETECTOR | {"crystals": BARE | {"material": crystal}}
        hits = hits_of(psloc.simulate(phantom, 100_000, detector=detector, seed=1))
        return hits.sum(hits.energy_kev)

    return simulate


def count_at(totals, kev):
    return np.count_nonzero(abs(totals - kev) < 0.01)


@pytest.mark.parametrize(
    ("phantom", "kev", "crystal", "lines"),
    [
        (bead("bone", 1.92, 0.1), 6.0, "BGO", [CALCIUM]),
        (bead("H111O55.5I", 1.1, 2), 40.0, "BGO", [IODINE]),
        (bead("Pb", 11.35, 0.2), 95.0, "BGO", [LEAD]),
        (bead("Pb", 11.35, 0.05), 300.0, "NaI", [LEAD]),
        (bead("PbI2", 6.16, 0.2), 95.0, "plastic", [IODINE]),
        (bead("PbI2", 6.16, 0.2), 95.0, "BGO", [LEAD, IODINE]),
    ],
)
def test_a_phantom_gives_its_own_lines_and_no_energy(totals_kev, phantom, kev, crystal, lines):
    totals = totals_kev(phantom, kev, crystal)
    assert totals.max() < kev + 0.01
    for alpha1, alpha2 in lines:
        first, second = count_at(totals, alpha1), count_at(totals, alpha2)
        assert min(first, second) > 20
        assert first >= second
    assert count_at(totals, 77.108) < 5, "that is bismuth's line"


def test_nothing_fluoresces_below_its_edge(totals_kev):
    assert count_at(totals_kev(bead("Pb", 11.35, 0.2), 87.0, "BGO"), LEAD[0]) < 5


@pytest.mark.geant4
def test_lead_gives_as_many_x_rays_as_in_geant4():
    def with_k_alpha(engine, decays):
        hits = hits_of(psloc.simulate(bead("Pb", 11.35, 2), decays, detector=DETECTOR, engine=engine, seed=1))
        # Geant4's lines lie 0.3 keV higher.
        return hits.sum(np.isclose(hits.energy_kev[:, None], LEAD, atol=0.4).any(axis=1))

    assert_mean(with_k_alpha("geant4", 6000), with_k_alpha("fast", 100_000).mean())
