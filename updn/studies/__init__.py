"""Training many runs and comparing them."""
