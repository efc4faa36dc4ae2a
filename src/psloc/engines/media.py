"""The media that a detector and a phantom are made of, numbered alike in both engines."""

import numpy as np

NAMES = ("gas", "film", "aerogel", "wrap", "crystal")
GAS, FILM, AEROGEL, WRAP, CRYSTAL = map(np.uint32, range(len(NAMES)))
# A phantom's materials follow the detector's.
FIRST_BODY, MAX_BODY_MATERIALS = len(NAMES), 8
MEDIA = FIRST_BODY + MAX_BODY_MATERIALS
