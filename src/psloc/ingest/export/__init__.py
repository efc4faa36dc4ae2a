"""`export`, and reading psloc's exports back."""
