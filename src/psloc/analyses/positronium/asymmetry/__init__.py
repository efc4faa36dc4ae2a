"""`asymmetry`: the CPT-odd coefficient."""
