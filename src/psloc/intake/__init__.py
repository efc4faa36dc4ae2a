"""From other programs' files and from real runs to our tables."""
