"""What may be replaced or removed: never an input, and never a file that psloc did not write."""

import shutil

import nibabel
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from helpers import DATA

import psloc
from psloc.data.nifti import Volume, volume_bytes
from psloc.data.ownership import is_ours
from psloc.design.scan import scan
from psloc.models.matching import SHIPPED

SIMULATE = "simulate --source F18 --events 1000 --seed 1"
SCAN = "scan --vary trigger.threshold_kev=5000,6000 --source F18 --events 2e4 -o proj"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def files(cli, tmp_path):
    cli(f"{SIMULATE} -o deposits.parquet")
    cli("digitize deposits.parquet -o events.parquet")
    cli("locate events.parquet --method kmeans -o positions.parquet")
    cli("export deposits.parquet -o run.BIN")
    cli("export events.parquet -o events.csv")
    cli(f"{SIMULATE} --parts -o folder")
    shutil.copy(SHIPPED / "cnn-kapae-F18.safetensors", tmp_path / "cnn.safetensors")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("import run.BIN", "run.BIN"),
        ("import events.parquet", "events.parquet"),
        ("import events.parquet --parts", "events.parquet"),
        ("import events.csv --like events.parquet", "events.parquet"),
        ("import deposits.parquet --truth positions.parquet", "positions.parquet"),
        ("digitize deposits.parquet", "deposits.parquet"),
        ("digitize folder", "folder/part-000000.parquet"),
        ("locate events.parquet --method kmeans", "events.parquet"),
        ("locate events.parquet --method cnn.safetensors", "cnn.safetensors"),
        ("classify events.parquet", "events.parquet"),
        ("train events.parquet", "events.parquet"),
    ],
)
def test_an_input_is_never_replaced_by_any_path(cli, files, command, victim):
    (files / "soft").symlink_to(victim)
    (files / "hard").hardlink_to(files / victim)
    before = contents(files)
    for output in (victim, f"folder/../{victim}", "soft", "hard"):
        assert "is the input" in cli(f"{command} -o {output} --force", status=1)
    assert contents(files) == before


def test_force_does_not_replace_what_another_program_wrote(cli, files):
    (files / "measured.BIN").write_bytes((files / "run.BIN").read_bytes())
    cli("channel-map -o measured.channels.csv")
    pq.write_table(pa.table({"a": [1]}), files / "table.parquet")
    with uproot.recreate(files / "hits.root") as file:
        file["note"] = "for psloc"
    nibabel.save(nibabel.Nifti1Image(np.ones((2, 2, 2), np.float32), np.eye(4)), files / "ct.nii.gz")
    (files / "thesis.tex").write_text("psloc")
    (files / "hits.csv").write_text("event,crystal,energy_kev\n1,5,511\n")
    (files / "cabling.csv").write_text(
        psloc.channel_map().replace("0,0,0,low", "0,0,0,high").replace("0,1,0,high", "0,1,0,low")
    )
    (files / "notes.csv").write_text("tau3 2.05 ns")
    (files / "report").mkdir()
    (files / "report" / "results.json").write_text("mine")
    before = contents(files)
    commands = [f"{SIMULATE} -o {name}" for name in ("measured.BIN", "table.parquet", "ct.nii.gz", "thesis.tex")]
    commands += [f"export events.parquet -o {name}" for name in ("measured.BIN", "hits.root", "hits.csv", "notes.csv")]
    commands += ["channel-map -o cabling.csv"]
    for command in (*commands, f"{SIMULATE} --parts -o table.parquet", "evaluate positions.parquet -o report"):
        assert "not written by psloc" in cli(f"{command} --force", status=1)
    assert contents(files) == before


def test_force_replaces_each_kind_of_file_that_psloc_writes(cli, files):
    commands = [f"export events.parquet -o out.{ending}" for ending in ("csv", "root", "BIN")]
    commands += [f"show -o out.{ending}" for ending in ("png", "pdf", "svg")]
    commands += [
        "channel-map -o map.csv",
        "evaluate positions.parquet -o out",
        "evaluate positions.parquet -o out.html",
    ]
    for command in commands:
        cli(command)
        assert "replace it with --force" in cli(command, status=1)
        cli(f"{command} --force")
    for name in ("image.nii", "image.nii.gz"):
        (files / name).write_bytes(volume_bytes(Volume(np.ones((9, 9, 9)), np.eye(4)), name, "Bq/ml", {}))
    assert all(map(is_ours, (*DATA.glob("format-1/*.parquet"), files / "cnn.safetensors", *files.glob("image.*"))))


def test_a_file_that_took_the_place_of_one_of_psloc_is_not_replaced(cli, files):
    for command, name in (
        ("export events.parquet -o out.csv", "out.csv"),
        ("export events.parquet -o out.BIN", "out.BIN"),
        ("evaluate positions.parquet -o report", "report/results.json"),
    ):
        cli(command)
        (files / name).write_text("a,b\n1,2\n")
        assert f"{name} exists, and" in cli(f"{command} --force", status=1)
        assert (files / name).read_text() == "a,b\n1,2\n"


@pytest.mark.parametrize("parts", ["", "--parts"])
def test_a_link_is_written_through(cli, tmp_path, parts):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to("disk/data")
    for events, force in ((10, ""), (20, "--force")):
        cli(f"simulate --source F18 --events {events} -o link {parts} {force}")
        assert (tmp_path / "link").is_symlink()
        assert psloc.info(tmp_path / "disk" / "data")["tables"] == {"deposits": events}
    assert [path.name for path in (tmp_path / "disk").iterdir()] == ["data"]


def test_a_data_sets_folder_keeps_the_users_files(cli, tmp_path):
    cli(f"{SIMULATE} --parts -o out")
    (tmp_path / "out" / ".git").mkdir()
    mine = [tmp_path / "out" / name for name in (".git/HEAD", "_notes.txt", ".draft.partial")]
    for path in mine:
        path.write_text("mine")
    cli("simulate --source F18 --events 50 --parts -o out --force")
    assert psloc.info(tmp_path / "out")["tables"] == {"deposits": 50}
    # A command that fails brings the old parts back.
    (tmp_path / "deaf.toml").write_text("[trigger]\nthreshold_kev = 9000")
    cli("run digitize --source F18 --events 10 --detector deaf.toml --parts -o out --force", status=1)
    assert psloc.info(tmp_path / "out")["tables"] == {"deposits": 50}
    (notes := tmp_path / "out" / "part-notes.txt").write_text("mine")
    assert "part-notes.txt" in cli(f"{SIMULATE} --parts -o out --force", status=1)
    assert all(path.read_text() == "mine" for path in (*mine, notes))


@pytest.mark.parametrize("command", [SCAN, "reproduce --events 1000 -o proj"])
def test_a_users_work_folder_is_left_alone(cli, tmp_path, command):
    (tmp_path / "proj" / "work").mkdir(parents=True)
    (tmp_path / "proj" / "work" / "settings.json").write_text('{"events": 5, "seed": 1}')
    before = contents(tmp_path)
    assert "is not psloc's" in cli(f"{command} --force", status=1)
    assert contents(tmp_path) == before


def test_a_forced_scan_keeps_the_old_report_until_the_new_is_whole(cli, tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    cli(f"{SCAN} --seed 1")
    report, mine = tmp_path / "proj" / "results.json", tmp_path / "proj" / "work" / "2027.json"
    mine.write_text('{"mine": 1}')
    old = {path: path.read_bytes() for path in (report, report.with_name("report.html"), mine)}
    with monkeypatch.context() as patch:
        patch.setattr(scan, "_measured", interrupted)
        cli(f"{SCAN} --seed 2 --force", status=130)
    assert all(path.read_bytes() == content for path, content in old.items())
    cli(f"{SCAN} --seed 2")
    assert '"seed": 2' in report.read_text()
    assert mine.read_bytes() == old[mine]
    assert "already finished" in cli(f"{SCAN} --seed 2", status=1)


@pytest.fixture
def old_run(cli, tmp_path):
    """A run that psloc 0.1.0 rehearsed, with its truth and a channel map in the form of then."""
    cli(f"{SIMULATE} -o deposits.parquet")
    cli("export deposits.parquet -o run.bin --gain-spread 0.1")
    shutil.copytree(DATA / "format-1" / "raw", tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_force_replaces_a_run_that_the_first_release_rehearsed(cli, old_run):
    before = contents(old_run)
    assert "replace it with --force" in cli("export deposits.parquet -o run.bin", status=1)
    cli("export deposits.parquet -o run.bin --force")
    changed = {path.name for path, content in contents(old_run).items() if content != before[path]}
    assert changed == {"run.bin", "run.channels.csv", "run.truth.parquet"}


@pytest.mark.parametrize("mine", ["another run", "no run", "cabling", "column", "table", "placeholder", "events"])
def test_a_users_file_among_those_of_an_old_rehearsal_is_not_replaced(cli, old_run, mine):
    run, cabling, truth = (old_run / f"run.{ending}" for ending in ("bin", "channels.csv", "truth.parquet"))
    if mine == "another run":
        cli("export deposits.parquet -o other.bin --seed 77")
        shutil.copy(old_run / "other.bin", run)
    elif mine == "no run":
        run.write_bytes(b"\xe1\xca1")
    elif mine == "cabling":
        cabling.write_text(cabling.read_text().replace("0,0,0,low", "0,0,0,high").replace("0,1,0,high", "0,1,0,low"))
    elif mine == "column":
        table = pq.read_table(truth)
        pq.write_table(table.append_column("weight", table["event"]), truth)
    elif mine == "table":
        pq.write_table(pq.read_table(truth).replace_schema_metadata(), truth)
    elif mine == "placeholder":
        truth.write_bytes(b"")
    else:
        shutil.copy(old_run / "deposits.parquet", truth)
    before = contents(old_run)
    assert "not written by psloc" in cli("export deposits.parquet -o run.bin --force", status=1)
    assert contents(old_run) == before
