"""Three-photon decays: telling them apart, their lifetime, and the CPT asymmetry."""
