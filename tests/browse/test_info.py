"""What `info` returns, prints and shows."""

import json
import pickle
import shutil

import pytest
from helpers import DATA

import psloc
from psloc.browse.file_info import Info, RunInfo
from psloc.data.provenance import Provenance
from psloc.models.card import Card
from psloc.models.matching import SHIPPED


@pytest.fixture
def imported(tmp_path):
    path = tmp_path / "<b>hits.csv"
    path.write_text("time_ns,crystal,energy_kev\n0,5,511\n1e9,6,400\n2e9,7,0\n")
    return psloc.info(psloc.read(path, source="F18", window_ns=200))


def test_entries_are_keys_and_attributes(imported):
    assert imported.tables == imported["tables"] == {"deposits": 2}
    assert imported.imported["dropped"] == imported["import"]["dropped"] == {"with no energy": 1}
    assert (imported.conditions.window_ns, imported.conditions.runs[0].events, imported.counts.decays) == (200, 2, 2)
    assert imported["decay"] is None
    assert imported.weights is None
    assert "weights" not in imported
    assert json.loads(json.dumps(imported)) == imported
    assert str(pickle.loads(pickle.dumps(imported))) == str(imported)


def test_every_stored_field_is_a_declared_entry():
    assert {*Provenance.model_fields, *Card.model_fields} <= set(Info.meanings)


def test_it_prints_a_line_for_each_fact(imported):
    assert str(imported).splitlines()[:7] == [
        "psloc table, version 1",
        "deposits: 2 rows of event, crystal, energy_kev, z_mm, trigger_kev, time_ns, time_ps, pile_up",
        "detector: kapae (14 × 14 BGO of 7.5 × 150 mm, bore 2)",
        "source: F18 at (0, 0, 0) mm",
        "decays: 2",
        "coincidence window: 200 ns",
        "run: 2 events, numbered 0 to 1",
    ]
    imported.conditions.delayed = True
    assert imported.notes() == ["the hits are those of the delayed window"] == str(imported).splitlines()[6:7]


def test_a_notebook_gets_a_table_in_which_names_are_escaped(imported):
    assert repr(imported) == "Info(format='psloc table', tables={'deposits': 2})"
    page = imported._repr_html_()
    assert "<td>coincidence window</td><td>200 ns</td>" in page
    assert "&lt;b&gt;hits.csv" in page
    assert "<b>" not in page


def test_a_joined_run_says_what_became_of_its_numbers():
    run = RunInfo(name="b.parquet", first_event=10, last_event=19, shift=10, events=8, live_s=2.5)
    assert run.line() == ("run b.parquet", "8 events, numbered 10 to 19 (its own numbers plus 10), in 2.5 s")


@pytest.mark.parametrize("given", ["calibration.json", "."])
def test_it_describes_a_calibration_or_its_folder(cli, tmp_path, given):
    shutil.copy(DATA / "format-1" / "calibration.json", tmp_path)
    found = psloc.info(tmp_path / given)
    assert (found.format, found.detector["name"], found.source["nuclide"]) == ("psloc calibration", "small", "Na22")
    assert set(found) <= set(Info.meanings)
    assert "33 ok channels" in cli(f"info {given}")


@pytest.mark.parametrize("text", ['{"rmse": []}', '{"format_version": 1}', "[1, 2]", ""])
def test_other_json_is_not_taken_for_csv(cli, tmp_path, text):
    (tmp_path / "results.json").write_text(text)
    assert "a JSON file only if it is a calibration. Read as one, results.json" in cli("info results.json", status=1)


def test_a_shipped_model_goes_by_its_name(cli):
    assert psloc.info("posterior-kapae-F18") == psloc.info(SHIPPED / "posterior-kapae-F18.safetensors")
    assert "kind: posterior" in cli("info posterior-kapae-F18")
