"""The fast engine and Geant4, and what they share."""
