"""Three-photon decays, their asymmetry, and lifetimes."""
