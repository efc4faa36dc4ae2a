"""Geant4 as a function from a range of event numbers to a chunk of deposits."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import weakref
from typing import IO, Any, cast

import pyarrow as pa

from psloc.core.errors import SetupError
from psloc.engines.experiment import Experiment
from psloc.engines.geant4.data import worker_environment


class _Worker:
    def __init__(self, job: dict[str, Any], environment: dict[str, str]) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "psloc.engines.geant4.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | environment,
        )
        self.requests, self.answers = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)
        self._send(job)

    def _send(self, message: Any) -> None:
        # A worker that has died is noticed when it gives no answer.
        with contextlib.suppress(BrokenPipeError):
            self.requests.write(json.dumps(message).encode() + b"\n")
            self.requests.flush()

    def run(self, events: range) -> pa.RecordBatch:
        self._send([events.start, events.stop])
        size = int.from_bytes(self.answers.read(8), "little")
        answer = self.answers.read(size)
        if not size or len(answer) < size:
            status = self.process.wait()
            self.log.seek(0)
            said = "\n".join(self.log.read().decode(errors="replace").strip().splitlines()[-8:])
            if "cannot open shared object" in said:
                missing = said.splitlines()[-1]
                raise SetupError(f"Geant4 needs the system's libGL, libX11, libXext, libSM and libICE ({missing})")
            how = f"was killed by signal {-status}" if status < 0 else f"stopped with status {status}"
            raise SetupError(f"a Geant4 worker {how} in events {events.start} to {events.stop - 1}. It said:\n{said}")
        return pa.ipc.open_stream(answer).read_next_batch()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(BrokenPipeError):
            self.requests.close()
        self.answers.close()
        self.log.close()


class Geant4Engine:
    """EM option 4 with a 0.1 mm cut. Each thread that calls it at the same time gets a worker process of its own.

    The workers end when the engine is dropped.
    """

    chunk_events = 2048

    def __init__(self, experiment: Experiment, seed: int, baseline: bool = False) -> None:
        self.environment = worker_environment()
        self.job: dict[str, Any] = {"seed": seed, "baseline": baseline}
        self.job |= {"decay": experiment.decay, "cpt": experiment.cpt}
        self.job |= {"detector": experiment.detector.model_dump(), "source": experiment.source.model_dump()}
        self.idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def __call__(self, events: range) -> pa.RecordBatch:
        try:
            worker = self.idle.get_nowait()
        except queue.Empty:
            worker = _Worker(self.job, self.environment)
            weakref.finalize(self, worker.close)
        batch = worker.run(events)
        self.idle.put(worker)
        return batch


def baseline_rate(experiment: Experiment, events: int) -> float:
    """Decays per CPU second of Geant4, with the fastest settings that a user would choose.

    That is the standard EM list, a 0.7 mm cut, whole crystals scored in C++, and no Python but one call that fires
    ten ions. Start-up is left out.
    """
    engine = Geant4Engine(experiment._replace(decay="2gamma"), seed=0, baseline=True)
    return engine(range(events))["rate"][0].as_py()
