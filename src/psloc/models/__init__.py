"""Model files, the backbone, training, and the guard. What is particular to a kind of model is in its `Task`."""
