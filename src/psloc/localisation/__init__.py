"""Where the positron annihilated: estimators, their training and their scores."""
