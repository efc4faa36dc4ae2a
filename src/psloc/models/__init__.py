"""Model files, the backbone, training, and the guard."""
