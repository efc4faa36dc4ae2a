"""The process that holds Geant4, which allows one run manager for each process and aborts on any fatal error.

The first line on standard input is the job, in JSON. Each later line asks for a range of events, and is answered on
standard output with a length and an Arrow stream. Whatever Geant4 prints goes to standard error.
"""

import json
import math
import os
import sys
import time
from typing import Any

import geant4_pybind as g4
import pyarrow as pa

from psloc.engines.experiment import Experiment
from psloc.engines.geant4 import actions
from psloc.engines.geant4.construction import Construction
from psloc.engines.matter import Matter
from psloc.physics.nuclides import Nuclide, nuclides

# A nucleus that lives longer counts as stable. Pair production sets a nucleus of the material free, and Geant4 would
# add its decay to the event: Bi209's α in BGO, Lu176's β and γ in LYSO.
STABLE_YEARS = 1
# The life that the source's own nuclei are given, so that times count from the decay.
AT_ONCE_NS = 1e-9
# Production cuts: Geant4's default when it is timed, and the fast engine's when it is the reference.
BASELINE_CUT_MM, REFERENCE_CUT_MM = 0.7, 0.1


class Physics(g4.G4VModularPhysicsList):
    def __init__(self, accurate: bool) -> None:
        super().__init__()
        self.RegisterPhysics(g4.G4EmStandardPhysics_option4() if accurate else g4.G4EmStandardPhysics())
        self.RegisterPhysics(g4.G4DecayPhysics())
        self.RegisterPhysics(g4.G4RadioactiveDecayPhysics())


def load(gun: Any, nuclide: Nuclide) -> None:
    ion = g4.G4IonTable.GetIonTable().GetIon(nuclide.z, nuclide.mass_number, 0.0)
    ion.SetPDGLifeTime(AT_ONCE_NS)
    gun.SetParticleDefinition(ion)
    gun.SetParticleCharge(0.0)
    gun.SetParticleEnergy(0.0)


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    job = json.loads(sys.stdin.readline())
    baseline = job["baseline"]
    manager = g4.G4RunManagerFactory.CreateRunManager(g4.G4RunManagerType.Serial)
    experiment = Experiment.of(job["detector"], job["source"], None, job["decay"], job["cpt"])
    matter, chunk = Matter(experiment), actions.ChunkInProgress(experiment, job["seed"])
    construction = Construction(matter, None if baseline else actions.Deposits(chunk))
    manager.SetUserInitialization(construction)
    manager.SetUserInitialization(Physics(accurate=not baseline))
    primaries = actions.TimedPrimaries() if baseline else actions.Primaries(chunk)
    others = [] if baseline else [actions.EndOfEvent(chunk), actions.Annihilations(chunk, matter.media)]
    for action in (primaries, *others):
        manager.SetUserAction(action)
    manager.Initialize()
    # These must come after Initialize, which resets the cut to 1 mm.
    commands = g4.G4UImanager.GetUIpointer()
    commands.ApplyCommand(f"/run/setCut {BASELINE_CUT_MM if baseline else REFERENCE_CUT_MM} mm")
    commands.ApplyCommand(f"/process/had/rdm/thresholdForVeryLongDecayTime {STABLE_YEARS} y")
    load(primaries.ion_gun, nuclides()[experiment.source.nuclide])

    def timed(events: range) -> pa.RecordBatch:
        shots = math.ceil(len(events) / primaries.decays_per_event)
        primaries.origins = actions.decay_points(experiment, job["seed"], range(shots))
        started = time.process_time()
        manager.BeamOn(shots)
        return pa.record_batch({"rate": [shots * primaries.decays_per_event / (time.process_time() - started)]})

    def scored(events: range) -> pa.RecordBatch:
        chunk.begin(events)
        # A decay can take several of Geant4's events, so `EndOfEvent` ends the run when the last is done.
        manager.BeamOn(2**30)
        return chunk.batch()

    run = timed if baseline else scored
    # Geant4 sets some things up on first use, which takes time and random numbers.
    run(range(200))
    for line in sys.stdin:
        batch = run(range(*json.loads(line)))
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
