"""Another simulation's tables of hits, to deposits or events."""
