"""Tables of hits as text."""

import subprocess
import sys

import pytest

import psloc

CLEAN = "event,crystal,energy_kev,z_mm,trigger_kev\n1,5,511.25,-3.5,40.5\n1,7,100,2,40.5\n4,90,0.5,50,22\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n"),
        "Run 7, second try\n\n" + CLEAN.replace("\n1,7", "\n\n,,,,\n1,7") + "\n \n",
        "Run 7;;;;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , ").replace("energy_kev", "Energy (keV)").replace("z_mm", "Z [mm]"),
        CLEAN.replace("511.25", '"511,25"')
        .replace("-3.5", '"-3,5"')
        .replace("40.5", '"40,5"')
        .replace(",0.5", ',"0,5"'),
        CLEAN.replace("z_mm", "z_cm").replace("-3.5", "-0.35").replace(",2,", ",0.2,").replace(",50,", ",5,"),
        CLEAN.replace("\n", ",note\n").replace("\n1,5", "\n1.0,5.0"),
    ],
)
def test_a_hit_table_as_people_save_it(tmp_path, text):
    (tmp_path / "hits.csv").write_text(text, encoding="utf-8", newline="")
    assert psloc.read(tmp_path / "hits.csv").to_pydict() == {
        "event": [1, 4],
        "crystal": [[5, 7], [90]],
        "energy_kev": [[511.25, 100], [0.5]],
        "z_mm": [[-3.5, 2], [50]],
        "trigger_kev": [40.5, 22],
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("energy_kev", "energy"), "unit of energy"),
        (CLEAN.replace("energy_kev", "heat"), "no column for the energy"),
        (CLEAN.replace("100", "lots"), "'lots'"),
        (CLEAN.replace("100", ""), "empty cell"),
        (CLEAN.replace("100", "-100"), "negative"),
        (CLEAN.replace("1,7,", "1,200,"), "crystal 200"),
        (CLEAN.replace("1,7,", "1,7.5,"), "whole number"),
        (CLEAN + "5,6\n", "line 5 has 2 cells"),
        (CLEAN + "\n\n5,été\n", "line 7 has 2 cells"),
        (CLEAN.replace("100", "1é0"), "energy_kev has '1.0'"),
        ("event;crystal;energy_kev\n1;5;1,274\n", "decimal or thousands"),
        ("event;crystal;energy_kev\n1;5;1.274\n1;6;0,5\n", "ambiguous"),
        (CLEAN.split("\n", 1)[1], "no header"),
        (CLEAN.split("\n", 1)[0], "no rows"),
        (CLEAN.encode("utf-16").decode("latin-1"), "UTF-8"),
        ("", "empty"),
    ],
)
def test_a_bad_hit_table_names_its_fault(tmp_path, text, cause):
    (tmp_path / "hits.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(psloc.InputError, match=cause):
        psloc.read(tmp_path / "hits.csv")


@pytest.mark.parametrize("delimiter", ",; ")
def test_a_ragged_line_is_numbered_across_blocks(tmp_path, monkeypatch, delimiter):
    monkeypatch.setattr("psloc.ingest.formats.text._BLOCK_CHARACTERS", 10)
    (tmp_path / "hits.csv").write_text((CLEAN + "\n" * 40 + "5,6\n").replace(",", delimiter))
    with pytest.raises(psloc.InputError, match="line 45 has 2 cells"):
        psloc.read(tmp_path / "hits.csv")


def test_importing_the_readers_does_not_load_pandas():
    code = "import sys, psloc.ingest.importer; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
