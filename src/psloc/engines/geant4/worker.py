"""The process that holds Geant4, which allows one run manager for each process and aborts on any fatal error.

The first line on standard input is the job, in JSON. Each later line asks for a range of events, and is answered on
standard output with a length and an Arrow stream. Whatever Geant4 prints goes to standard error.
"""

import json
import os
import sys
import time

import geant4_pybind as g4
import pyarrow as pa

from psloc.engines.experiment import Experiment
from psloc.engines.geant4.actions import Annihilations, ChunkInProgress, Primaries, Scores
from psloc.engines.geant4.construction import Construction
from psloc.physics.nuclides import nuclides

# A nucleus that outlives this many half-lives of the source counts as stable. Pair production sets a nucleus of the
# material free, and Geant4 would add its decay to the event: Bi209's α in BGO, Lu176's β and γ in LYSO.
STABLE_HALF_LIVES = 100
# Production cuts: Geant4's default when it is timed, and the fast engine's when it is the reference.
BASELINE_CUT_MM, REFERENCE_CUT_MM = 0.7, 0.1


class Physics(g4.G4VModularPhysicsList):
    def __init__(self, accurate: bool) -> None:
        super().__init__()
        self.RegisterPhysics(g4.G4EmStandardPhysics_option4() if accurate else g4.G4EmStandardPhysics())
        self.RegisterPhysics(g4.G4DecayPhysics())
        self.RegisterPhysics(g4.G4RadioactiveDecayPhysics())


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    job = json.loads(sys.stdin.readline())
    baseline = job["baseline"]
    manager = g4.G4RunManagerFactory.CreateRunManager(g4.G4RunManagerType.Serial)
    experiment = Experiment.of(job["detector"], job["source"], None, job["decay"], job["cpt"])
    construction = Construction(experiment.detector, experiment.solids, sliced=not baseline)
    manager.SetUserInitialization(construction)
    manager.SetUserInitialization(Physics(accurate=not baseline))
    chunk = ChunkInProgress(experiment, job["seed"])
    actions = [Primaries(chunk)] if baseline else [Primaries(chunk), Scores(chunk), Annihilations(chunk)]
    for action in actions:
        manager.SetUserAction(action)
    manager.Initialize()
    # Both must come after Initialize, which resets the cut to 1 mm. Without the second, Na22 never decays.
    commands = g4.G4UImanager.GetUIpointer()
    commands.ApplyCommand(f"/run/setCut {BASELINE_CUT_MM if baseline else REFERENCE_CUT_MM} mm")
    stable_s = STABLE_HALF_LIVES * nuclides()[experiment.source.nuclide].half_life_s
    commands.ApplyCommand(f"/process/had/rdm/thresholdForVeryLongDecayTime {stable_s} s")

    def run(events: range) -> float:
        chunk.begin(events)
        started = time.process_time()
        # A decay can take several of Geant4's events, so `Scores` ends the run when the last is done.
        manager.BeamOn(len(events) if baseline else 2**30)
        return time.process_time() - started

    # Geant4 sets some things up on first use, which takes time and random numbers.
    run(range(200))
    for line in sys.stdin:
        seconds = run(range(*json.loads(line)))
        batch = pa.record_batch({"seconds": [seconds]}) if baseline else chunk.batch(construction)
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, batch.schema) as writer:
            writer.write_batch(batch)
        message = stream.getvalue()
        answers.write(message.size.to_bytes(8, "little") + message.to_pybytes())
        answers.flush()
    # Geant4's own clean-up can crash, and has nothing to save.
    os._exit(0)


if __name__ == "__main__":
    main()
