"""The training loop and model files, shared by the analyses."""
