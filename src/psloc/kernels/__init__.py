"""What every compiled kernel stands on: the compiler's settings and random numbers."""
