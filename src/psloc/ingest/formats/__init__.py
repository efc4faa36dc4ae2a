"""One reader for each outside format, listed in `detect.FORMATS`."""
