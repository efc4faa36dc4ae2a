"""What psloc does during Geant4's run. Only a worker imports this.

Geant4 has no positronium that depends on the material. So, except in the paper's mode, the photons of the positron's
annihilation at rest are dropped, and a further Geant4 event starts those of `psloc.engines.positronium` from the same
point, after their delay.
"""

from array import array
from collections.abc import Sequence
from typing import Any

import geant4_pybind as g4
import numpy as np
import pyarrow as pa

from psloc.engines import decays as d
from psloc.engines.experiment import Experiment
from psloc.engines.media import Medium
from psloc.geometry.lattice import NO_CRYSTAL

# A deposit may lie this far outside its crystal, by rounding or by multiple scattering's displacement.
_OUTSIDE_MM = 0.02
# What is kept of a step: its decay's row, the energy, the time, and the point.
_STEP_FIELDS = 6


def decay_points(experiment: Experiment, seed: int, events: range) -> list[Any]:
    if experiment.source.kind == "point":
        return [g4.G4ThreeVector(*experiment.source.position_mm)] * len(events)
    assert experiment.solids
    return [g4.G4ThreeVector(*point) for point in experiment.solids.decay_points(seed, events).tolist()]


class ChunkInProgress:
    """`pending` are the particles that the current decay still needs an event for, which starts at `pending_ns`."""

    def __init__(self, experiment: Experiment, seed: int) -> None:
        self.experiment, self.seed = experiment, seed

    def begin(self, events: range) -> None:
        self.events, self.row, self.origins = events, -1, decay_points(self.experiment, self.seed, events)
        self.pending: list[tuple[str, float, Any, Any]] = []
        self.pending_ns, self.steps, self.out = 0.0, array("d"), d.Decays.empty(len(events), 0)

    def batch(self) -> pa.RecordBatch:
        """A hit has the time of its first deposit, and the mean of their points, weighted by energy."""
        steps = np.array(self.steps).reshape(-1, _STEP_FIELDS)
        (row, mev, time_ns), points = steps[:, :3].T, steps[:, 3:]
        crystal = self.experiment.detector.geometry.crystal_at(points, _OUTSIDE_MM)
        assert (crystal != NO_CRYSTAL).all(), f"a deposit at {points[crystal.argmin()]} mm is in no crystal"
        is_late = time_ns > d.LATE_NS
        keys, hit = np.unique(row.astype(int) << 33 | is_late.astype(int) << 32 | crystal, return_inverse=True)
        energy, first_ns = np.bincount(hit, mev), np.full(len(keys), np.inf)
        np.minimum.at(first_ns, hit, time_ns)
        x, y, z = ((np.bincount(hit, mev * along) / energy).astype(np.float32) for along in points.T)
        filled = self.out._replace(
            offsets=np.searchsorted(keys >> 33, np.arange(len(self.events) + 1)).astype(np.int32),
            crystal=(keys & 0xFFFFFFFF).astype(np.int32),
            energy_kev=(energy / g4.keV).astype(np.float32),
            time_ns=first_ns.astype(np.float32),
            x_mm=x,
            y_mm=y,
            z_mm=z,
        )
        return filled.batch(self.events, self.experiment)


class Deposits(g4.G4VSensitiveDetector):
    """A charged particle leaves its energy all along a step, and a photon at the end."""

    def __init__(self, chunk: ChunkInProgress) -> None:
        super().__init__("crystals")
        self.chunk = chunk

    def ProcessHits(self, step: Any, _: Any) -> bool:
        if mev := step.GetTotalEnergyDeposit():
            start, end = step.GetPreStepPoint(), step.GetPostStepPoint()
            start = start if start.GetCharge() else end
            a, b, time_ns = start.GetPosition(), end.GetPosition(), start.GetGlobalTime()
            self.chunk.steps.extend((self.chunk.row, mev, time_ns, (a.x + b.x) / 2, (a.y + b.y) / 2, (a.z + b.z) / 2))
        return True


class Primaries(g4.G4VUserPrimaryGeneratorAction):
    """Starts what is pending or else the next ion, with its own seed, so that it matters not which worker has it."""

    def __init__(self, chunk: ChunkInProgress) -> None:
        super().__init__()
        self.chunk, self.gun, self.ion_gun = chunk, g4.G4ParticleGun(1), g4.G4ParticleGun(1)

    def GeneratePrimaries(self, event: Any) -> None:
        chunk, gun = self.chunk, self.gun
        for name, kev, point, direction in chunk.pending:
            gun.SetParticleDefinition(g4.G4ParticleTable.GetParticleTable().FindParticle(name))
            gun.SetParticleEnergy(kev * g4.keV)
            gun.SetParticleTime(chunk.pending_ns)
            gun.SetParticlePosition(g4.G4ThreeVector(*point))
            gun.SetParticleMomentumDirection(g4.G4ThreeVector(*direction))
            gun.GeneratePrimaryVertex(event)
        if not chunk.pending:
            chunk.row += 1
            seeds = np.random.SeedSequence([chunk.seed, 4, chunk.events[chunk.row]])
            g4.G4Random.setTheSeed(int(seeds.generate_state(1, np.uint64)[0] >> 2) + 1)
            self.ion_gun.SetParticlePosition(chunk.origins[chunk.row])
            self.ion_gun.GeneratePrimaryVertex(event)
        chunk.pending = []


class TimedPrimaries(g4.G4VUserPrimaryGeneratorAction):
    """Starts several decays at each of `origins`, so that this call into Python takes no share of the time."""

    decays_per_event = 10

    def __init__(self) -> None:
        super().__init__()
        self.ion_gun = g4.G4ParticleGun(self.decays_per_event)
        self.origins: list[Any] = []

    def GeneratePrimaries(self, event: Any) -> None:
        self.ion_gun.SetParticlePosition(self.origins.pop())
        self.ion_gun.GeneratePrimaryVertex(event)


class EndOfEvent(g4.G4UserEventAction):
    """Collects the film's energy, and ends the run with the chunk's last decay."""

    def __init__(self, chunk: ChunkInProgress) -> None:
        super().__init__()
        self.chunk = chunk

    def EndOfEventAction(self, event: Any) -> None:
        chunk, film = self.chunk, event.GetHCofThisEvent().GetHC(0)
        chunk.out.floats[d.TRIGGER_KEV, chunk.row] += sum(energy for _, energy in film) / g4.keV
        if not chunk.pending and chunk.row == len(chunk.events) - 1:
            g4.G4RunManager.GetRunManager().AbortRun(True)


def _xyz(vector: Any) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z


class Annihilations(g4.G4UserTrackingAction):
    """Follows the decay's own positron to its end."""

    def __init__(self, chunk: ChunkInProgress, media: Sequence[Medium]) -> None:
        super().__init__()
        self.chunk, self.replaced = chunk, -1
        self.birth: tuple[float, Any] = (0.0, None)
        if chunk.experiment.has_positronium:
            from psloc.engines.positronium import annihilate_one, build_rules
            from psloc.kernels.random import stage_key

            self.annihilate = annihilate_one
            self.rules, self.key = build_rules(chunk.experiment, media), stage_key(chunk.seed, "geant4")

    def PreUserTrackingAction(self, track: Any) -> None:
        replaced = self.chunk.pending and track.GetParentID() == self.replaced
        if replaced and track.GetCreatorProcess().GetProcessName() == "annihil":
            track.SetTrackStatus(g4.fStopAndKill)

    def PostUserTrackingAction(self, track: Any) -> None:
        if track.GetDefinition().GetPDGEncoding() != -11:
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
        self.replaced, chunk.pending_ns = track.GetTrackID(), track.GetGlobalTime()
        if left_kev > 1e-3 and chunk.experiment.decay == "3gamma":
            # This mode has no annihilation in flight, so the positron goes on.
            chunk.pending = [("e+", left_kev, point, _xyz(step.GetPreStepPoint().GetMomentumDirection()))]
            return
        floats[d.X_MM : d.X_MM + 3], codes[:] = point, (2, d.IN_FLIGHT)
        if left_kev <= 1e-3 and chunk.experiment.has_positronium:
            medium = int(str(track.GetMaterial().GetName()))
            end = self.annihilate(self.rules, medium, *self.birth, self.key, chunk.events[chunk.row])
            chunk.pending = [("gamma", kev, point, direction) for kev, direction in end.photons if kev > 0]
            chunk.pending_ns += end.delay_ns
            floats[d.DELAY_NS :], codes[:] = (
                (end.delay_ns, end.spin_normal, end.normal_z),
                (len(chunk.pending), end.state),
            )
