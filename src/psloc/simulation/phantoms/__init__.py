"""Phantoms as both engines see them: where the decays happen, and what matter is where."""
