import pickle

import numpy as np
import pytest

import psloc
from psloc.analyses.positronium.asymmetry.asymmetry import blinding_offset, failure_of


def assert_only_the_offset_is_shown(plain, hidden):
    differing = {key for key in plain if plain[key] != hidden.get(key)}
    assert differing == {"coefficient", "from_ranked_photons", "blinded", "normal_counts"}
    shifts = [
        a.coefficient - b.coefficient
        for a, b in ((hidden, plain), (hidden.from_ranked_photons, plain.from_ranked_photons))
    ]
    assert shifts == pytest.approx([blinding_offset("key")] * 2)
    assert (vars(hidden), hidden.normal_counts, hidden.figure()) == ({}, None, None)
    assert b"key" not in pickle.dumps(hidden)
    for text in (repr(hidden), str(hidden), hidden._repr_html_()):
        assert "blinded" in text
        assert all(secret not in text for secret in (f"{plain.coefficient:.4f}", plain.table()[0]["Found"], "<img"))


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
    assert_only_the_offset_is_shown(plain, hidden)

    result = pickle.loads(pickle.dumps(results))
    assert (result.days.learned, result.days.units["learned"]) == (results["days"]["learned"], "days")
    assert result.false_asymmetries[0].draws.tolist() == results["false_asymmetries"][0]["values"].tolist()
    assert str(result).splitlines()[0] == f"C = {result.coefficient:.4f} ± {result.error:.4f} (statistical)"
    assert len(repr(result)) < 80
    assert all(text in result._repr_html_() for text in ("<td>The same with the spin reversed", "file&#x27;s", "<img"))


@pytest.mark.parametrize(
    ("value", "error", "fails"),
    [(0.75, 1e-4, False), (-0.8, 1e-4, False), (3, 2, False), (5.5, 0.7, True), (-2, 0.1, True), (np.nan, 1, True)],
)
def test_a_coefficient_beyond_physics_fails(value, error, fails):
    failure = failure_of(value, error, 0.1)
    assert bool(failure) == fails
    assert str(abs(value)) not in (failure or "")


def test_it_needs_a_spin(aerogel_events):
    with pytest.raises(psloc.InputError, match="no net spin"):
        psloc.asymmetry(aerogel_events)
