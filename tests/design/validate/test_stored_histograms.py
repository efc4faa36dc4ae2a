"""The fast engine against histograms that Geant4 made."""

import pytest
from make_geant4_histograms import CASES, SQUARE_CASES, gaps_to_stored, stored

from psloc.design.validate.gaps import OBSERVABLES, TOLERANCE
from psloc.physics.nuclides import nuclides


@pytest.mark.parametrize("case", CASES)
def test_the_gaps_against_geant4(case):
    """Only some thousands of a bench's decays have two hits, and chance alone then gives more than the tolerance."""
    for row in gaps_to_stored(case, 400_000 if case in SQUARE_CASES else 200_000, seed=5):
        assert row.gap <= (row.allowed if min(row.sizes) < 20_000 else TOLERANCE), row


@pytest.mark.parametrize("case", SQUARE_CASES)
def test_no_stored_geant4_decay_leaves_more_than_it_releases(case):
    branches = nuclides()[CASES[case][1]].branches
    released_kev = max(one.endpoint_kev + 1022 + sum(one.photons_kev) for one in branches if one.endpoint_kev)
    (first_bin_above,) = 1 + OBSERVABLES["total_energy"].edges.searchsorted([released_kev], "right")
    assert not stored(case).counts["total_energy"][first_bin_above:].any()
