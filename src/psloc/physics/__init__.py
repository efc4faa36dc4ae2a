"""Materials, cross-sections and decay schemes, in keV and mm."""
