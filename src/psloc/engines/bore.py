"""Annihilations spread evenly over a detector's cavity, to train on and to normalise by."""

import numpy as np

from psloc.core.errors import InputError
from psloc.engines.experiment import Experiment
from psloc.engines.solids import Solid, Solids
from psloc.geometry.shapes import BOX, CYLINDER
from psloc.physics.materials import BODY_MATERIALS
from psloc.setup.detector import Detector
from psloc.setup.source import PointSource


def require_scanner(detector: Detector) -> None:
    detector.square_array("imaging")
    if (
        detector.trigger.kind != "coincidence"
        or not detector.geometry.cavity_half_size_mm[0]
        or any(detector.aerogel.thickness_mm)
    ):
        raise InputError(
            f'imaging needs an empty bore and trigger.kind = "coincidence", and {detector.name!r} is not like that: '
            "start from the preset kapae-pet"
        )


def filled_bore(detector: Detector, nuclide: str, with_water: bool) -> Experiment:
    """The water, which scatters some photons as a body would, is a cylinder of three quarters the bore's width."""
    require_scanner(detector)
    half = np.array([*detector.geometry.cavity_half_size_mm, 1.0])
    water = Solid("water", CYLINDER, np.diag(half * (0.75, 0.75, 1, 1)), 0.0, (BODY_MATERIALS["water"],))
    bore = Solid("the bore", BOX, np.diag(half), 1.0)
    solids = Solids([water, bore] if with_water else [bore])
    return Experiment(detector, PointSource(nuclide=nuclide), "2gamma", solids=solids, at_rest=True)
