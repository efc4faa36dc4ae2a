import numpy as np
import pytest
from helpers import assert_mean, column, hits_of, one_chunk
from scipy.integrate import quad

import psloc
from psloc.engines.experiment import Experiment
from psloc.engines.media import Medium
from psloc.engines.positronium import annihilate_one, build_rules, three_photons
from psloc.kernels.random import keyed

COUNT = 40_000
FILM, AEROGEL = range(2)
AXIS = tuple(np.float32([0.6, 0, 0.8]))


def pure(m, cpt=0.0):
    """Energies, directions and normals of one spin state's decays."""
    decays = [
        three_photons(np.uint64(keyed(np.uint64(1), n)), AXIS, np.float32(m), np.float32(cpt))[1:] for n in range(COUNT)
    ]
    kev, ways = ([[photon[part] for photon in photons] for photons, _ in decays] for part in (0, 1))
    return np.array(kev) / 510.99895, np.array(ways), np.array([normal for _, normal in decays])


def ends(medium, decay="physical", cpt=0.0, kev=1e4):
    experiment = Experiment.of("kapae", "Na22", decay=decay, cpt=cpt)
    fates = experiment.detector.positronium
    rules = build_rules(experiment, [Medium(None, fates.film), Medium(None, fates.aerogel)])
    return [annihilate_one(rules, int(medium), kev, (0.0, 0.0, 1.0), np.uint64(2), event) for event in range(COUNT)]


def ore_powell(x):
    return (
        x * (1 - x) / (2 - x) ** 2
        - 2 * (1 - x) ** 2 / (2 - x) ** 3 * np.log(1 - x)
        + (2 - x) / x
        + 2 * (1 - x) / x**2 * np.log(1 - x)
    )


@pytest.mark.parametrize(("m", "square"), [(0, 2 / 5), (1, 3 / 10), (-1, 3 / 10)])
def test_each_spin_state_has_its_spectrum_and_its_plane(m, square):
    """The normal goes as 1 + cos²θ for m = 0, and as 3 − cos²θ for m = ±1."""
    x, ways, normal = pure(m)
    np.testing.assert_allclose(x.sum(axis=1), 2, atol=1e-5)
    assert abs((x[:, :, None] * ways).sum(axis=1)).max() < 2e-3
    assert (np.diff(x) <= 1e-6).all()
    assert ((np.cross(ways[:, 0], ways[:, 1]) * normal).sum(axis=1) >= -1e-6).all()
    for top in (0.2, 0.4, 0.6, 0.8, 0.95):
        assert_mean((x < top).mean(axis=1), quad(ore_powell, 1e-4, top)[0] / quad(ore_powell, 1e-4, 1)[0])
    assert_mean((normal @ AXIS) ** 2, square)
    assert_mean(normal @ AXIS, 0)


def test_the_polarised_mixture_is_isotropic_until_cpt_is_violated():
    polarisation = 2 / 3 * 0.9 * np.sqrt(1 - (1 + 1e4 / 511) ** -2)
    for cpt in (0.0, 0.6, -0.6):
        found = ends(AEROGEL, "3gamma", cpt)
        normal, hardest = np.array([(end.normal_z, end.photons[0][1][2]) for end in found]).T
        assert_mean(normal, cpt * polarisation / 3)
        assert_mean(normal**2, 1 / 3)
        assert_mean(hardest**2, 1 / 3)
        np.testing.assert_allclose([end.spin_normal for end in found], polarisation * normal, atol=1e-4)


def test_fractions_lifetimes_and_pick_off_come_from_the_description():
    state, delay, three = np.array([(end.state, end.delay_ns, end.photons[2][0] > 0) for end in ends(AEROGEL)]).T
    for number, share, lifetime in ((1, 0.40, 0.45), (2, 0.15, 0.125), (3, 0.45, 130)):
        assert_mean(state == number, share)
        assert_mean(delay[state == number], lifetime)
    assert_mean(three[state == 3], 130 / 142.05)
    assert_mean(three[state == 1], 1 / 372)
    assert not three[state == 2].any()


def test_two_photons_are_half_a_degree_from_collinear():
    pairs = np.array([[way for _, way in end.photons[:2]] for end in ends(FILM) if not end.photons[2][0]], float)
    across = np.cross(pairs[:, 0], [0, 0, 1])
    projection = np.degrees((pairs[:, 1] * across).sum(axis=1) / np.linalg.norm(across, axis=1)) / (0.5 / 2.3548)
    assert_mean(projection**2, 1)
    assert_mean(projection**4, 3)


def test_the_modes_and_the_hits_times():
    assert "time_ns" not in psloc.simulate("Na22", 10, decay="2gamma").column_names
    table = psloc.simulate("Na22", 20_000, detector="kapae-aerogel", decay="3gamma", seed=1)
    assert set(column(table, "true_photons")) == {0, 3}
    hits, time = hits_of(table), one_chunk(table)["time_ns"].flatten().to_numpy()
    delay = column(table, "true_delay_ns")[hits.row]
    # No flight in this detector takes 2 ns, but for a few that come back from the gas.
    assert np.mean((time < 2) | (abs(time - delay - 1) < 1)) > 0.999
    assert hits.sum(hits.energy_kev * (time > 5)).max() < 1022.1
    assert 0.5 < np.mean(time > delay) < 0.7
