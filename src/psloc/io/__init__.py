"""Our files, and readers for other people's."""
