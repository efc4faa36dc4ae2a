"""Errors, options, the tables' columns, and the base of descriptions."""
