"""Design scans."""

import csv
import json

import pytest

import psloc
from psloc.design.scan import points as scan

VARY = "--vary trigger.thickness_mm=0.05,.4 --vary aerogel.thickness_mm=[0,0],[5,5]"
SCAN = f"scan {VARY} --source F18 --decays 1 --events 2e4 -o out"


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
