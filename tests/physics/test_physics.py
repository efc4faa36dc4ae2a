import numpy as np
import pytest

from psloc.core.errors import InputError
from psloc.geometry.shapes import Region
from psloc.physics import charged, photons, scattering
from psloc.physics.constants import ELECTRON_KEV, ELECTRON_RADIUS_MM, FINE_STRUCTURE
from psloc.physics.elements import element_table
from psloc.physics.materials import BODY_MATERIALS, PEN, SCINTILLATORS, Material, parse_formula
from psloc.setup.arrays import Crystals

BGO = SCINTILLATORS["BGO"].material
WATER = Material("H2O", 1.0)


def test_bgo_attenuates_511_kev_as_in_geant4():
    assert np.sum(photons.attenuation(BGO, np.array([511.0]))) == pytest.approx(0.0960, rel=0.01)


@pytest.mark.parametrize("kev", [300.0, 511.0, 1274.5, 2656.0])
def test_compton_in_water_is_klein_nishina(kev):
    k = kev / ELECTRON_KEV
    log = np.log(1 + 2 * k)
    shape = (1 + k) / k**2 * (2 * (1 + k) / (1 + 2 * k) - log / k) + log / (2 * k) - (1 + 3 * k) / (1 + 2 * k) ** 2
    expected = WATER.electrons_per_mm3 * 2 * np.pi * ELECTRON_RADIUS_MM**2 * shape
    assert photons.attenuation(WATER, np.array([kev])).compton[0] == pytest.approx(expected, rel=0.006)


def test_pair_production_starts_at_its_threshold():
    pair = photons.attenuation(BGO, np.array([1000.0, 1030.0, 1274.5, 2000.0])).pair
    assert pair[0] == 0
    assert (np.diff(pair) > 0).all()


def test_stopping_power_is_that_of_geant4():
    """Geant4 11.4, positrons in PEN, in keV per mm."""
    found = charged.collision_stopping(PEN, np.array([50.0, 250.0, 500.0, 1000.0]), positron=True)
    np.testing.assert_allclose(found, [890.4, 324.6, 256.1, 229.9], rtol=0.005)


def test_mott_ratio_of_carbon_is_mckinley_feshbach():
    sine, kev = element_table("mott_half_sine"), element_table("mott_kev")[7]
    beta = np.sqrt(charged.beta_squared(kev))
    for particle, sign in enumerate((1, -1)):
        expected = 1 - (beta * sine) ** 2 + sign * np.pi * beta * 6 * FINE_STRUCTURE * sine * (1 - sine)
        np.testing.assert_allclose(element_table("mott")[5, particle, 7], expected, atol=0.004)


@pytest.mark.parametrize("material", [BGO, PEN])
@pytest.mark.parametrize("paths", [0.02, 0.5])
def test_multiple_scattering_has_lewis_mean_cosine(material, paths):
    kev = np.array([40.0, 250.0, 1500.0])
    mm = paths * scattering.transport_path(material, kev, True)
    mean = scattering.deflection_cosines(material, kev, mm, True, 256).mean(axis=1)
    np.testing.assert_allclose(-np.log(mean), paths, rtol=0.03)


def test_straggling_has_no_mean_and_bohr_variance():
    values = charged.straggling_quantiles(0.25, 256)
    assert values.mean() == pytest.approx(0, abs=1e-9)
    assert values.var() == pytest.approx(1 / 0.25, rel=0.03)


@pytest.mark.parametrize(
    ("material", "ev"),
    [
        (WATER, 78),
        (Region(shape="sphere", diameter_mm=1, material="Water", density_g_cm3=0.3).substance, 78),
        (Crystals(density_g_cm3=7).substance, 534.1),
        (BODY_MATERIALS["lung"], 75.3),
        (BODY_MATERIALS["aerogel"], 139.2),
        (BODY_MATERIALS["lead"], 823),
        # By Bragg's rule, as Geant4 has them.
        (BODY_MATERIALS["steel"], 283),
        (Material("H4O2", 1), 69),
    ],
)
def test_a_material_has_its_recommended_excitation_energy_at_any_density(material, ev):
    assert 1e3 * material.excitation_kev == pytest.approx(ev, abs=0.05)


def test_materials_hold_as_many_electrons_as_those_of_nist():
    """Geant4 11.4's, in 10²⁰ per mm³."""
    theirs = {"polyethylene": 3.2286, "polycarbonate": 3.8082, "kapton": 4.3839, "silicon": 6.9945, "aluminium": 7.8312}
    theirs |= {"copper": 24.6247, "steel": 22.4443, "tungsten": 46.7839, "lead": 27.048, "bone": 5.9522, "fat": 3.1797}
    ours = {name: BODY_MATERIALS[name].electrons_per_mm3 / 1e20 for name in theirs}
    assert ours == pytest.approx(theirs, rel=5e-4)


def test_formulas():
    assert parse_formula("Lu1.8Y0.2SiO5") == {71: 1.8, 39: 0.2, 14: 1, 8: 5}
    for wrong in ("", "bgo", "Xx2", "Ca(OH)2", "Pb0"):
        with pytest.raises(InputError):
            parse_formula(wrong)
