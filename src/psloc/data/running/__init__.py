"""Where work runs, and how it resumes: threads, Dask, and progress."""
