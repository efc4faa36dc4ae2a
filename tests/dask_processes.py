"""A real Dask scheduler and its workers, as processes on loopback."""

import json
import subprocess
import sys
import time

import pytest


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def parts_in(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("part-*")}


WITHOUT_PSLOC = "import sys; sys.modules['psloc'] = None"


class Cluster:
    """The scheduler has no psloc, since it needs none."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.workers = folder, stack, []
        self.scheduler = self._start("scheduler", WITHOUT_PSLOC, "--port", "0", "--scheduler-file", "address")
        wait_for(lambda: (folder / "address").exists() and (folder / "address").read_text().endswith("}"))
        self.address = json.loads((folder / "address").read_text())["address"]
        self.client = stack.enter_context(pytest.importorskip("distributed").Client(self.address, set_as_default=False))

    def _start(self, program, prelude, *words):
        code = f"{prelude}\nfrom distributed.cli.dask_{program} import main\nmain()"
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(
            [sys.executable, "-c", code, *words, *loopback], cwd=self.folder, stderr=subprocess.DEVNULL
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def add_worker(self, prelude=""):
        """`prelude` is Python that runs first, and makes the worker's environment another."""
        self.workers.append(self._start("worker", prelude, self.address, "--nthreads", "1", "--no-nanny"))

    def fill(self, count=2):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            self.add_worker()
        wait_for(lambda: len(self.client.nthreads()) == count)

    def empty(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()
        self.fill(0)
