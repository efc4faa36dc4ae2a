"""Decay schemes and β spectra, against formulas and the yields and mean energies that ENSDF prints."""

import numpy as np
import pytest
from scipy.special import loggamma

import psloc
from psloc.engines.intrinsic import intrinsic_bq_per_mm3
from psloc.physics.constants import ELECTRON_KEV, FINE_STRUCTURE
from psloc.physics.nuclides import beta_spectrum, nuclide_name, nuclides, unique_shape


def percent_of(nuclide, share_of):
    """For each 100 decays."""
    percents = [branch.percent for branch in nuclide.branches]
    return 100 * np.average([share_of(branch) for branch in nuclide.branches], weights=percents)


@pytest.mark.parametrize("name", list(nuclides()))
def test_a_scheme_is_whole(name):
    nuclide = nuclides()[name]
    # Weak branches are left out, and only these two have many.
    left_out = {"I124": 0.2, "Rb82": 0.1}.get(name, 0.05)
    assert sum(branch.percent for branch in nuclide.branches) == pytest.approx(100, abs=left_out)
    assert nuclide.branches[0].percent == max(branch.percent for branch in nuclide.branches)
    assert {step.kev for step in nuclide.transitions} <= {kev for one in nuclide.branches for kev in one.photons_kev}
    assert (nuclide.k_capture > 0.8) == any(branch.endpoint_kev is None for branch in nuclide.branches)
    for is_minus in (False, True):
        betas = [branch for branch in nuclide.branches if branch.endpoint_kev and branch.is_minus == is_minus]
        released = [branch.endpoint_kev + sum(branch.photons_kev) for branch in betas]
        assert not released or np.ptp(released) < 0.5


@pytest.mark.parametrize("name", list(nuclides()))
def test_the_allowed_spectrum_has_the_exact_fermi_function(name):
    nuclide = nuclides()[name]
    for branch in [branch for branch in nuclide.branches if branch.endpoint_kev][:2]:
        z, endpoint = nuclide.daughter_z(branch) * (-1 if branch.is_minus else 1), branch.endpoint_kev
        kev = np.linspace(0.5, endpoint, 2000)
        total = 1 + kev / ELECTRON_KEV
        momentum, coupling = np.sqrt(total**2 - 1), FINE_STRUCTURE * z
        gamma, eta = np.sqrt(1 - coupling**2), -coupling * total / momentum
        fermi = momentum ** (2 * gamma - 2) * np.exp(np.pi * eta + 2 * loggamma(gamma + 1j * eta).real)
        exact = np.average(kev, weights=fermi * momentum * total * (endpoint - kev) ** 2)
        # Bethe and Bacher's form is a series in αZ.
        error = 0.005 if nuclide.z > 60 else 0.002
        assert np.average(kev, weights=beta_spectrum(z, endpoint, kev)) == pytest.approx(exact, rel=error)


def test_without_a_charge_the_unique_shapes_are_the_textbook_ones():
    kev = np.linspace(1, 1500, 50)
    p2, q2 = (1 + kev / ELECTRON_KEV) ** 2 - 1, ((1500 - kev) / ELECTRON_KEV) ** 2
    for order, expected in enumerate([1, (p2 + q2) / 6, (p2**2 + 10 / 3 * p2 * q2 + q2**2) / 120]):
        np.testing.assert_allclose(unique_shape(order, 0, 60, 1500, kev), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "endpoint_kev", "mean_kev"),
    [
        ("F18", 634, 249.8),
        ("Ge68", 1899, 836.0),
        ("Cu64", 653, 278.2),
        ("Cu64", 580, 190.7),
        ("Rb82", 3381, 1535),
        ("Zr89", 902, 395.5),
        ("I124", 1535, 687.0),
        ("I124", 2138, 974.7),
        ("Co60", 317, 95.8),
        ("Co60", 1490, 625.9),
        ("Cs137", 514, 174.3),
        ("Cs137", 1176, 416.3),
        ("Lu176", 597, 182),
    ],
)
def test_mean_beta_energies(name, endpoint_kev, mean_kev):
    nuclide, kev = nuclides()[name], np.linspace(0, endpoint_kev, 2001)
    branch = next(branch for branch in nuclide.branches if round(branch.endpoint_kev or 0) == endpoint_kev)
    spectrum = nuclide.spectrum(branch, kev)
    assert np.trapezoid(kev * spectrum) / np.trapezoid(spectrum) == pytest.approx(mean_kev, rel=0.015)


@pytest.mark.parametrize(
    ("name", "positrons", "photons"),
    [
        ("Ge68", 88.9, {1077: 3.22}),
        ("Cu64", 17.5, {1346: 0.475}),
        ("Rb82", 95.4, {777: 15.1}),
        ("Zr89", 22.7, {909: 99.0, 1713: 0.745}),
        ("I124", 22.7, {603: 62.9, 723: 10.36, 1691: 11.15, 1509: 3.25}),
        ("Co60", 0, {1173: 99.85, 1333: 99.98}),
        ("Cs137", 0, {662: 85.1}),
        ("Lu176", 0, {307: 93.6, 202: 78.0, 88: 14.5}),
    ],
)
def test_yields(name, positrons, photons):
    nuclide = nuclides()[name]
    found = percent_of(nuclide, lambda branch: bool(branch.endpoint_kev) and not branch.is_minus)
    assert found == pytest.approx(positrons, rel=0.01)
    for kev, expected in photons.items():

        def emitted(branch, kev=kev):
            return sum(
                1 - one.k_converted - one.other_converted for one in nuclide.cascade(branch) if round(one.kev) == kev
            )

        # These follow from the feeding of the levels, which ENSDF balances with the photons only within their errors.
        assert percent_of(nuclide, emitted) == pytest.approx(expected, rel=0.02)


def test_isomers_come_late():
    late = {(name, one.kev) for name, scheme in nuclides().items() for one in scheme.transitions if one.half_life_s > 1}
    assert late == {("Zr89", 908.97), ("Cs137", 661.66)}


def test_germanium_68_decays_as_its_daughter_and_lasts_271_days():
    germanium, gallium = nuclides()["Ge68"], nuclides()["Ga68"]
    assert germanium.half_life_s / 86_400 == pytest.approx(270.95, abs=0.05)
    assert germanium.model_copy(update={"half_life_s": gallium.half_life_s}) == gallium


@pytest.mark.parametrize(("material", "bq_per_ml"), [("LYSO", 265), ("LSO", 295), ("BGO", 0)])
def test_lutetium_has_its_known_activity(material, bq_per_ml):
    (lattice,) = psloc.load_detector({"crystals": {"material": material}}).geometry.lattices
    assert 1e3 * intrinsic_bq_per_mm3(lattice) == pytest.approx(bq_per_ml, rel=0.01)


@pytest.mark.parametrize("text", ["Na22", "na-22", "22Na", "NA 22"])
def test_an_isotope_can_be_spelt_in_the_usual_ways(text):
    assert nuclide_name(text) == "Na22"
