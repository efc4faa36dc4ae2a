"""The media that a detector is made of, numbered alike in both engines."""

import numpy as np

NAMES = ("gas", "film", "aerogel", "wrap", "crystal")
MEDIA = len(NAMES)
GAS, FILM, AEROGEL, WRAP, CRYSTAL = map(np.uint32, range(MEDIA))
