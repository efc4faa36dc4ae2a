"""Where each positron annihilated."""
