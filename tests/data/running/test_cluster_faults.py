"""A cluster that can't do a job says why, and never leaves the client waiting in silence."""

import contextlib
import os
import signal
import time
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from dask_processes import WITHOUT_PSLOC, Cluster, parts_in

import psloc
from psloc.data.folder import Folder
from psloc.data.running import watch
from psloc.data.running.cluster import on_cluster

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture
def cluster(scheduler, monkeypatch):
    """With no workers at first, and a client that looks and speaks often."""
    monkeypatch.setattr("psloc.data.running.cluster.POLL_S", 0.05)
    monkeypatch.setattr(watch, "NO_WORKER_EVERY_S", 0.1)
    monkeypatch.delenv(watch.WAIT_VARIABLE, raising=False)
    yield scheduler
    scheduler.empty()


def simulate(cluster, decays=1000):
    return f"simulate --source F18 --events {decays} --seed 1 -o out --scheduler {cluster.address}"


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [
        (WITHOUT_PSLOC, "it lacks psloc"),
        ("import psloc; psloc.__version__ = '0.0.1'", "it has psloc 0.0.1, and the client"),
        # As workers of other releases do, it joins and then finishes no task.
        (
            "import distributed; info = distributed.versions.get_package_info; "
            "distributed.versions.get_package_info = lambda names: info(names) | {'distributed': '2023.1.0'}; "
            "distributed.Worker.handle_stimulus = lambda *_: None",
            "has Dask 2023.1.0, and the client",
        ),
    ],
    ids=["no psloc", "another psloc", "another Dask"],
)
def test_an_unfit_worker_that_joins_late_is_named(cli, tmp_path, cluster, prelude, cause):
    cluster.add_worker(prelude)
    printed = cli(simulate(cluster), status=1)
    assert cause in printed
    assert "the worker tcp://127.0.0.1:" in printed
    assert not (tmp_path / "out").exists()


def test_a_scheduler_with_another_dask_is_refused(cli, cluster, monkeypatch):
    info = distributed.versions.get_package_info
    monkeypatch.setattr(distributed.versions, "get_package_info", lambda names: info(names) | {"dask": "2023.1.0"})
    assert "the scheduler has Dask" in cli(simulate(cluster), status=1)


def test_waiting_for_a_worker_is_announced_and_ends(cli, cluster, monkeypatch):
    monkeypatch.setattr(watch, "WAIT_MINUTES", 0.01)
    printed = cli(simulate(cluster), status=1)
    assert printed.count("has no workers. Waiting for one") >= 2
    assert "none joined in 0.6 s" in printed
    monkeypatch.setenv(watch.WAIT_VARIABLE, "soon")
    assert "number of minutes" in cli(simulate(cluster), status=1)


def test_a_batch_queue_gets_longer(cluster, monkeypatch, caplog):
    monkeypatch.setattr(watch.logging.getLogger("psloc"), "handlers", [caplog.handler])
    monkeypatch.setattr(cluster.client, "cluster", SimpleNamespace(plan={"job-0"}))
    watch.Watch(cluster.client).look()
    assert "for 1800 s more" in caplog.text


def test_losing_every_worker_keeps_the_finished_parts(cli, tmp_path, cluster, monkeypatch):
    monkeypatch.setattr(watch, "WAIT_MINUTES", 0.005)
    cluster.add_worker(
        f"import os; from {Folder.__module__} import Folder; write = Folder.write\n"
        "Folder.write = lambda self, *part: os._exit(1) if any(self.path.glob('part-*')) else write(self, *part)"
    )
    cluster.fill(1)
    assert "has no workers left, and none joined" in cli(simulate(cluster, 2e5), status=1)
    done = parts_in(tmp_path / "out")
    assert len(done) == 1

    monkeypatch.setenv(watch.WAIT_VARIABLE, "inf")
    cluster.add_worker()
    cli(simulate(cluster, 2e5))
    assert done.items() < parts_in(tmp_path / "out").items()
    assert pq.read_table(tmp_path / "out").equals(psloc.simulate("F18", 2e5, seed=1))


def test_a_long_silence_is_announced(cluster, monkeypatch, caplog):
    monkeypatch.setattr(watch.logging.getLogger("psloc"), "handlers", [caplog.handler])
    monkeypatch.setattr(watch, "NO_RESULT_EVERY_S", 0.1)
    cluster.fill(1)
    assert list(on_cluster(time.sleep, [0.5], cluster.client)) == [None]
    assert "Still waiting, with 1 worker" in caplog.text


@pytest.mark.parametrize(("how", "cause"), [(signal.SIGSTOP, "has not answered"), (signal.SIGKILL, "was lost")])
def test_a_lost_scheduler_is_an_error(tmp_path, monkeypatch, how, cause):
    monkeypatch.setattr("psloc.data.running.cluster.POLL_S", 0.05)
    monkeypatch.setattr("psloc.data.running.cluster.CONNECT_S", 1)
    with contextlib.ExitStack() as stack:
        cluster = Cluster(tmp_path, stack)
        cluster.client.close()

        def items():
            monkeypatch.setattr(watch, "ANSWER_S", 0.5 if how == signal.SIGSTOP else 5)
            os.kill(cluster.scheduler.pid, how)
            yield 1

        with pytest.raises(psloc.SetupError, match=cause):
            list(on_cluster(abs, items(), cluster.address))
