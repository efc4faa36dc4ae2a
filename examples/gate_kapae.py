"""The kapae geometry in GATE 10, with an F18 source: pip install opengate; python gate_kapae.py FOLDER DECAYS.

psloc import FOLDER/hits.root --source F18 --truth FOLDER/truth.root -o deposits.parquet
"""

import sys
from pathlib import Path

import numpy as np
import opengate as gate
import uproot

PITCH = 7.65


def main(folder: Path, decays: int) -> None:
    sim = gate.Simulation()
    sim.output_dir, sim.random_seed, sim.check_volumes_overlap = folder, 1, False
    sim.world.size, sim.world.material = [400] * 3, "G4_N"
    sim.volume_manager.material_database.add_material_nb_atoms(
        "PEN", ["C", "H", "O"], [14, 10, 4], 1.36 * gate.g4_units.g_cm3
    )

    def box(name: str, material: str, size: list[float], **settings: object) -> None:
        volume = sim.add_volume("Box", name)
        volume.material, volume.size = material, size
        for key, value in settings.items():
            setattr(volume, key, value)

    places = [(PITCH * (ix - 6.5), PITCH * (iy - 6.5)) for ix in range(14) for iy in range(14)]
    bars = [[x, y, 0] for x, y in places if max(abs(x), abs(y)) > PITCH]
    caps = [[x, y, z] for x, y in places if max(abs(x), abs(y)) < PITCH for z in (-50, 50)]
    for name, length, centres in (("bar", 150, bars), ("cap", 50, caps)):
        box(f"{name}_wrap", "G4_MYLAR", [PITCH, PITCH, length], translation=centres)
        box(name, "G4_BGO", [7.5, 7.5, length], mother=f"{name}_wrap")
    box("film", "PEN", [14, 14, 0.1])

    sim.physics_manager.physics_list_name, sim.physics_manager.enable_decay = "G4EmStandardPhysics_option4", True
    sim.physics_manager.global_production_cuts.all = 0.1
    source = sim.add_source("GenericSource", "source")
    source.particle, source.n, source.energy.mono = "ion 9 18", decays, 0

    hits = sim.add_actor("DigitizerHitsCollectionActor", "Hits")
    hits.attached_to, hits.output_filename, hits.authorize_repeated_volumes = ["bar", "cap", "film"], "hits.root", True
    hits.attributes = ["EventID", "TotalEnergyDeposit", "PostPosition", "GlobalTime"]
    # GATE does not record the annihilation point, but each annihilation photon's track begins there.
    photons = sim.add_actor("PhaseSpaceActor", "Photons")
    photons.attached_to, photons.output_filename, photons.steps_to_store = "world", "photons.root", "first"
    photons.attributes = ["EventID", "TrackVertexPosition", "TrackCreatorProcess"]
    sim.run()

    steps = uproot.open(folder / "photons.root")["Photons"].arrays(library="np")
    made = steps["TrackCreatorProcess"] == "annihil"
    event, first = np.unique(steps["EventID"][made], return_index=True)
    truth = {"event": event} | {
        f"true_{axis}_mm": steps[f"TrackVertexPosition_{axis.upper()}"][made][first] for axis in "xyz"
    }
    with uproot.recreate(folder / "truth.root") as file:
        file.mktree("truth", {name: values.dtype for name, values in truth.items()}).extend(truth)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(float(sys.argv[2])))
