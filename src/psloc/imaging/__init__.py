"""PET: from events to lines of response, and from those to an image and its hot spots."""
