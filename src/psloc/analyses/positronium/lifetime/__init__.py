"""`lifetime`: the fit of a lifetime spectrum."""
