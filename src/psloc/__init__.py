"""Find where positronium annihilated inside a segmented scintillator detector.

Each command is the function of the same name here, and `psloc import` is `read`. A function loads its libraries when
it is first used.
"""

from importlib import import_module
from typing import Any

from psloc.errors import FitError as FitError
from psloc.errors import InputError as InputError
from psloc.errors import OutputError as OutputError
from psloc.errors import PslocError as PslocError
from psloc.errors import SetupError as SetupError
from psloc.version import __version__ as __version__

_HOMES = {
    "asymmetry": "studies.asymmetry",
    "calibrate": "studies.calibrate",
    "channel_map": "io.channel_map",
    "classify": "studies.classify",
    "digitize": "simulation.digitize",
    "evaluate": "studies.evaluate",
    "export": "studies.export",
    "image": "studies.image",
    "info": "studies.info",
    "lifetime": "studies.lifetime",
    "load_detector": "detector.load",
    "load_phantom": "sources.load",
    "locate": "localisation.locate",
    "maps": "localisation.locate",
    "read": "intake.importer",
    "reproduce": "studies.reproduce",
    "run": "studies.run",
    "scan": "studies.scan",
    "scanner": "studies.scanner",
    "setup_geant4": "simulation.geant4.data",
    "show": "studies.show",
    "simulate": "simulation.api",
    "stream": "simulation.api",
    "train": "studies.train",
    "validate": "studies.validate",
}
__all__ = ["FitError", "InputError", "OutputError", "PslocError", "SetupError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'psloc' has no attribute {name!r}")
    return getattr(import_module(f"psloc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
