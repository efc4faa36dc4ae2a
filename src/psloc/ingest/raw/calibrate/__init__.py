"""`calibrate`: gains, resolution and z scales from a source run."""
