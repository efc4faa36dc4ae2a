"""`scan`: keys of a detector, varied."""
