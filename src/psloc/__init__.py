"""Find where positronium annihilated inside a segmented scintillator detector.

Each command is the function of the same name here, and `psloc import` is `read`. A function loads its libraries when
it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
