"""What decays, and where."""
