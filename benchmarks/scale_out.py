"""A cluster and a GPU: python -m benchmarks.scale_out [workers|plan|gpu]."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import command, run_parts


@contextlib.contextmanager
def cluster(folder: Path, workers: int) -> Iterator[str]:
    """A real scheduler, and workers that each have one core to themselves, all on loopback."""
    address = folder / "address"
    address.unlink(missing_ok=True)
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        address,
    ]
    with contextlib.ExitStack() as stack:
        for core in (None, *sorted(os.sched_getaffinity(0))[:workers]):
            words = ["scheduler", "--port", "0"] if core is None else ["worker", "--nthreads", "1", "--no-nanny"]
            process = subprocess.Popen([sys.executable, "-m", "dask", *words, *common], stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            if core is not None:
                os.sched_setaffinity(process.pid, [core])
        time.sleep(4)
        yield json.loads(address.read_text())["address"]


def workers(folder: Path) -> None:
    """The whole command, after a small one has warmed the workers."""
    seconds = {}
    for count in (1, 2):
        with cluster(folder, count) as address:
            for events in (1e6, 1e8):
                cost = command(
                    "simulate",
                    "--source",
                    "F18",
                    "--events",
                    events,
                    "-o",
                    folder / "out",
                    "--scheduler",
                    address,
                    quiet=True,
                )
                shutil.rmtree(folder / "out")
                print(
                    f"{count} workers, {events:.0e} decays: {cost.seconds:.1f} s, and the client takes "
                    f"{cost.peak_gb:.2f} GB"
                )
            seconds[count] = cost.seconds
    print(f"two workers reach {seconds[1] / seconds[2] / 2:.0%} of twice one worker's rate")


def plan(folder: Path) -> None:
    """How long a job of 10¹¹ decays takes to start its first part, and the client's memory by then."""
    with cluster(folder, 1) as address:
        words = ["simulate", "--source", "F18", "--events", "1e11", "-o", folder / "out", "--scheduler", address]
        started, client = time.perf_counter(), subprocess.Popen([sys.executable, "-m", "psloc", *words])
        while not any((folder / "out").glob("*part-*")) and client.poll() is None:
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        client.terminate()
        print(f"the first part began after {seconds:.1f} s, with {os.wait4(client.pid, 0)[2].ru_maxrss / 1e6:.2f} GB")


def gpu(_: Path) -> None:
    """The kernels' own time, and that with the copies to the host."""
    from psloc.data.running.chunks import split
    from psloc.engines.experiment import Experiment
    from psloc.engines.fast.gpu import GpuEngine

    for detector, source in (("kapae", "F18"), ("kapae", "Na22"), ("kapae-pet", "mouse")):
        engine, decays = GpuEngine(Experiment.of(detector, source), 1), 200_000_000
        engine(range(engine.chunk_events))
        engine.device_s, started = 0.0, time.perf_counter()
        for chunk in split(range(decays), engine.chunk_events):
            engine(chunk)
        rates = decays / 1e6 / engine.device_s, decays / 1e6 / (time.perf_counter() - started)
        print(
            "{} in {}: {:.0f} million decays a second on the device, {:.0f} on the host".format(
                source, detector, *rates
            )
        )


if __name__ == "__main__":
    run_parts(workers, plan, gpu, usual=2)
