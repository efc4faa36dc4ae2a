"""Real Geant4, in worker processes."""
