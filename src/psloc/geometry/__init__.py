"""The table of crystals, and the shapes of solids."""
