"""From true deposits to what the detector measures."""
