"""`info` and `show`: what any file holds, in words or as a picture."""
