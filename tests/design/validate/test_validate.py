"""What `validate` returns. The engines' own tests use it to compare physics."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest

import psloc
from psloc.core.columns import TRUE_POSITION, Hits


def test_a_validation_shows_itself(tmp_path, deposits):
    other = psloc.simulate("Na22", 2000, seed=1)
    result = pickle.loads(pickle.dumps(psloc.validate(deposits.slice(0, 2000), other, tmp_path / "<b>")))
    assert result == json.loads((tmp_path / "<b>" / "results.json").read_text())
    assert list(result) == ["agrees", "decays", "gaps"]
    assert not result.agrees and result.speed is None
    assert result.gaps[0].gap > result.gaps[0].allowed
    assert len(repr(result)) < 80
    assert str(result).splitlines()[1].split()[::3] == ["hit_energy", "DISAGREES"]
    html = result._repr_html_()
    assert "<img" in html and "<b>" not in html and "&lt;b&gt;" in html
    assert html[: html.index("</table>")] in (tmp_path / "<b>" / "report.html").read_text()


def table(times_ns, crystal=0, z_mm=0.0, true_x_mm=None):
    """Each row of `times_ns` is a decay's hits. There is no film, and no psloc metadata."""
    decays, hits = np.shape(times_ns)
    full = np.ones(decays * hits, np.float32)
    found = Hits(np.arange(decays + 1, dtype=np.int32) * hits, np.int32(crystal * full), 511 * full, z_mm * full)
    truth = {} if true_x_mm is None else {name: true_x_mm * np.ones(decays, np.float32) for name in TRUE_POSITION}
    return pa.table({"event": np.arange(decays), **found.columns(np.float32(times_ns).ravel()), **truth})


def disagreeing(first, second):
    return [row.observable for row in psloc.validate(first, second).gaps if not row.agrees]


PAIRS = np.random.default_rng(1).uniform(0, 0.3, (3000, 2))


def test_the_bins_reach_the_ends_of_the_largest_detector():
    near, far = (table(PAIRS, 2**20 - 2 + n, -9990.0 + n, 9990.0 + n) for n in range(2))
    assert disagreeing(near, far) == ["crystal", "hit_z", "annihilation_x", "annihilation_y", "annihilation_z"]


@pytest.mark.parametrize(("delay_ns", "error_ns"), [(0.4, 0.01), (2, 0.01), (100, 0.5)])
def test_the_time_between_hits_shows_3_mm_of_flight_and_no_shared_delay(delay_ns, error_ns):
    times = PAIRS / 10 + (0, delay_ns)
    assert disagreeing(table(times), table(np.add(times, (0, error_ns)))) == ["time_between_hits"]
    assert not disagreeing(table(times), table(times[:, ::-1] + 7))


def test_what_a_sample_lacks_disagrees_only_without_a_reason():
    bare, full = table(PAIRS), table(PAIRS, true_x_mm=1.0)
    same = psloc.validate(bare, bare)
    assert same.agrees and [row.gap for row in same.gaps] == [0] * 10
    assert len(same.figure().axes) == 2 * 6
    untimed = psloc.validate(bare, bare.drop_columns("time_ns"))
    assert untimed.agrees and len(untimed.gaps) == 9 and "not compared" in str(untimed)
    assert disagreeing(bare, full) == ["annihilation_x", "annihilation_y", "annihilation_z"]
    assert "time_between_hits" in disagreeing(bare, table(PAIRS[:, :1]))
    rarely = table(PAIRS, true_x_mm=np.where(np.arange(len(PAIRS)) < 2, 1, np.nan))
    assert not disagreeing(bare, rarely)
