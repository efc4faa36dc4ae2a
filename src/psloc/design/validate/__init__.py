"""`validate`: two simulations, compared."""
