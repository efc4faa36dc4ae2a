"""`reproduce`, on few events."""

import json
import pickle
import re

from psloc.paper import reproduce


def test_reproduce_resumes_and_writes_the_whole_report(cli, tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(reproduce, "paper_page", interrupted)
        cli("reproduce -o <b> --events 4000 --threads 1", status=130)
    made = {path: path.stat().st_mtime_ns for path in (tmp_path / "<b>" / "work").iterdir()}
    assert not (tmp_path / "<b>" / "report.html").exists()
    assert "events = 4000" in cli("reproduce -o <b> --events 5000", status=1)
    made_page, shown = reproduce.paper_page, []
    monkeypatch.setattr(reproduce, "paper_page", lambda result, *rest: shown.append(result) or made_page(result, *rest))
    assert "The report is" in cli("reproduce -o <b> --events 4000 --threads 1")
    assert made == {path: path.stat().st_mtime_ns for path in made}

    results, page = (
        json.loads((tmp_path / "<b>" / "results.json").read_text()),
        (tmp_path / "<b>" / "report.html").read_text(),
    )
    assert len({(row["source"], row["cut"], row["method"]) for row in results["rmse"]}) == 2 * 4 * 3
    assert all(0 < row["error_mm"] < row["rmse_mm"] and 0 < row["events"] < 1200 for row in results["rmse"])
    assert len((tmp_path / "<b>" / "results.csv").read_text().splitlines()) == 25
    assert [row["finding"][:12] for row in results["findings"] if row["holds"]][-1] == "Annihilation"
    assert all(f"Figure {number}." in page for number in range(1, 7))
    assert all(f"Table {number}." in page for number in range(1, 4))
    assert "://" not in re.sub(r'src="data:[^"]*"', "", page)
    assert "already finished" in cli("reproduce -o <b> --events 4000", status=1)

    result = pickle.loads(pickle.dumps(shown[0]))
    assert result.findings == results["findings"] and result.counts[0].one_sigma == results["counts"][0]["1sigma"]
    assert abs(result.spectra["F18"].fit.mean_kev - 511) < 15
    assert len(repr(result)) < 80
    assert str(result).split()[:2] == ["finding", "verdict"]
    html = result._repr_html_()
    assert "<table>" in html and "<img" in html and "<b>" not in html and "&lt;b&gt;" in html
