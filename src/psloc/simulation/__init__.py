"""Decays to deposits, by the fast engine or by Geant4."""
