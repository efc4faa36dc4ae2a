"""The compiled Monte Carlo engine."""
