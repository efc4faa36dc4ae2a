"""Design scans."""

import csv
import json
import pickle

import pytest

import psloc
from psloc.design.scan import scan

VARY = "--vary trigger.thickness_mm=0.05,.4 --vary aerogel.thickness_mm=[0,0],[5,5]"
SCAN = f"scan {VARY} --source F18 --decays 1 --events 2e4 --threads 1 -o out"


def test_a_scan_resumes_and_shows_the_physics(cli, tmp_path, monkeypatch):
    measured, calls = scan._measured, []

    def counted(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return measured(*arguments)

    monkeypatch.setattr(scan, "_measured", counted)
    cli(SCAN, status=130)
    assert "events = 20000" in cli(f"{SCAN} --events 3e4", status=1)
    cli(SCAN)
    assert len(calls) == 5
    thin, filled, thick, _ = json.loads((tmp_path / "out" / "results.json").read_text())["points"]
    assert filled["values"] == {"trigger.thickness_mm": 0.05, "aerogel.thickness_mm": [5, 5]}
    assert thick["trigger_efficiency"] > thin["trigger_efficiency"] + 0.2
    assert filled["three_photon_yield"] > 5 * thin["three_photon_yield"]
    assert filled["rmse"]["centre"]["rmse_mm"] < 0.6 * thin["rmse"]["centre"]["rmse_mm"]
    assert thin["rmse"]["posterior"]["rmse_mm"] < thin["rmse"]["centre"]["rmse_mm"] < thin["rmse"]["kmeans"]["rmse_mm"]
    with (tmp_path / "out" / "results.csv").open() as file:
        assert float(next(csv.DictReader(file))["centre_rmse_mm"]) == thin["rmse"]["centre"]["rmse_mm"]


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        ("trigger.thickness=1,2", "did you mean 'thickness_mm'"),
        ("thickness_mm=1,2", "with its table"),
        ("trigger.thickness_mm=", "its values"),
        ("crystals.material=BGO,cheese", "at crystals.material = cheese"),
        ("crystals.width_mm=7.5,2", "wider than the cavity"),
        ("crystals.count.x=1", "not a table"),
        ({"readout.z_sigma_mm": list(range(2000))}, "are the most"),
    ],
)
def test_every_point_is_checked_before_any_work(tmp_path, vary, cause):
    with pytest.raises(psloc.InputError, match=cause):
        psloc.scan(vary, "F18", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_restored_points_keep_their_values_when_the_keys_are_given_in_another_order(tmp_path, monkeypatch):
    # Nothing triggers at 5000 keV, and nothing is trained.
    vary = {"trigger.threshold_kev": [20, 5000], "readout.z_sigma_mm": [5, 10]}
    monkeypatch.setattr(scan, "_LEAST_EFFICIENCY", 1)
    whole = psloc.scan(vary, "F18", tmp_path / "out", events=2e4, seed=1, threads=1)
    for name in ("report.html", "results.json", "results.csv", "work/3.json"):
        (tmp_path / "out" / name).unlink()
    resumed = psloc.scan(dict(reversed(vary.items())), "F18", tmp_path / "out", events=2e4, threads=1)
    assert resumed == whole
    assert [point.trigger_efficiency > 0 for point in resumed.points] == [True, True, False, False]


def test_a_scan_shows_itself_and_restores_its_rows(tmp_path):
    def scanned():
        return psloc.scan(
            "trigger.threshold_kev=20,5000", "F18", tmp_path / "<b>", decays=1, events=2e4, seed=1, threads=1
        )

    first = scanned()
    for name in ("report.html", "results.json", "results.csv"):
        (tmp_path / "<b>" / name).unlink()
    result = pickle.loads(pickle.dumps(scanned()))
    assert result == first == json.loads((tmp_path / "<b>" / "results.json").read_text())
    point = result.points[0]
    assert point.varied == point["values"] == {"trigger.threshold_kev": 20}
    assert point.rmse["posterior"].rmse_mm < point.rmse["kmeans"].rmse_mm
    assert repr(result) == "Scan(2 points over trigger.threshold_kev)"
    assert "too few triggers" in str(result).splitlines()[2]
    html = result._repr_html_()
    assert "<img" in html and "<b>" not in html and "&lt;b&gt;" in html
    assert html[: html.index("</table>")] in (tmp_path / "<b>" / "report.html").read_text()


def test_a_scan_reaches_into_arrays_and_solids():
    values = {
        "arrays.1.crystal_mm.0": 20,
        "arrays.0.ring": 1,
        "arrays.0.readout.energy_fwhm": 0.2,
        "solids.0.length_mm": 3,
        "readout.window_kev": [300, 1400],
        "readout.z_sigma_mm": 4,
    }
    varied = scan._varied_detector(psloc.load_detector("pals-bench"), values)
    assert (varied.arrays[1].crystal_mm, varied.solids[0].length_mm) == ((20, 40, 40), 3)
    assert [one.energy_fwhm for one in varied.readouts] == [0.2, 0.12]
    assert {(one.window_kev, one.sigmas_mm[2]) for one in varied.readouts} == {((300, 1400), 4)}
    for key, cause in (("arrays.2.ring", "from 0 to 1"), ("arrays.ring", "from 0 to 1"), ("crystals.bore", "square")):
        with pytest.raises(psloc.InputError, match=cause):
            psloc.scan({key: [1]}, "Na22", detector="pals-bench")
