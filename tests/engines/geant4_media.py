"""Prints the medium that Geant4 finds at each point. A test runs it, since Geant4 needs a process of its own."""

import json
import os
import sys

import geant4_pybind as g4

from psloc.engines.experiment import Experiment
from psloc.engines.geant4.construction import Construction
from psloc.engines.matter import Matter

detector, phantom, points = json.load(sys.stdin)
construction, navigator = Construction(Matter(Experiment.of(detector, phantom))), g4.G4Navigator()
navigator.SetWorldVolume(construction.Construct())
found = (navigator.LocateGlobalPointAndSetup(g4.G4ThreeVector(*point), None, False) for point in points)
print(json.dumps([int(str(volume.GetLogicalVolume().GetMaterial().GetName())) for volume in found]), flush=True)
os._exit(0)
