"""psloc's own tables and files: reading, writing, and what they say of themselves."""
