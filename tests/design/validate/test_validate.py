"""What `validate` returns. The engines' own tests use it to compare physics."""

import json
import pickle

import psloc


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
