import json

import numpy as np
import pytest
from helpers import assert_mean, column, hits_of, one_chunk
from scipy.integrate import quad

import psloc
from psloc.analyses.positronium.baselines import passing
from psloc.analyses.positronium.classify.share import fit_share
from psloc.engines.experiment import Experiment
from psloc.engines.media import AEROGEL, FILM
from psloc.engines.positronium import annihilate_one, build_rules, three_photons
from psloc.kernels.random import keyed

COUNT = 40_000
AXIS = tuple(np.float32([0.6, 0, 0.8]))


def pure(m, cpt=0.0):
    """Energies, directions and normals of one spin state's decays."""
    decays = [
        three_photons(np.uint64(keyed(np.uint64(1), n)), AXIS, np.float32(m), np.float32(cpt))[1:] for n in range(COUNT)
    ]
    kev, ways = ([[photon[part] for photon in photons] for photons, _ in decays] for part in (0, 1))
    return np.array(kev) / 510.99895, np.array(ways), np.array([normal for _, normal in decays])


def ends(medium, decay="physical", cpt=0.0, kev=1e4):
    rules = build_rules(Experiment.of("kapae", "Na22", decay=decay, cpt=cpt))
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
    assert ((time == 0) | (time == column(table, "true_delay_ns")[hits.row])).all()
    assert hits.sum(hits.energy_kev * (time > 0)).max() < 1022.1
    assert 0.5 < np.mean(time > 0) < 0.7


@pytest.mark.parametrize("timing", [False, True])
def test_the_classifier_is_calibrated_and_selects(aerogel_events, timing):
    found = psloc.classify(aerogel_events, timing=timing)
    known = (column(found, "true_photons") > 0) & np.isfinite(column(found, "p_three_photon"))
    p, is_three = column(found, "p_three_photon")[known], column(found, "true_photons")[known] == 3
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1.1)):
        chosen = (p >= low) & (p < high)
        assert abs(is_three[chosen].mean() - p[chosen].mean()) < 0.02 + 2 / np.sqrt(chosen.sum())
    assert (passing(p, is_three, np.array([0.5, 0.8])) < ([0.002, 0.005] if timing else [0.015, 0.1])).all()


def test_the_prior_moves_the_odds(aerogel_events):
    even, rare = (
        column(psloc.classify(aerogel_events.slice(0, 500), three_photon_share=s, timing=False), "p_three_photon")
        for s in (0.5, 0.01)
    )
    np.testing.assert_allclose(rare, even / (even + 99 * (1 - even)), rtol=2e-3)


def test_the_report_fits_the_share_and_beats_the_baselines(aerogel_events, tmp_path):
    found = psloc.classify(aerogel_events, timing=False, report=tmp_path / "report", seed=1)
    results = json.loads((tmp_path / "report" / "results.json").read_text())
    truth = np.mean(column(found, "true_photons")[np.isfinite(column(found, "p_three_photon"))] == 3)
    assert abs(results["three_photon_share"] - truth) < 4 * results["error"] < 0.01
    learned, box, line = (at["80"][0] for at in results["passing"].values())
    assert 3 * learned < min(box, line)


def test_the_share_fit_has_honest_errors():
    random, two, three = np.random.default_rng(0), np.geomspace(1, 0.01, 20), np.geomspace(0.05, 1, 20)
    two, three = two / two.sum(), three / three.sum()
    fits = [
        fit_share(*(random.poisson(5000 * shape) for shape in (0.8 * two + 0.2 * three, two, three)))
        for _ in range(400)
    ]
    pulls = np.array([(fit.share - 0.2) / fit.error for fit in fits])
    assert_mean(pulls, 0)
    assert_mean(pulls**2, 1)


def test_an_injected_violation_comes_back_and_can_be_blinded(tmp_path):
    events = psloc.digitize(psloc.simulate("Na22", 1e6, detector="kapae-cpt", cpt=-0.7, seed=1), seed=1)
    results = psloc.asymmetry(events, tmp_path / "report", decays=500_000, seed=1)
    assert (
        abs(results["coefficient"] + 0.7)
        < 3 * np.hypot(results["error"], 0.7 * results["simulation_scale_error"])
        < 0.5
    )
    assert abs(results["from_ranked_photons"]["coefficient"] + 0.7) < 4 * results["from_ranked_photons"]["error"]
    assert all(abs(row["value"] - row["expected"]) < 4 * row["error"] for row in results["controls"])
    assert results["days"]["learned"] < results["days"]["box_cuts_and_photons"]

    some = events.slice(0, 50_000)
    plain, hidden, other = (psloc.asymmetry(some, blind=key, decays=300_000, seed=1) for key in (None, "key", "other"))
    assert len({round(one["coefficient"], 3) for one in (plain, hidden, other)}) == 3
    assert hidden["error"] == plain["error"]
    assert "normal_counts" not in hidden


def test_what_needs_times_or_a_spin_says_so(events, aerogel_events):
    for ask in (lambda: psloc.lifetime(events), lambda: psloc.classify(events, timing=True)):
        with pytest.raises(psloc.InputError, match="has no times"):
            ask()
    with pytest.raises(psloc.InputError, match="no net spin"):
        psloc.asymmetry(aerogel_events)
