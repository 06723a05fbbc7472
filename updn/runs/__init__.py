"""A run's folder, and its typed record."""
