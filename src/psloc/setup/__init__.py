"""Frozen, validated descriptions of detectors and sources, and their presets."""
