"""Studies of a detector that need only its description."""
