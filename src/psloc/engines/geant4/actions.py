"""What psloc does during Geant4's run. Only a worker imports this.

Geant4 knows no positronium. So, except in the paper's mode, the photons of the positron's annihilation at rest are
dropped, and a further Geant4 event starts those of `psloc.engines.positronium` from the same point.
"""

from typing import Any

import geant4_pybind as g4
import numpy as np
import pyarrow as pa

from psloc.engines import decays as d
from psloc.engines.experiment import Experiment
from psloc.engines.geant4.construction import MATERIAL_NAMES, PIECES, SLICES, Construction
from psloc.physics.nuclides import nuclides


class ChunkInProgress:
    """`pending` are the particles that the current decay still needs an event for."""

    def __init__(self, experiment: Experiment, seed: int) -> None:
        self.experiment, self.seed = experiment, seed

    def begin(self, events: range) -> None:
        self.events, self.row, self.delay_ns = events, -1, 0.0
        self.pending: list[tuple[str, float, Any, Any]] = []
        self.slices: list[tuple[int, int, float, float]] = []
        self.out = d.Decays.empty(len(events), 0)
        source, solids = self.experiment.source, self.experiment.solids
        if source.kind == "point":
            self.origins = [source.position_mm] * len(events)
        elif solids:
            self.origins = solids.decay_points(self.seed, events).tolist()

    def batch(self, construction: Construction) -> pa.RecordBatch:
        row, index, kev, delay = np.array(self.slices).reshape(-1, 4).T
        crystal, piece_and_slice = np.divmod(index.astype(int), PIECES * SLICES)
        centre, z = self.experiment.detector.geometry.centre_mm[crystal, 2], np.zeros(len(kev))
        for centre_z, slice_z in construction.slice_z.items():
            z[centre == centre_z] = slice_z.ravel()[piece_and_slice[centre == centre_z]]
        keys, hit = np.unique(row.astype(int) << 32 | crystal, return_inverse=True)
        energy, time = np.bincount(hit, kev), np.full(len(keys), np.inf, np.float32)
        np.minimum.at(time, hit, delay)
        filled = self.out._replace(
            offsets=np.searchsorted(keys >> 32, np.arange(len(self.events) + 1)).astype(np.int32),
            crystal=(keys & 0xFFFFFFFF).astype(np.int32),
            energy_kev=energy.astype(np.float32),
            z_mm=(np.bincount(hit, kev * z) / energy).astype(np.float32),
            time_ns=time,
        )
        return filled.batch(self.events, self.experiment.has_times)


class Primaries(g4.G4VUserPrimaryGeneratorAction):
    """Starts what is pending or else the next ion, with its own seed, so that it matters not which worker has it."""

    def __init__(self, chunk: ChunkInProgress) -> None:
        super().__init__()
        self.chunk, self.gun = chunk, g4.G4ParticleGun(1)

    def GeneratePrimaries(self, event: Any) -> None:
        chunk = self.chunk
        for name, kev, point, direction in chunk.pending:
            particle = g4.G4ParticleTable.GetParticleTable().FindParticle(name)
            self._fire(event, particle, particle.GetPDGCharge(), kev, point, direction)
        if not chunk.pending:
            chunk.row, chunk.delay_ns = chunk.row + 1, 0.0
            seeds = np.random.SeedSequence([chunk.seed, 4, chunk.events[chunk.row]])
            g4.G4Random.setTheSeed(int(seeds.generate_state(1, np.uint64)[0] >> 2) + 1)
            nuclide = nuclides()[chunk.experiment.source.nuclide]
            ion = g4.G4IonTable.GetIonTable().GetIon(nuclide.z, nuclide.mass_number, 0.0)
            self._fire(event, ion, 0.0, 0.0, chunk.origins[chunk.row], (0, 0, 1))
        chunk.pending = []

    def _fire(self, event: Any, particle: Any, charge: float, kev: float, point: Any, direction: Any) -> None:
        self.gun.SetParticleDefinition(particle)
        self.gun.SetParticleCharge(charge)
        self.gun.SetParticleEnergy(kev * g4.keV)
        self.gun.SetParticlePosition(g4.G4ThreeVector(*point))
        self.gun.SetParticleMomentumDirection(g4.G4ThreeVector(*direction))
        self.gun.GeneratePrimaryVertex(event)


class Scores(g4.G4UserEventAction):
    """Collects what the scorers hold at the end of each event."""

    def __init__(self, chunk: ChunkInProgress) -> None:
        super().__init__()
        self.chunk = chunk

    def EndOfEventAction(self, event: Any) -> None:
        chunk = self.chunk
        crystals, film = map(event.GetHCofThisEvent().GetHC, (0, 1))
        chunk.slices += [(chunk.row, index, energy / g4.keV, chunk.delay_ns) for index, energy in crystals]
        chunk.out.floats[d.TRIGGER_KEV, chunk.row] += sum(energy for _, energy in film) / g4.keV
        chunk.delay_ns = float(chunk.out.floats[d.DELAY_NS, chunk.row])
        if not chunk.pending and chunk.row == len(chunk.events) - 1:
            g4.G4RunManager.GetRunManager().AbortRun(True)


def _xyz(vector: Any) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z


class Annihilations(g4.G4UserTrackingAction):
    """Follows the decay's own positron to its end."""

    def __init__(self, chunk: ChunkInProgress) -> None:
        super().__init__()
        self.chunk, self.replaced = chunk, -1
        self.birth: tuple[float, Any] = (0.0, None)
        if chunk.experiment.has_times:
            from psloc.engines.positronium import annihilate_one, build_rules
            from psloc.kernels.random import stage_key

            self.annihilate = annihilate_one
            self.rules, self.key = build_rules(chunk.experiment), stage_key(chunk.seed, "geant4")

    def PreUserTrackingAction(self, track: Any) -> None:
        replaced = self.chunk.pending and track.GetParentID() == self.replaced
        if replaced and track.GetCreatorProcess().GetProcessName() == "annihil":
            track.SetTrackStatus(g4.fStopAndKill)

    def PostUserTrackingAction(self, track: Any) -> None:
        if track.GetParentID() > 1 or track.GetDefinition().GetPDGEncoding() != -11:
            return
        creator, step = track.GetCreatorProcess(), track.GetStep()
        if creator and "Radioactiv" not in creator.GetProcessName():
            return
        if creator:
            self.birth = (track.GetVertexKineticEnergy() / g4.keV, _xyz(track.GetVertexMomentumDirection()))
        process = step.GetPostStepPoint().GetProcessDefinedStep()
        if not process or process.GetProcessName() != "annihil":
            return
        chunk, point = self.chunk, _xyz(track.GetPosition())
        floats, codes = chunk.out.floats[:, chunk.row], chunk.out.codes[:, chunk.row]
        left_kev = (step.GetPreStepPoint().GetKineticEnergy() - step.GetTotalEnergyDeposit()) / g4.keV
        self.replaced = track.GetTrackID()
        if left_kev > 1e-3 and chunk.experiment.decay == "3gamma":
            # This mode has no annihilation in flight, so the positron goes on.
            chunk.pending = [("e+", left_kev, point, _xyz(step.GetPreStepPoint().GetMomentumDirection()))]
            return
        floats[d.X_MM : d.X_MM + 3], codes[:] = point, (2, d.IN_FLIGHT)
        if left_kev <= 1e-3 and chunk.experiment.has_times:
            medium = MATERIAL_NAMES.index(str(track.GetMaterial().GetName()))
            end = self.annihilate(self.rules, medium, *self.birth, self.key, chunk.events[chunk.row])
            chunk.pending = [("gamma", kev, point, direction) for kev, direction in end.photons if kev > 0]
            floats[d.DELAY_NS :], codes[:] = (
                (end.delay_ns, end.spin_normal, end.normal_z),
                (len(chunk.pending), end.state),
            )
