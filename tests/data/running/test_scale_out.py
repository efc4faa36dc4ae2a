"""Folders of parts, resuming, and a real Dask scheduler with two workers on loopback."""

import contextlib
import resource
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dask_processes import Cluster, parts_in, wait_for
from helpers import column

import psloc
from psloc.data.dataset import Dataset
from psloc.data.folder import Folder

PSLOC = [sys.executable, "-m", "psloc"]
SIMULATE = "simulate --source F18 --events 4e5 --parts -o out"


@pytest.fixture
def cut_short(cli, monkeypatch):
    """Run a command, and interrupt it at its third part."""
    write = Folder.write

    def failing(self, index, chunks):
        if index == 2:
            raise KeyboardInterrupt
        write(self, index, chunks)

    def run(command):
        with monkeypatch.context() as patch:
            patch.setattr(Folder, "write", failing)
            cli(command, status=130)

    return run


def test_an_unfinished_folder_is_completed_and_never_read(cli, tmp_path, cut_short):
    cut_short(SIMULATE)
    done = parts_in(tmp_path / "out")
    assert "unfinished" in cli("info out", status=1)
    assert "unfinished" in cli("digitize out -o events", status=1)
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table(tmp_path / "out")
    for change, cause in (
        ("--events 5e5", "events = 400000, not 500000"),
        ("--seed 1", "seed"),
        ("--source Na22", "nuclide"),
    ):
        assert cause in cli(f"{SIMULATE} {change}", status=1)
    # A crash of the machine can leave a part cut short.
    (tmp_path / "out" / "part-000001.parquet").write_bytes(b"PAR1")
    cli(SIMULATE)
    assert parts_in(tmp_path / "out")["part-000000.parquet"] == done["part-000000.parquet"]
    seed = psloc.info(tmp_path / "out")["history"][0]["seed"]
    assert pq.read_table(tmp_path / "out").equals(psloc.simulate("F18", 4e5, seed=seed))
    assert "already finished" in cli(SIMULATE, status=1)
    (tmp_path / "out" / "part-000002.parquet").unlink()
    assert "only 3 of its 4 parts" in cli("info out", status=1)


def test_force_keeps_the_old_data_until_the_new_is_whole(cli, tmp_path, cut_short):
    cli(f"{SIMULATE} --seed 1")
    assert "is the input" in cli("digitize out --parts -o out --force", status=1)
    cut_short(f"{SIMULATE} --seed 2 --force")
    assert psloc.info(tmp_path / ".out.replaced")["history"][0]["seed"] == 1
    done = parts_in(tmp_path / "out")
    cli(f"{SIMULATE} --seed 2 --force")
    assert done.items() < parts_in(tmp_path / "out").items()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    (tmp_path / "out" / "thesis.tex").touch()
    assert "thesis.tex" in cli(f"{SIMULATE} --force", status=1)


def test_another_model_does_not_resume(cli, cut_short):
    cli("run digitize --source F18 --events 4e5 --parts -o events")
    cut_short("locate events --method kmeans --parts -o out")
    assert "kmeans, not centre" in cli("locate events --method centre -o out", status=1)
    cli("locate events --method kmeans -o out")


def test_a_full_disk_loses_no_part(cli, tmp_path, cut_short):
    cut_short(SIMULATE)
    done, limits = parts_in(tmp_path / "out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        assert "could not write" in cli(SIMULATE, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert parts_in(tmp_path / "out") == done
    cli(SIMULATE)
    assert column(pq.read_table(tmp_path / "out"), "event").tolist() == list(range(400_000))


def test_a_huge_job_is_planned_in_little_memory():
    data = Dataset(psloc.stream("F18", 1e11))
    tracemalloc.start()
    pieces = data.pieces()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(map(len, pieces)) == 10**11
    assert peak < 10_000_000


def test_no_scheduler_is_an_error(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("psloc.data.running.cluster.CONNECT_S", 0.2)
    assert "no Dask scheduler answers" in cli(f"{SIMULATE} --scheduler nonsense://", status=1)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, events):
    pytest.importorskip("distributed")
    with contextlib.ExitStack() as stack:
        started = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        started.fill()
        yield started


def test_every_stage_gives_the_local_events(cli, tmp_path, cluster):
    """The workers' own folder is another, and the paths here are relative."""
    for command in (
        "simulate --source Na22 --detector kapae-aerogel --events 3e5 --seed 1 -o {}deposits",
        "digitize {}deposits --activity-bq 1e5 --seed 1 -o {}events",
        "locate {}events --regions -o {}positions",
        "classify {}events -o {}classes",
        "import {}events -o {}imported",
        "run classify --source Na22 --detector kapae-aerogel --events 3e5 --activity-bq 1e5 --seed 1 -o {}direct",
    ):
        cli(command.replace("{}", ""))
        cli(f"{command.replace('{}', 'far-')} --scheduler {cluster.address}")
        name = command.split("{}")[-1]
        assert (tmp_path / f"far-{name}").is_dir()
        assert pq.read_table(tmp_path / f"far-{name}").equals(pq.read_table(tmp_path / name)), name
    assert pq.read_table(tmp_path / "direct").equals(pq.read_table(tmp_path / "classes"))
    assert psloc.info(tmp_path / "far-imported")["import"] == psloc.info(tmp_path / "imported")["import"]


@pytest.mark.geant4
def test_geant4_runs_on_the_workers(cluster):
    options = {"engine": "geant4", "decay": "2gamma", "seed": 1, "first_event": 2000}
    assert psloc.simulate("F18", 100, scheduler=cluster.client, **options).equals(psloc.simulate("F18", 100, **options))


def test_reductions_give_the_local_results(cluster):
    both = [{}, {"scheduler": cluster.client}]
    events = psloc.stream("Na22", 3e5, detector="kapae-cpt", seed=1)
    here, there = (psloc.asymmetry(events, decays=6e5, seed=1, **where) for where in both)
    assert there["coefficient"] == pytest.approx(here["coefficient"], rel=1e-6)
    here, there = (psloc.run("image", "mouse", 3e5, model="window", seed=1, **where) for where in both)
    assert (here.values == there.values).all()
    here, there = (
        psloc.scan("trigger.threshold_kev=20,2000", "F18", decays=1, events=2e4, seed=1, threads=1, **where)
        for where in both
    )
    assert here == there
    assert there.points[0].rmse["centre"].rmse_mm > 0


def test_a_workers_error_reaches_the_user(cli, tmp_path, cluster):
    cli("simulate --source F18 --events 1000 -o deposits")
    (tmp_path / "deaf.toml").write_text("[trigger]\nthreshold_kev = 9000")
    assert "none of the 1,000" in cli(
        f"digitize deposits --detector deaf.toml -o out --scheduler {cluster.address}", status=1
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("victim", ["worker", "client"])
def test_a_killed_process_loses_nothing(tmp_path, cluster, victim):
    command = [
        *PSLOC,
        "simulate",
        "--source",
        "F18",
        "--events",
        "6e6",
        "-o",
        tmp_path / "out",
        "--scheduler",
        cluster.address,
    ]
    with subprocess.Popen(command) as client:
        wait_for(lambda: len(parts_in(tmp_path / "out")) >= 3)
        done, killed = set(parts_in(tmp_path / "out")), cluster.workers[0] if victim == "worker" else client
        killed.kill()
        killed.wait()
    assert len(done) < 40
    if victim == "client":
        with pytest.raises(psloc.InputError, match="unfinished"):
            psloc.info(tmp_path / "out")
        before = parts_in(tmp_path / "out")
        subprocess.run(command, check=True)
        assert before.items() <= parts_in(tmp_path / "out").items()
    else:
        assert client.returncode == 0
        cluster.fill()
    seed = psloc.info(tmp_path / "out")["history"][0]["seed"]
    assert pq.read_table(tmp_path / "out").equals(psloc.simulate("F18", 6e6, seed=seed))
