"""Event building."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from psloc.readout.building import FILM, ROW, Window, by_time


@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(FILM, 3)), min_size=1, max_size=80),
    st.booleans(),
    st.sets(st.integers(0, 400)),
)
def test_event_building_is_the_plain_rule_wherever_the_stream_is_split(singles, triggered, cuts):
    singles.sort()
    rows = np.array([(time, 1, 0, crystal, False) for time, crystal in singles], ROW)
    slabs = [slab for slab in np.split(rows, np.searchsorted(rows["key"], sorted(cuts))) if len(slab)]
    window, expected, busy = Window(3 * triggered, 10, 50, triggered), [], -1
    for time, crystal in singles:
        if time > busy and (crystal == FILM or not triggered):
            own = [c for t, c in singles if max(time - window.before, busy + 1) <= t <= time + 10]
            late = [c for t, c in singles if time + 50 - window.before <= t <= time + 60]
            expected.append((time, own.count(FILM), len(own) - own.count(FILM), len(late) - late.count(FILM)))
            busy = time + 10
    found = [
        row
        for a, b in ((own.with_z(), late.with_z()) for own, late in by_time(slabs, window))
        for row in zip(a.key, a.film_kev, a.hits.sum(a.hits.energy_kev), b.hits.sum(b.hits.energy_kev), strict=True)
    ]
    assert found == expected
