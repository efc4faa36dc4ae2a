"""One reader for each outside format, behind `detect.open_file`."""
