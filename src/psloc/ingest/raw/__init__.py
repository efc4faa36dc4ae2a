"""A digitiser's run: its channel map, records, calibration and events."""
