"""Chunks, threads and progress, for every stage."""
