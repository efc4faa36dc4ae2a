"""The command line, as a user meets it."""

import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import hits_of, with_hits

import psloc
from psloc.core.columns import COLUMNS
from psloc.models.matching import SHIPPED
from psloc.setup.arrays import Array
from psloc.setup.readout import Readout

ROOT = Path(__file__).parents[2]
PSLOC = [sys.executable, "-m", "psloc"]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/real-runs.md",
        "docs/positronium.md",
        "docs/pet.md",
        "docs/scaling.md",
        "docs/designing.md",
        "docs/runs.md",
        "docs/api.md",
    ],
)
def test_the_tutorials_run(cli, tmp_path, page):
    """Each page's ```sh block that follows an <!-- example --> mark, and each ```python block."""
    text = (ROOT / page).read_text()
    blocks = re.findall(r"<!-- example -->\n```(sh|python)\n(.*?)```", text, re.DOTALL)
    assert blocks
    for language, block in blocks:
        if language == "python":
            subprocess.run([sys.executable, "-c", block], check=True, env=os.environ | {"MPLBACKEND": "Agg"})
        for line in block.replace("\\\n", "").splitlines() * (language == "sh"):
            if not (words := line.split("#")[0].split()):
                continue
            cli(words[1:])
            assert "-o" not in words or (tmp_path / words[words.index("-o") + 1]).exists()


@pytest.fixture
def files(tmp_path, deposits, events):
    for name, table in (("deposits", deposits), ("events", events)):
        pq.write_table(table.slice(0, 2000), tmp_path / f"{name}.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "events.parquet").read_bytes()[:5000])
    (tmp_path / "cut.model").write_bytes((SHIPPED / "cnn-kapae-F18.safetensors").read_bytes()[:5000])
    (tmp_path / "other.model").write_bytes((SHIPPED / "cnn-kapae-aerogel-F18.safetensors").read_bytes())
    some = events.slice(0, 100)
    newer = some.schema.metadata[b"psloc"].replace(b'"format_version":1', b'"format_version":2,"news":1')
    pq.write_table(some.replace_schema_metadata({"psloc": newer}), tmp_path / "newer.parquet")
    pq.write_table(some.replace_schema_metadata(), tmp_path / "bare.parquet")
    pq.write_table(with_hits(some, energy_kev=0 * hits_of(some).energy_kev + 9), tmp_path / "faint.parquet")
    pq.write_table(with_hits(some, crystal=hits_of(some).crystal + 500), tmp_path / "stranger.parquet")
    pq.write_table(some.set_column(3, "z_mm", pa.array([[1.0]] * 100)), tmp_path / "ragged.parquet")
    return sorted(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("simulate --source Xe999 --events 10", "unknown isotope"),
        ("simulate --source F18 --events -5", "whole number"),
        ("simulate --source F18 --events 1.5", "whole number"),
        ("simulate --source F18 --events nan", "a number, not nan"),
        ("simulate --source F18 --events 1e13", "1,000,000,000,000"),
        ("simulate --source F18 --events 10 --position 0 0 80", "outside the detector"),
        ("simulate --source F18 --events 10 --detector nowhere.toml", "neither a file nor a preset"),
        ("simulate --source F18 --events 10 --threads 0", "threads"),
        ("simulate --source F18 --events 10 --cpt 0.5 --decay 2gamma", "three-photon"),
        ("digitize events.parquet", "already been digitised"),
        ("digitize missing.parquet", "No such file"),
        ("locate deposits.parquet --method kmeans", "run psloc digitize"),
        ("locate cut.parquet --method kmeans", "truncated"),
        ("locate newer.parquet --method kmeans", "format version 2"),
        ("locate bare.parquet --method kmeans", "psloc import"),
        ("locate stranger.parquet --method kmeans", "does not exist in the detector"),
        ("locate ragged.parquet --method kmeans", "differ in length"),
        ("locate faint.parquet --method kmeans --cut 1sigma", "leaves nothing"),
        ("locate events.parquet --method other.model", "another detector"),
        ("locate events.parquet --method cut.model", "truncated"),
        ("locate events.parquet --method magic", "kmeans"),
        ("locate events.parquet --method cnn --regions", "only the posterior"),
        ("locate events.parquet --method cnn --cut none", "--model cnn --cut none"),
        ("train faint.parquet --model cnn --cut 1sigma", "leaves nothing"),
        ("train --model cnn", "--source"),
        ("evaluate events.parquet", "psloc locate"),
        ("classify events.parquet --three-photon-share 15", "between 0 and 1"),
        ("import cut.parquet", "truncated"),
        ("export events.parquet", "should end in"),
        ("calibrate events.parquet --source F18", "digitiser's run"),
        ("validate deposits.parquet", "two tables"),
    ],
)
def test_bad_input_names_the_cause_and_leaves_nothing(cli, tmp_path, files, command, cause):
    assert cause in cli(f"{command} -o out", status=1)
    assert sorted(tmp_path.iterdir()) == files


def test_an_output_is_replaced_only_by_force(cli, tmp_path):
    (tmp_path / "out").write_text("precious")
    assert "--force" in cli("simulate --source F18 --events 10 -o out", status=1)
    assert (tmp_path / "out").read_text() == "precious"
    cli("simulate --source F18 --events 10 -o out --force")
    found = json.loads(cli("info out --json"))
    assert found["tables"] == {"deposits": 10}
    assert psloc.simulate("F18", 10, seed=found["history"][0]["seed"]).equals(pq.read_table(tmp_path / "out"))


@pytest.mark.usefixtures("deposits")
@pytest.mark.parametrize("fault", ["terminated", "full disk"])
def test_a_stopped_command_leaves_nothing(tmp_path, fault):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000_000, 20_000_000))

    command = [*PSLOC, "simulate", "--source", "F18", "--events", "1e8", "-o", "out.parquet"]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=limit if fault == "full disk" else None
    ) as process:
        while fault == "terminated" and process.poll() is None and not list(tmp_path.iterdir()):
            time.sleep(0.05)
        if fault == "terminated":
            process.send_signal(signal.SIGTERM)
        said = process.stderr.read()
    assert process.returncode == (130 if fault == "terminated" else 1)
    assert "Traceback" not in said
    assert not list(tmp_path.iterdir())


def test_a_folder_of_parts_is_one_data_set(tmp_path, deposits, events):
    for index in range(3):
        psloc.simulate(
            "F18", 20_000, tmp_path / f"part{index}.parquet", decay="2gamma", seed=11, first_event=20_000 * index
        )
    (tmp_path / "_notes.txt").write_text("not a part")
    assert psloc.digitize(tmp_path, seed=12).equals(events)
    psloc.simulate("F18", 100, tmp_path / "again.parquet", decay="2gamma", seed=12)
    with pytest.raises(psloc.InputError, match="share event numbers"):
        psloc.digitize(tmp_path)
    counts = psloc.info(events)["counts"]
    assert (
        counts["decays_simulated"] == len(deposits) > psloc.info(deposits)["counts"]["positrons"] > counts["triggers"]
    )


def test_markup_in_a_name_stays_text(tmp_path):
    events = psloc.digitize(psloc.simulate("Na22", 5000, detector={"name": "<script>$x^$"}, seed=1))
    psloc.lifetime(events, tmp_path / "page.html", components=1)
    assert "&lt;script&gt;$x^$" in (tmp_path / "page.html").read_text()


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", "numpy"),
        ("info events.parquet", "numba torch"),
        ("locate events.parquet --method kmeans -o out", "numba torch"),
        ("digitize deposits.parquet -o out", "torch matplotlib"),
    ],
)
def test_a_command_loads_only_what_it_needs(tmp_path, command, unwanted):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PSLOC[1:], *command.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert not {line.split("|")[-1].strip() for line in done.stderr.splitlines()} & set(unwanted.split())


def test_the_manual_has_every_column_and_key():
    assert all(f"`{name}`" in (ROOT / "docs/formats.md").read_text() for name in COLUMNS)
    text = (ROOT / "docs/detector.md").read_text()
    documented = psloc.load_detector(tomllib.loads(re.search(r"```toml\n(name.*?)```", text, re.DOTALL)[1]))
    assert documented == psloc.load_detector()
    text += "".join((ROOT / "docs" / name).read_text() for name in ("readout.md", "arrays.md", "materials.md"))
    tables = [*documented.model_dump(exclude={"name"}).values(), Readout.model_fields, Array.model_fields]
    assert [key for table in tables for key in table if key not in text] == []


def test_every_command_has_its_function():
    names = re.findall(
        r"^  ([a-z][a-z0-9-]+) ",
        subprocess.check_output([*PSLOC, "--help"], text=True).split("Commands:")[1],
        re.MULTILINE,
    )
    assert len(names) == 21
    assert all(callable(getattr(psloc, name.replace("import", "read").replace("-", "_"))) for name in names)
