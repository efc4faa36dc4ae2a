"""The process that holds Geant4, which allows one run manager for each process and aborts on any fatal error.

The first line on standard input is the job, in JSON. Each later line asks for a range of events, and is answered on
standard output with a length and an Arrow stream. Whatever Geant4 prints goes to standard error.
"""

import hashlib
import json
import os
import sys
import time
from typing import Any

import geant4_pybind as g4
import numpy as np
import pyarrow as pa

from psloc.detector.description import Detector
from psloc.events import Hits, deposits_batch
from psloc.physics.nuclides import nuclides
from psloc.simulation.geant4.construction import PIECES, SLICES, Construction
from psloc.sources.point import PointSource


class Physics(g4.G4VModularPhysicsList):
    def __init__(self, accurate: bool) -> None:
        super().__init__()
        self.RegisterPhysics(g4.G4EmStandardPhysics_option4() if accurate else g4.G4EmStandardPhysics())
        self.RegisterPhysics(g4.G4DecayPhysics())
        self.RegisterPhysics(g4.G4RadioactiveDecayPhysics())


class Decays(g4.G4VUserPrimaryGeneratorAction):
    """The ion at rest. Each event has its own seed, so it does not depend on which worker makes it."""

    def __init__(self, source: PointSource, seed: int) -> None:
        super().__init__()
        self.source, self.seed = source, seed
        self.next_event = 0
        self.gun: Any = None

    def GeneratePrimaries(self, event: Any) -> None:
        if self.gun is None:
            nuclide = nuclides()[self.source.nuclide]
            self.gun = g4.G4ParticleGun(1)
            self.gun.SetParticleDefinition(g4.G4IonTable.GetIonTable().GetIon(nuclide.z, nuclide.mass_number, 0.0))
            self.gun.SetParticleCharge(0)
            self.gun.SetParticleEnergy(0)
            self.gun.SetParticlePosition(g4.G4ThreeVector(*self.source.position_mm))
        digest = hashlib.sha256(f"geant4 {self.seed} {self.next_event}".encode()).digest()
        g4.G4Random.setTheSeed(int.from_bytes(digest[:7], "little") + 1)
        self.next_event += 1
        self.gun.GeneratePrimaryVertex(event)


class Record(g4.G4UserEventAction):
    """Collects what the scorers hold at the end of each event."""

    def __init__(self) -> None:
        super().__init__()
        self.begin(0)

    def begin(self, rows: int) -> None:
        self.row = 0
        self.slices: list[tuple[int, int, float]] = []
        self.trigger = np.zeros(rows, np.float32)
        self.position = np.zeros((3, rows), np.float32)
        self.photons = np.zeros(rows, np.int8)

    def EndOfEventAction(self, event: Any) -> None:
        crystals, film = map(event.GetHCofThisEvent().GetHC, (0, 1))
        self.slices += [(self.row, index, energy / g4.keV) for index, energy in crystals]
        self.trigger[self.row] = sum(energy for _, energy in film) / g4.keV
        self.row += 1

    def batch(self, events: range, construction: Construction) -> pa.RecordBatch:
        row, index, kev = np.array(self.slices).reshape(-1, 3).T
        crystal, piece_and_slice = np.divmod(index.astype(int), PIECES * SLICES)
        centre = construction.detector.layout.centre_mm[crystal, 2]
        z = np.zeros(len(kev))
        for centre_z, slice_z in construction.slice_z.items():
            z[centre == centre_z] = slice_z.ravel()[piece_and_slice[centre == centre_z]]
        keys, hit = np.unique(row.astype(int) << 16 | crystal, return_inverse=True)
        energy = np.bincount(hit, kev)
        hits = Hits(
            np.searchsorted(keys >> 16, np.arange(len(events) + 1)).astype(np.int32),
            (keys & 0xFFFF).astype(np.int16),
            energy.astype(np.float32),
            (np.bincount(hit, kev * z) / energy).astype(np.float32),
        )
        return deposits_batch(events, hits, self.trigger, self.position, self.photons)


class Annihilation(g4.G4UserTrackingAction):
    """Notes where the ion's own positron annihilated."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self.record = record

    def PostUserTrackingAction(self, track: Any) -> None:
        if track.GetParentID() == 1 and track.GetDefinition().GetPDGEncoding() == -11:
            process = track.GetStep().GetPostStepPoint().GetProcessDefinedStep()
            if process and process.GetProcessName() == "annihil":
                point = track.GetPosition()
                self.record.position[:, self.record.row] = point.x, point.y, point.z
                self.record.photons[self.record.row] = 2


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    job = json.loads(sys.stdin.readline())
    baseline = job["baseline"]
    manager = g4.G4RunManagerFactory.CreateRunManager(g4.G4RunManagerType.Serial)
    construction = Construction(Detector.model_validate(job["detector"]), sliced=not baseline)
    manager.SetUserInitialization(construction)
    manager.SetUserInitialization(Physics(accurate=not baseline))
    decays, record = Decays(PointSource.model_validate(job["source"]), job["seed"]), Record()
    for action in [decays] if baseline else [decays, record, Annihilation(record)]:
        manager.SetUserAction(action)
    manager.Initialize()
    # Both must come after Initialize, which resets the cut to 1 mm. Without the second, Na22 never decays.
    commands = g4.G4UImanager.GetUIpointer()
    commands.ApplyCommand(f"/run/setCut {0.7 if baseline else 0.1} mm")
    commands.ApplyCommand("/process/had/rdm/thresholdForVeryLongDecayTime 1e60 year")

    for line in sys.stdin:
        events = range(*json.loads(line))
        decays.next_event = events.start
        record.begin(len(events))
        started = time.process_time()
        manager.BeamOn(len(events))
        seconds = time.process_time() - started
        batch = pa.record_batch({"seconds": [seconds]}) if baseline else record.batch(events, construction)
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
