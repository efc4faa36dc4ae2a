"""Gains, resolution and z scales from a source run, by fitting simulated templates."""
