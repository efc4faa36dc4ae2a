"""The fast engine in rings, barrels and benches, against formulas."""

import numpy as np
import pytest
from helpers import assert_mean, column, hits_of, one_chunk
from hypothesis import given
from hypothesis import strategies as st

import psloc
from psloc.core.columns import hit_xy, true_positions
from psloc.engines.experiment import Experiment
from psloc.engines.fast import ends
from psloc.physics.constants import LIGHT_MM_PER_NS
from psloc.physics.materials import BODY_MATERIALS, SCINTILLATORS
from psloc.physics.nuclides import Branch, nuclides
from psloc.physics.photons import attenuation

# Nothing that starts in the middle gets out of it.
BLOCK = {"arrays": [{"material": "LSO", "crystal_mm": [900, 900, 900]}]}
BARREL = {"material": "plastic", "crystal_mm": [20, 6, 300], "count": [1, 9, 1], "centre_mm": [200, 0, 0], "ring": 18}


def hits_with_places(table):
    hits, chunk = hits_of(table), one_chunk(table)
    return hits, np.column_stack([hit_xy(chunk), hits.z_mm]), chunk["time_ns"].flatten().to_numpy()


@pytest.fixture
def one_photon(monkeypatch):
    """Makes F18 give one photon, and nothing else."""

    def set_energy(kev):
        scheme = {"branches": (Branch(percent=100, photons_kev=(kev,)),)}
        monkeypatch.setitem(nuclides(), "F18", nuclides()["F18"].model_copy(update=scheme))

    return set_energy


@given(
    ring=st.integers(1, 30),
    shape=st.sampled_from(["box", "cylinder"]),
    stack=st.integers(1, 3),
    across_mm=st.floats(-30, 30),
    filler=st.sampled_from(["air", "lead", "polyester"]),
    nuclide=st.sampled_from(list(nuclides())),
    position=st.sampled_from([(0, 0, 0), (70, 5, 3), (400, 0, 30)]),
)
def test_hits_lie_in_their_crystals_and_come_no_sooner_than_light(
    ring, shape, stack, across_mm, filler, nuclide, position
):
    array = {"material": "GAGG", "shape": shape, "filler": filler, "ring": ring, "angle_deg": 11}
    if shape == "cylinder":
        array |= {"crystal_mm": [9, 20, 20], "pitch_mm": [10, 21, 21]}
    else:
        array |= {"crystal_mm": [4, 2, 3], "pitch_mm": [4, 2.2, 3.5], "count": [2, 4, 3]}
        array |= {"blocks": [1, 2, 2], "block_pitch_mm": [8, 10, 12]}
    detector = psloc.load_detector({"arrays": [array | {"centre_mm": [140, across_mm, 25 * n]} for n in range(stack)]})
    hits, places, time_ns = hits_with_places(
        psloc.simulate(nuclide, 5000, detector=detector, position=position, seed=1)
    )
    own = np.einsum(
        "nij,nj->ni", detector.geometry.axes[hits.crystal], places - detector.geometry.centre_mm[hits.crystal]
    )
    assert (abs(own) < detector.geometry.size_mm[hits.crystal] / 2 + 0.01).all()
    assert (LIGHT_MM_PER_NS * time_ns > np.linalg.norm(places - position, axis=1) - 30).all()


def test_a_hit_comes_after_its_photons_flight(one_photon):
    one_photon(30.0)
    hits, places, time_ns = hits_with_places(
        psloc.simulate("F18", 40_000, detector={"arrays": [BARREL | {"material": "BGO"}]}, seed=1)
    )
    assert len(hits.crystal) > 10_000
    assert np.quantile(abs(LIGHT_MM_PER_NS * time_ns - np.linalg.norm(places, axis=1)), 0.9) < 0.01


def test_a_ring_stops_the_share_that_its_faces_cover(one_photon):
    """A rectangle with half sides a and b, at a distance d, subtends 4 asin(ab / √((a² + d²)(b² + d²)))."""
    one_photon(30.0)
    vacuum = {"shape": "cylinder", "material": "vacuum", "diameter_mm": 379.9, "length_mm": 400}
    ring = BARREL | {"material": "BGO", "crystal_mm": [0.2, 6, 300], "centre_mm": [190.1, 0, 0]}
    table = psloc.simulate("F18", 200_000, detector={"arrays": [ring], "solids": [vacuum]}, seed=1)
    share = 18 * np.arcsin(27 * 150 / np.sqrt((27**2 + 190**2) * (150**2 + 190**2))) / np.pi
    stopped = 1 - np.exp(-0.2 * attenuation(SCINTILLATORS["BGO"].material, np.array([30.0])).photoelectric[0])
    assert stopped > 0.95
    assert stopped * share < np.mean(np.diff(hits_of(table).offsets) > 0) < share


@pytest.mark.parametrize(
    "wall",
    [
        {"shape": "box", "size_mm": [0.007, 400, 400], "centre_mm": [150, 0, 0]},
        {"shape": "cylinder", "inner_diameter_mm": 0.5, "diameter_mm": 0.514, "length_mm": 50},
    ],
    ids=["foil", "needle"],
)
def test_seven_microns_of_lead_attenuate(one_photon, wall):
    one_photon(20.0)
    far_away = [{"material": "NaI", "crystal_mm": [10, 160, 160], "centre_mm": [600, 0, 0]}]
    bare, behind = (
        np.diff(
            hits_of(psloc.simulate("F18", 2e6, detector={"arrays": far_away, "solids": solids}, seed=1)).offsets
        ).sum()
        for solids in ([], [wall | {"material": "lead"}])
    )
    rates = attenuation(BODY_MATERIALS["lead"], np.array([20.0]))
    # Rayleigh scattering sends about as many into the crystal as out of it.
    assert behind / bare == pytest.approx(np.exp(-0.007 * rates.photoelectric[0]), rel=4 / np.sqrt(behind))


@pytest.mark.parametrize("name", ["I124", "Cu64", "Rb82", "Cs137", "Co60", "Zr89", "Lu176"])
def test_all_that_a_decay_releases_is_deposited(name):
    nuclide, expected = nuclides()[name], 0.0
    for branch in nuclide.branches:
        kev = np.linspace(0, branch.endpoint_kev or 0, 2000)
        beta = (
            np.average(kev, weights=nuclide.spectrum(branch, kev)) + 1021.998 * (not branch.is_minus)
            if kev.any()
            else 0
        )
        expected += branch.percent * (beta + sum(branch.photons_kev))
    hits = hits_of(psloc.simulate(name, 50_000, detector=BLOCK, seed=1))
    # A capture adds the K shell's binding energy.
    binding = {"I124": 31.8 * 0.773, "Cu64": 8.3 * 0.44, "Zr89": 17.0 * 0.773, "Rb82": 14.3 * 0.046}.get(name, 0)
    total = sum(branch.percent for branch in nuclide.branches)
    assert_mean(hits.sum(hits.energy_kev), expected / total + binding * nuclide.k_capture)


def test_an_isomers_photon_is_a_late_hit_of_its_own():
    hits, _, time_ns = hits_with_places(psloc.simulate("Cs137", 20_000, detector=BLOCK, seed=1))
    late = time_ns > 1e6
    assert_mean(hits.sum(late), 0.944)
    assert_mean(time_ns[late] / 1e9, 153.1 / np.log(2))
    np.testing.assert_allclose(hits.energy_kev[late], 661.66, atol=2.1)


@pytest.mark.parametrize("detector", [{"arrays": [BARREL | {"material": "LYSO"}]}, {"crystals": {"material": "LYSO"}}])
def test_lutetium_decays_evenly_through_its_crystals(detector):
    experiment = Experiment.of(detector, "intrinsic")
    table = experiment.detector.geometry
    volumes_ml = table.exists * table.size_mm.prod(axis=1) / 1000
    assert experiment.activity_bq == pytest.approx(265 * volumes_ml.sum(), rel=0.005)
    counts = np.bincount(
        table.crystal_at(experiment.solids.decay_points(1, range(100_000)), 1e-3), minlength=len(table)
    )
    expected = 100_000 * volumes_ml[table.exists] / volumes_ml.sum()
    assert_mean((counts[table.exists] - expected) ** 2 / expected, 1)


@pytest.mark.parametrize(("nuclide", "material"), [("F18", "water"), ("Ga68", "lung"), ("Rb82", "copper")])
def test_drawn_ends_are_those_of_positrons_that_take_every_step(monkeypatch, nuclide, material):
    phantom = {
        "nuclide": nuclide,
        "regions": [
            {"shape": "sphere", "diameter_mm": 300, "material": material},
            {"shape": "point", "activity_bq": 1},
        ],
    }

    def moments():
        table = psloc.simulate(phantom, 100_000, detector={"arrays": [BARREL]}, seed=1)
        mm = np.linalg.norm(true_positions(table), axis=1)
        return [np.nanmean(mm), *np.nanquantile(mm, [0.25, 0.5, 0.9, 0.99]), np.mean(column(table, "true_state") == 4)]

    drawn = moments()
    monkeypatch.setattr(ends, "LEAST_DENSITY", np.inf)
    stepped = moments()
    assert drawn != stepped
    np.testing.assert_allclose(drawn[:-1], stepped[:-1], rtol=0.02)
    assert drawn[-1] == pytest.approx(stepped[-1], abs=0.002)


def test_a_solid_has_the_positronium_of_its_material_or_its_own():
    def ortho_share(**keys):
        solid = {"shape": "sphere", "diameter_mm": 20} | keys
        state = column(
            psloc.simulate("F18", 20_000, detector={"arrays": [BARREL], "solids": [solid]}, seed=1), "true_state"
        )
        return state[state % 4 > 0] == 3

    assert not ortho_share(material="aluminium").any()
    assert_mean(ortho_share(material="pmma"), 0.27)
    assert_mean(ortho_share(material="pmma", positronium={"ortho_fraction": 0.6}), 0.6)


@pytest.mark.parametrize(("detector", "source"), [("quadra", "mouse"), ("inveon", "intrinsic"), ("pals-bench", "I124")])
def test_an_event_does_not_depend_on_those_in_the_lanes_beside_it(detector, source):
    whole = psloc.simulate(source, 20_000, detector=detector, seed=8)
    assert psloc.simulate(source, 19_993, detector=detector, first_event=7, seed=8).equals(whole.slice(7))
