"""`classify`: three photons or two."""
