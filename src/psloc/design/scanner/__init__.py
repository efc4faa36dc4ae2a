"""`scanner`: PET designs, compared."""
