"""PET images and their hot spots."""
